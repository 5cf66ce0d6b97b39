"""Spelled-out activations and normalizations."""

import numpy as np
import pytest

from tests.algebra.text import leaves, model, with_arrays
from tests.support import check

NUMBERS = """float zero = {0}, float half = {0.5}, float one = {1}, float two = {2}, float three = {3}, float six = {6},
    float root2 = {1.4142135}, float near = {1.4142}, float inv2 = {0.70710678}, float sixth = {0.16666667},
    float k = {0.7978845608}, float c = {0.044715}, float kc = {0.035677408}, float[1,1,1,1] deep = {1},
    float eps = {1e-5}, float minus_half = {-0.5}, float four = {4}, int64[1] last = {-1}, int64[1] second = {1},
    int64[2] tail = {1,2}, int64[2] space = {2,3}, float[4] g, float[4] b, float[3,4] gg,
    float[32,1] gc, float[3,1,1] gi"""
X = "float[n,3,4] x"
ERF = "d = Div(x, root2) e = Erf(d) "
CUBE = "p = Pow(x, three) q = Mul(p, c) s = Add(x, q) u = Mul(s, k) "
GATE = "e = Tanh(u) a = Add(e, one) h = Mul(x, half) y = Mul(h, a)"


def run(body, expected, inputs=X, opset=21, **options):
    return leaves(model(inputs, body, NUMBERS, opset), expected, **options)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (ERF + "a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", "Gelu"),
        (ERF + "a = Add(one, e) m = Mul(half, a) y = Mul(m, x)", "Gelu"),
        (ERF + "a = Add(e, one) m = Div(x, two) y = Mul(a, m)", "Gelu"),
        ("d = Mul(inv2, x) e = Erf(d) m = Mul(e, half) a = Add(m, half) y = Mul(x, a)", "Gelu"),
        (ERF + "a = Add(e, one) m = Mul(x, a) h = Mul(m, half) y = Mul(h, three)", "Gelu Mul"),
        ("n = Neg(x) d = Mul(n, inv2) e = Erf(d) a = Sub(one, e) m = Mul(half, x) y = Mul(m, a)", "Gelu"),
        (ERF + "a = Sub(one, e) m = Mul(x, a) y = Mul(m, half)", None),
        (CUBE + GATE, "Gelu"),
        ("p = Mul(x, x) q = Mul(p, x) r = Mul(c, q) s = Add(r, x) u = Mul(k, s) " + GATE, "Gelu"),
        ("p = Mul(x, k) q = Mul(x, c) r = Mul(q, x) s = Add(one, r) u = Mul(p, s) " + GATE, "Gelu"),
        ("p = Mul(x, x) q = Mul(p, kc) s = Add(q, k) u = Mul(x, s) " + GATE, "Gelu"),
        (CUBE.replace("three", "four") + GATE, None),
        (CUBE.replace("Add", "Sub") + GATE, None),
        ("d = Div(x, near) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)", None),
        (ERF + "a = Add(e, deep) m = Mul(x, a) y = Mul(m, half)", None),
        (ERF + "a = Add(e, one) z = Sin(x) m = Mul(z, a) y = Mul(m, half)", None),
        (ERF + "a = Add(e, one) y = Mul(x, a)", None),
        ("a = Add(x, three) r = Clip(a, zero, six) y = Div(r, six)", "HardSigmoid"),
        ("m = Mul(x, c) a = Sub(half, m) y = Clip(a, zero, one)", "HardSigmoid"),
        ("a = Add(x, three) r = Clip(a, zero, six) m = Mul(x, r) y = Mul(m, sixth)", "HardSwish"),
        ("a = Add(x, three) r = Relu(a) s = Min(r, six) m = Div(s, six) y = Mul(m, x)", "HardSwish"),
        ("a = Add(x, two) r = Clip(a, zero, six) m = Mul(x, r) y = Div(m, six)", "HardSigmoid Mul"),
        ("a = Add(x, three) r = Clip(a, one, six) y = Div(r, six)", None),
        ("a = Add(x, three) r = Clip(a, zero, six) y = Div(r, three)", None),
        ("y = Clip(x, zero, one)", None),
        ("s = HardSigmoid(x) y = Mul(x, s)", None),
        ("s = Softplus(x) t = Tanh(s) y = Mul(t, x)", "Mish"),
        ("z = Sin(x) s = Softplus(z) t = Tanh(s) y = Mul(t, x)", None),
        ("m = Mul(x, c) y = Max(m, x)", "LeakyRelu"),
        ("m = Mul(x, two) y = Max(x, m)", None),
        ("m = Mul(x, two) t = Less(x, zero) y = Where(t, m, x)", "LeakyRelu"),
        ("m = Mul(x, c) t = Greater(x, zero) y = Where(t, m, x)", None),
        ("m = Mul(x, c) t = Greater(x, one) y = Where(t, x, m)", None),
        ("e = Exp(x) s = ReduceSum(e, second) y = Div(e, s)", None),
        ("e = Exp(x) s = ReduceSum(e, last) l = Log(s) y = Sub(x, l)", None),
        ("t = Tanh(x) e = Exp(t) s = ReduceSum(e, second) y = Div(e, s)", "Tanh Softmax"),
        ("m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)", "Softmax"),
        ("m = ReduceMax(x, second) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) y = Div(e, s)", None),
        ("t = Tanh(x) e = Exp(t) s = ReduceSum(e, tail) y = Div(e, s)", None),
        (
            "m = ReduceMax(x, last) d = Sub(x, m) e = Exp(d) s = ReduceSum(e, last) l = Log(s) y = Sub(d, l)",
            "LogSoftmax",
        ),
        ("s = Softmax(x) y = Log(s)", None),
    ],
)
def test_activations(body, expected):
    odd = np.array([np.nan, 0, -0.0, 9], np.float32)
    run(body, expected)
    run(body, expected, "float[2,3,4] x", feeds={"x": np.stack([np.tile(odd, (3, 1)), np.ones((3, 4), np.float32)])})


def test_old_softmax_takes_only_the_last_axis():
    body = "t = Tanh(x) e = Exp(t) s = ReduceSum<axes=[{}]>(e) y = Div(e, s)"
    run(body.format(2), "Tanh Softmax", opset=11)
    run(body.format(1), None, opset=11)


@pytest.mark.parametrize("reader", ["y = Mul(h, three)", "t = Transpose(gg) y = MatMul(h, t)"])
def test_a_gelu_that_the_opset_lacks_stays_whole(reader):
    body = ERF + "a = Add(e, one) m = Mul(x, a) h = Mul(m, half) " + reader
    outcome = run(body, "Div Erf Add Mul Mul " + ("MatMul" if "MatMul" in reader else "Mul"), opset=17)
    assert set(outcome.journal.wanted_ops) == {"Gelu"}


def spread(axes="last", square="Pow(d, two)"):
    return f"m = ReduceMean(x, {axes}) d = Sub(x, m) p = {square} v = ReduceMean(p, {axes}) e = Add(v, eps) "


DIVIDE = "s = Sqrt(e) z = Div(d, s) "
MOMENTS = "m = ReduceMean(x, last) p = Mul(x, x) q = ReduceMean(p, last) mm = Mul(m, m) w = Sub(q, mm) v = Max(w, zero)"
FACTOR = spread() + "s = Sqrt(e) r = Reciprocal(s) f = Mul(r, g) t = Mul(x, f) "
DIVIDED = spread() + "s = Sqrt(e) f = Div(g, s) t = Mul(x, f) "
RMS = "p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, eps) s = Sqrt(e) r = Div(one, s) z = Mul(x, r) "


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        (X, spread() + DIVIDE + "t = Mul(z, g) y = Add(b, t)", "LayerNormalization"),
        (X, spread("tail", "Mul(d, d)") + DIVIDE + "t = Mul(z, gg) y = Add(t, g)", "LayerNormalization"),
        (X, spread() + "r = Pow(e, minus_half) y = Mul(r, d)", "LayerNormalization"),
        (X, FACTOR + "u = Mul(m, f) o = Sub(b, u) y = Add(t, o)", "LayerNormalization"),
        (X, FACTOR + "n = Neg(m) u = Mul(n, f) o = Add(u, b) y = Add(t, o)", "LayerNormalization"),
        (X, FACTOR + "n = Neg(m) u = Mul(n, f) y = Add(t, u)", "LayerNormalization"),
        (X, DIVIDED + "u = Mul(m, f) o = Add(b, u) y = Add(t, o)", None),
        (X, DIVIDED + "u = Mul(m, f) o = Sub(u, b) y = Add(t, o)", None),
        ("float[n,h,w,4] x", spread("tail") + "s = Sqrt(e) y = Div(d, s)", None),
        (
            "float[n,2,3,4] x",
            spread("tail") + DIVIDE + "t = Mul(z, g) y = Add(t, b)",
            "Transpose InstanceNormalization Transpose",
        ),
        (
            X,
            MOMENTS + " e = Add(v, eps) s = Sqrt(e) r = Reciprocal(s) f = Mul(r, g) d = Sub(x, m) y = Mul(d, f)",
            "LayerNormalization",
        ),
        (X + ", float[4] t, float[4] u", spread() + DIVIDE + "w = Mul(z, t) y = Add(w, u)", "LayerNormalization"),
        (X + ", float[3,4] t", spread() + DIVIDE + "y = Mul(z, t)", "LayerNormalization Mul"),
        ("float[n,32,4] x", spread("second") + DIVIDE + "y = Mul(z, gc)", "Transpose LayerNormalization Transpose"),
        ("float[n,3,h,w] x", spread("space") + DIVIDE + "t = Mul(z, gi) y = Add(t, gi)", "InstanceNormalization"),
        ("float[n,32,4] x", spread() + DIVIDE + "y = Mul(z, gc)", "InstanceNormalization"),
        (X, spread("second") + "s = Sqrt(e) y = Div(d, s)", None),
        ("float[n,m] x", spread() + "s = Sqrt(e) y = Div(d, s)", None),
        (X, spread() + "s = Sqrt(e) y = Div(x, s)", None),
        (X, spread() + "s = Sqrt(e) y = Div(s, d)", None),
        (X, spread() + "y = Div(d, e)", None),
        (X, spread().replace("eps", "deep") + "s = Sqrt(e) y = Div(d, s)", None),
        (X, spread().replace("p, last", "p, second") + "s = Sqrt(e) y = Div(d, s)", None),
        (X, RMS + "y = Mul(g, z)", "RMSNormalization"),
        (X, RMS + "y = Add(g, z)", "RMSNormalization Add"),
    ],
)
def test_normalizations(inputs, body, expected):
    run(body, expected, inputs, opset=23)


def test_a_normalization_that_the_opset_lacks_keeps_its_scale():
    outcome = run(RMS + "h = Mul(z, g) t = Transpose(gg) y = MatMul(h, t)", "Pow ReduceMean Add Sqrt Div Mul MatMul")
    assert set(outcome.journal.wanted_ops) == {"RMSNormalization"}


def test_level_1_does_not_fuse():
    run(CUBE + GATE, None, level=1)


def test_a_float16_image_that_may_be_empty_stays():
    body = spread(square="Mul(d, d)") + "s = Sqrt(e) y = Div(d, s)"
    leaves(model("float16[n,2,t] x", body, "int64[1] last = {-1}, float16[1] eps"), None)


def test_a_gelu_of_doubles_keeps_its_precision():
    numbers = "double half = {0.5}, double one = {1}, double three = {3}, double c = {0.044715}"
    leaves(with_arrays(model("double[n] x", CUBE + GATE, numbers), k=np.sqrt(2 / np.pi)), None)


def test_a_float16_sixth_makes_a_hard_swish():
    proto = model("float16[n] x", "m = Mul(x, a) s = Add(m, b) c = Clip(s, low, high) y = Mul(x, c)")
    a, b, low, high = np.float16([1 / 6, 0.5, 0, 1])
    leaves(with_arrays(proto, a=a, b=b, low=low, high=high), "HardSwish")


def test_no_operator_is_made_that_only_older_opsets_can_run():
    leaves(model("double[n] x", "m = Mul(x, a) y = Max(x, m)", "double a = {0.25}"), None)


@pytest.mark.parametrize(
    ("before", "fuses"),
    [("x = Sin(image)", False), ("x = Conv(image, kernel)", True), ("c = Conv(image, kernel) x = Sin(c)", True)],
)
def test_instance_norm_of_an_image_that_may_be_empty(before, fuses):
    outcome = check(f"""m (float[n,2,h,w] image) => (float[n,2,?,?] y)
        <int64[2] axes = {{2,3}}, float eps = {{0.01}}, float[2,2,1,1] kernel = {{1,2,3,-4}}> {{
        {before} m = ReduceMean(x, axes) d = Sub(x, m) p = Mul(d, d) v = ReduceMean(p, axes)
        e = Add(v, eps) s = Sqrt(e) y = Div(d, s) }}""")
    assert ("InstanceNormalization" in outcome.ops) == fuses


def test_the_input_of_a_body_may_be_an_empty_image():
    outcome = check("""m (float[3,n,2,h,w] images) => (float[3,n,2,h,w] ys)
        <int64[2] axes = {2,3}, float eps = {0.01}> {
        xs = Relu(images)
        ys = Scan<num_scan_inputs = 1, body = b (float[n,2,h,w] x) => (float[n,2,h,w] y) {
            m = ReduceMean(x, axes) d = Sub(x, m) p = Mul(d, d) v = ReduceMean(p, axes)
            e = Add(v, eps) s = Sqrt(e) y = Div(d, s) }>(xs) }""")
    assert "InstanceNormalization" not in outcome.ops


@pytest.mark.parametrize(("offset", "expected"), [(2, "HardSigmoid"), (1e6, None)])
def test_a_hard_sigmoid_far_from_zero_would_cancel(offset, expected):
    constants = f"float o = {{{offset}}}, float k = {{0.3}}, float low = {{0}}, float high = {{1}}"
    proto = model("float[4] x", "s = Sub(x, o) a = Mul(s, k) y = Clip(a, low, high)", constants)
    leaves(proto, expected, feeds={"x": np.float32([0.5, 1, 2, 3]) + np.float32(offset)})


@pytest.mark.parametrize(
    ("styles", "constants", "expected"),
    [
        ("float[1,2,1] s, float[1,2,1] t", "{1,1}", "Squeeze Squeeze InstanceNormalization"),
        ("float[2,1] s, float[1,2,1] t", "{1,1}", "Squeeze Squeeze InstanceNormalization"),
        ("float[1,2,1] s, float[1,2,1] t", "{1,3}", None),
        ("float[n,2,1] s, float[n,2,1] t", "{1,1}", None),
        ("float[1,2,1] s, float[2] t", "{1,1}", None),
        ("float[1,1,2,1] s, float[1,2,1] t", "{1,1}", None),
    ],
)
def test_a_computed_style_joins_its_instance_norm(styles, constants, expected):
    body = "z = InstanceNormalization(x, g, b) m = Mul(s, z) y = Add(m, t)"
    leaves(model(f"float[n,2,2] x, {styles}", body, f"float[2] g = {constants}, float[2] b = {{0,0}}"), expected)
