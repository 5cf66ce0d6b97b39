"""Merged siblings, work in front of a Split, and linear layers on matrices and on images."""

import numpy as np
import pytest

from tests.algebra.text import leaves, model, with_arrays
from tests.support import rewrite

WEIGHTS = "float[4,4] u, float[4,4] v, float[4,4] w, float[4] a, float[4] b, float[4] c, float[4,2] narrow"
JOIN = " y = Sum(p, q, r)"


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[2,3,4] x", "p = MatMul(x, u) q = MatMul(x, v) r = MatMul(x, w)", "MatMul Split"),
        ("float[4] x", "p = MatMul(x, u) q = MatMul(x, v) r = MatMul(x, w)", "MatMul Split"),
        ("float[2,4] x", "p = Gemm(x, u, a) q = Gemm(x, v) r = Gemm(x, w, c)", "Gemm Split"),
        ("float[2,4] x", "p = Gemm<transB=1>(x, u, a) q = Gemm<transB=1>(x, v) r = Gemm<transB=1>(x, w)", "Gemm Split"),
        ("float[2,4] x", "p = Gemm(x, u, a) q = Gemm<transB=1>(x, v) r = Gemm(x, w, c)", "Gemm Gemm Gemm"),
        ("float[2,4] x", "p = Gemm(x, u, a) q = Gemm<alpha=2.0>(x, v) r = Gemm(x, w, c)", "Gemm Gemm Gemm"),
        ("float[4,4] x", "p = Gemm(x, u, v) q = Gemm(x, v) r = Gemm(x, w, c)", "Gemm Gemm Gemm"),
        ("float[4,4] x", "p = MatMul(x, u) q = MatMul(v, x) r = MatMul(x, w)", "MatMul MatMul MatMul"),
        ("float[4,4] x", "p = MatMul(x, u) q = MatMul(x, p) r = MatMul(x, w)", "MatMul MatMul MatMul"),
        ("float[n,4] x", "p = MatMul(x, u) q = MatMul(x, v) r = MatMul(x, w)", "MatMul MatMul MatMul"),
    ],
)
def test_siblings(inputs, body, expected):
    leaves(model(inputs, body + JOIN, WEIGHTS), expected + " Sum")


def test_dynamically_quantized_siblings():
    rng = np.random.default_rng(0)
    body, arrays = "i, s, z = DynamicQuantizeLinear(x)", {}
    for name in "pqr":
        body += """ m# = MatMulInteger(i, w#, z, z#) f# = Cast<to=1>(m#) s# = Mul(s, k#)
            g# = Mul(f#, s#) # = Add(g#, b#)""".replace("#", name)
        arrays[f"w{name}"], arrays[f"z{name}"] = rng.integers(0, 255, (256, 4), np.uint8), rng.integers(9, dtype="u1")
        arrays[f"k{name}"], arrays[f"b{name}"] = np.float32(rng.random()), rng.random(4, np.float32)
    proto = with_arrays(model("float[1,n,256] x", body + JOIN), **arrays)
    leaves(proto, "DynamicQuantizeLinear MatMulInteger Cast Mul Mul Add Split Sum")


PARTS = """float[4] a, float[4] b, float[3,4] m, float[1] k, int64[2] halves = {4,4}, int64[4] heads = {0,3,2,2},
    int64[4] other = {0,3,4,1}, int64[2] merged = {0,12}, int64[1] last = {-1}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("p = Add(s, a) q = Add(b, t)", "Add"),
        ("p = Add(s, a) q = Add(t, m)", "Add Add"),
        ("p = Mul(s, a) q = Mul(k, t)", "Mul"),
        ("p = Mul(s, a) q = Mul(t, m)", "Mul Mul"),
        ("p = Cast<to=11>(s) q = Cast<to=11>(t)", "Cast"),
        ("p = Cast<to=11>(s) q = Cast<to=10>(t)", "Cast Cast"),
        ("p = Reshape(s, heads) q = Reshape(t, heads)", "Reshape"),
        ("p = Unsqueeze(s, last) q = Unsqueeze(t, last)", "Reshape"),
        ("p = Reshape(s, heads) q = Reshape(t, other)", "Reshape Unsqueeze"),
        ("p = Reshape(s, merged) q = Reshape(t, merged)", "Reshape Reshape"),
    ],
)
def test_work_in_front_of_a_split(body, expected):
    proto = model("float[n,3,8] x", "s, t = Split<axis=-1>(x, halves) " + body, PARTS, outputs="p, q")
    leaves(proto, "Split " + expected.replace("Reshape Unsqueeze", "Reshape Reshape"))


LAYERS = """h = MatMul(x, u) i = Add(h, a) j = Relu(i) k = MatMul(j, v) l = Add(b, k) m = Add(l, x)
    n = LayerNormalization<axis=2>(m, c) o = MatMul(n, w) """
FLAT = "Reshape Gemm Relu Gemm Add LayerNormalization Gemm Reshape"


@pytest.mark.parametrize(
    ("sizes", "opset", "expected"),
    [
        ("2,3", 21, FLAT),
        ("n,3", 21, FLAT),
        ("n,s", 21, FLAT + " Shape"),
    ],
)
def test_layers_run_on_matrices(sizes, opset, expected):
    leaves(model(f"float[{sizes},4] x", LAYERS + "y = Add(o, a)", WEIGHTS, opset), expected)


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        ("float[n,3,4] x", "h = MatMul(x, u) y = Add(h, a)", 21),
        ("float[n,3,4] x", LAYERS.replace("Relu(i)", "Softmax<axis=1>(i)") + "y = Add(o, a)", 21),
        ("float[n,3,4] x", LAYERS.replace("axis=2", "axis=1") + "y = Add(o, a)", 21),
        ("float[n,s,4] x", LAYERS.replace("LayerNormalization<axis=2>", "Pow") + "y = Add(o, a)", 13),
    ],
)
def test_layers_stay_where_matrices_gain_nothing(inputs, body, opset):
    leaves(model(inputs, body, WEIGHTS, opset), None)


def test_reshapes_between_gemms_go():
    body = "g = Gemm(x, u, a) r = Reshape(g, rows) t = Tanh(r) f = Reshape(t, flat) y = Gemm(f, v, b)"
    leaves(model("float[6,4] x", body, WEIGHTS + ", int64[3] rows = {2,3,4}, int64[2] flat = {-1,4}"), "Gemm Tanh Gemm")


IMAGE = "float[4,8] up, float[8] a, float[8,4] down, float[4] b, float k = {2}"
BLOCK = "h = MatMul(x, up) i = Add(h, a) j = Tanh(i) s = Mul(j, k) g = Mul(s, i) l = MatMul(g, down) m = Add(b, l) "
TO_FRONT = "y = Transpose<perm=[0,3,1,2]>(m)"


@pytest.mark.parametrize(
    ("inputs", "body", "expected"),
    [
        ("float[n,3,2,4] x", BLOCK + TO_FRONT, "Transpose Conv Tanh Mul Mul Conv"),
        ("float[n,h,2,4] x", BLOCK + TO_FRONT, None),
        ("float[n,3,2,4] x", BLOCK + TO_FRONT.replace("1,2]", "2,1]"), None),
        ("float[n,3,2,8] g", "l = MatMul(g, down) m = Add(b, l) " + TO_FRONT, None),
    ],
)
def test_layers_on_images(inputs, body, expected):
    leaves(model(inputs, body, IMAGE), expected)


@pytest.mark.parametrize(("last", "fires"), [("Floor", False), ("Abs", True)])
def test_no_region_is_rebuilt_to_round_in_front_of_its_own_floor(last, fires):
    body = f"p = MatMul(x, w) a = Add(p, b) r = {last}(a) y = Transpose<perm=[0,3,1,2]>(r)"
    assert ("linear_to_conv" in rewrite(model("float[n,2,2,4] x", body, "float[4,4] w, float[4] b")).fired) == fires


def test_a_part_without_a_bias_keeps_the_sign_of_zero():
    body = "a, b, c = Split<axis=1, num_outputs=3>(x) p = Add(a, k) q = Add(b, k) r = Reciprocal(c)"
    proto = model("float[1,3] x", body, "float[1] k", outputs="p, q, r")
    leaves(proto, "Add Split Reciprocal", feeds={"x": np.float32([[1, 1, -0.0]])})
