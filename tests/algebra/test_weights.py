"""Scales, shifts and pads fold into the operators that have weights."""

import numpy as np
import pytest

from tests.algebra.text import leaves, model, with_arrays

IMAGE = "float[n,4,5,4] x"
CONV = """float[4,4,3,3] w, float[4,2,3,3] halves, float[4] b, float[4] g, float[4] m, float[4,1,1] c, float[4] row,
    float[1,4,1,1,1] deep, float[1] k, float[1] k2, float minus = {-2}, float magic = {12582912},
    float[4] low = {1,-1,1,1}"""
NORM = "y = BatchNormalization(a, g, b, m, g)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"a = Conv(x, w) {NORM}", "Conv"),
        (f"a = Conv<group=2>(x, halves, m) {NORM}", "Conv"),
        (f"a = ConvTranspose<group=2>(x, halves, b) {NORM}", "ConvTranspose"),
        (f"a = InstanceNormalization(x, m, b) {NORM}", "InstanceNormalization"),
        ("a = Conv(x, w) y = BatchNormalization(a, g, b, m, low)", None),
        ("a = Conv(x, w) y, u, v = BatchNormalization<training_mode=1>(a, g, b, m, g)", None),
        ("a = Conv(x, w) s = Sub(c, a) t = Div(s, c) y = Neg(t)", "Conv"),
        ("a = BatchNormalization(x, g, b, m, g) s = Mul(a, c) y = Add(s, c)", "BatchNormalization"),
        ("a = Conv(x, w, b) r = Relu(a) y = Mul(r, c)", "Conv Relu"),
        ("a = Conv(x, w, b) r = Relu(a) y = Mul(r, minus)", None),
        ("a = Conv(x, w, b) r = Relu(a) y = Add(r, k)", None),
        ("a = Conv(x, w) t = Transpose<perm=[0,2,3,1]>(a) y = Add(t, row)", "Conv Transpose"),
        ("a = Conv<pads=[1,1,1,1]>(x, w) y = Mul(a, row)", None),
        ("a = Conv(x, w) y = Mul(a, deep)", None),
        ("a = Conv(x, w) y = Div(k, a)", None),
        ("a = Conv(x, w) s = Mul(a, c) y = Add(a, s)", None),
        ("a = Conv(x, w) s = Add(a, magic) y = Sub(s, magic)", None),
        ("a = Mul(x, c) y = Conv<group=2, pads=[1,1,1,1]>(a, halves)", "Conv"),
        ("a = Div(x, k) y = Conv(a, w)", "Conv"),
        ("a = Mul(x, row) y = Conv(a, w)", None),
        ("a = Add(x, c) y = Conv<pads=[1,1,1,1]>(a, w)", None),
    ],
)
def test_convolutions(body, expected):
    leaves(model(IMAGE, body, CONV), expected)


MATRICES = "float[n,4] x, float[4,4] s, float[n,2,4] t, float[4] v, float[n,1] column"
LINEAR = """float[4,4] w, float[4,4] u, float[4] b, float[4] g, float[4] m, float[4,1] rows, float[1] k,
    int64[3] heads = {0,2,2}, int64[2] flat = {-1,8}, float[2] pair, float[2,1] tall, int64[2] parts = {2,2}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"a = MatMul(x, w) {NORM}", "Gemm"),
        (f"a = MatMul(x, w) p = Add(a, b) {NORM.replace('(a', '(p')}", "Gemm"),
        (f"a = Gemm<alpha=0.5, beta=3.0, transB=1>(x, w, b) {NORM}", "Gemm"),
        ("a = Gemm(x, w, column) y = Mul(a, g)", None),
        ("a = Gemm(s, w, rows) y = Mul(a, g)", None),
        ("a = MatMul(s, w) y = Mul(a, rows)", None),
        ("a = MatMul(t, w) p = Add(a, b) y = Mul(p, g)", "MatMul Add"),
        ("a = MatMul(t, w) y = Mul(a, tall)", None),
        ("a = MatMul(w, s) y = Mul(a, k)", "MatMul"),
        ("a = MatMul(w, s) y = Mul(a, g)", None),
        ("a = MatMul(t, b) y = Mul(a, pair)", None),
        ("a = MatMul(x, w) r = Reshape(a, heads) y = Mul(r, k)", "MatMul Reshape"),
        ("a = MatMul(x, w) r = Reshape(a, heads) y = Mul(r, pair)", None),
        ("a = Gemm(x, w, b) p, q = Split<axis=1>(a, parts) h = Mul(q, pair) y = Max(p, h)", "Gemm Split Max"),
        ("a = LayerNormalization(t, g) p = Mul(a, m) y = Add(p, b)", "LayerNormalization"),
        ("a = LayerNormalization(t, g) y = Mul(a, tall)", None),
        ("a = Mul(t, g) y = MatMul(a, w)", "MatMul"),
        ("a = Mul(x, g) y = Gemm<transB=1>(a, w, b)", "Gemm"),
        ("a = Mul(s, g) y = Gemm<transA=1>(a, w, b)", None),
        ("a = MatMul(x, s) y = Add(v, a)", "Gemm"),
        ("a = Gemm<beta=0.0, alpha=2.0>(x, s) y = Add(a, column)", "Gemm"),
        ("a = MatMul(x, s) y = Add(a, t)", None),
        ("a = MatMul(v, s) y = Add(a, b)", None),
        ("a = MatMul(s, rows) y = Add(a, v)", None),
    ],
)
def test_products(body, expected):
    leaves(model(MATRICES, body, LINEAR), expected, level=1)


def test_embedding_takes_a_scale():
    leaves(model("int64[n] i", "e = Gather(w, i) y = Mul(e, g)", LINEAR), "Gather")
    leaves(model("int64[4] i", "e = Gather<axis=1>(w, i) y = Mul(e, g)", LINEAR), None)


@pytest.mark.parametrize(("factor", "expected"), [(0.125, "MatMul MatMul"), (8, None)])
def test_attention_scale(factor, expected):
    body = "q = MatMul(t, w) a = MatMul(q, s) y = Mul(a, f)"
    leaves(model(MATRICES, body, f"float[4,4] w, float f = {{{factor}}}"), expected)


def test_a_large_shared_weight_is_not_copied():
    body = "a = {0}(x, w) m = Mul(a, k) y = {0}(m, w)"
    leaves(model("float[n,130] x", body.format("MatMul"), "float[130,130] w, float[1] k"), None)
    outcome = leaves(model("float[n,130] x", body.format("Gemm"), "float[130,130] w, float[1] k"), "Gemm Gemm")
    assert len(outcome.model.graph.initializer) == 1


@pytest.mark.parametrize(("weight", "factor", "expected"), [(2, 3, "MatMul"), (300, 250, None), (1e-3, 1e-2, None)])
@pytest.mark.parametrize("body", ["a = MatMul(x, w) y = Mul(a, k)", "a = Mul(x, k) y = MatMul(a, w)"])
def test_float16_weights_stay_in_range(body, weight, factor, expected):
    proto = with_arrays(model("float16[2,2] x", body), w=np.full((2, 2), weight, np.float16), k=np.float16(factor))
    leaves(proto, expected)


def test_nothing_moves_into_a_branch():
    body = """a = MatMul(x, w) p, q = Split<axis=1>(a, parts)
        y = If(c) <then_branch = t () => (u) { u = Mul(p, pair) }, else_branch = e () => (z) { z = Sin(q) }>"""
    leaves(
        model("float[n,4] x, bool c", body, "float[4,4] w, float[2] pair, int64[2] parts = {2,2}"),
        "MatMul Split If Mul Sin",
    )


PADS = """float[4,4,3,3] w, int64[8] p = {0,0,1,0,0,0,2,1}, int64[8] crop = {0,0,-1,0,0,0,1,1}, float one = {1},
    int64[8] batch = {1,0,1,1,0,0,1,1}, int64[2] ends = {1,2}, int64[1] last = {-1}, float never = {-inf}"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Pad(x, p) y = Conv<pads=[1,1,0,1], strides=[2,1]>(a, w)", "Conv"),
        ('a = Pad(x, ends, , last) y = Conv<auto_pad="VALID">(a, w)', "Conv"),
        ('a = Pad(x, p) y = Conv<auto_pad="SAME_UPPER">(a, w)', None),
        ('a = Pad<mode="edge">(x, p) y = Conv(a, w)', None),
        ("a = Pad(x, p, one) y = Conv(a, w)", None),
        ("a = Pad(x, crop) y = Conv(a, w)", None),
        ("a = Pad(x, batch) y = Conv(a, w)", None),
        ("a = Pad(x, p) y = AveragePool<kernel_shape=[3,3], strides=[2,2]>(a)", "AveragePool"),
        ("a = Pad(x, p) y = AveragePool<kernel_shape=[3,3], pads=[1,1,0,0], count_include_pad=1>(a)", "AveragePool"),
        ("a = Pad(x, p) y = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a)", None),
        ("a = Pad(x, p) y = AveragePool<kernel_shape=[2,2]>(a)", None),
    ],
)
def test_pads(body, expected):
    leaves(model(IMAGE, body, PADS), expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Pad(f, p, never) y = MaxPool<kernel_shape=[3,3]>(a)", "Cast MaxPool"),
        ("r = Relu(f) a = Pad(r, p) y = MaxPool<kernel_shape=[3,3]>(a)", "Cast Relu MaxPool"),
        ("a = Pad(f, p) y = MaxPool<kernel_shape=[3,3]>(a)", None),
        ("r = Relu(f) a = Pad(r, p, one) y = MaxPool<kernel_shape=[3,3]>(a)", None),
        ("a = Pad(f, p, never) z, y = MaxPool<kernel_shape=[3,3]>(a)", None),
        ("a = Pad(f, p, never) y = MaxPool<kernel_shape=[3,3], dilations=[2,1]>(a)", None),
    ],
)
def test_pads_of_a_max_pool(body, expected):
    leaves(model("int8[n,4,5,4] x", f"f = Cast<to=1>(x) {body}", PADS), expected)


@pytest.mark.parametrize("padding", ["a = Pad(x, p, never)", "r = Relu(x) a = Pad(r, p)"])
def test_a_nan_stays_where_a_max_pool_puts_it(padding):
    x = np.arange(80, dtype=np.float32).reshape(1, 4, 5, 4)
    x.flat[::7] = np.nan
    leaves(model(IMAGE, f"{padding} y = MaxPool<kernel_shape=[3,3]>(a)", PADS), None, feeds={"x": x})


@pytest.mark.parametrize(("reader", "expected"), [("Conv(a, w)", "Conv"), ("AveragePool<kernel_shape=[3,3]>(a)", None)])
def test_pad_of_an_image_that_may_be_empty(reader, expected):
    leaves(model("float[1,4,h,4] x", f"a = Pad(x, p) y = {reader}", PADS), expected)


def test_readers_of_a_small_weight_share_its_scaled_copy():
    body = "a = MatMul(x, w) b = Neg(a) c = Sin(b) d = MatMul(c, w) y = Neg(d)"
    outcome = leaves(model("float[n,80] x", body, "float[80,80] w"), "MatMul Sin MatMul")
    assert len(outcome.model.graph.initializer) == 1


@pytest.mark.parametrize("product", ["Mul", "MatMul"])
def test_a_product_of_two_parts_keeps_one_layer(product):
    body = f"c = Conv(x, w) a, b = Split<axis=1, num_outputs=2>(c) p = {product}(a, b) y = Mul(p, half)"
    leaves(model("float[n,4,3,3] x", body, "float[4,4,1,1] w, float half = {0.5}"), f"Conv Split {product}")


@pytest.mark.parametrize(("gains", "expected"), [([1, 0, 1e-40, 2], "Conv"), ([1e-37, 0, 1e-40, 1e-37], None)])
def test_a_dead_channel_may_underflow(gains, expected):
    proto = model(IMAGE, "a = Conv(x, w) y = BatchNormalization(a, gains, b, m, g)", CONV)
    leaves(with_arrays(proto, gains=np.float32(gains)), expected)


@pytest.mark.parametrize(
    ("x", "w", "expected"), [("n,4,2", "4,4", "MatMul"), ("4,4,2", "4", None), ("4", "4,4,4", None)]
)
def test_a_weight_on_the_left_takes_a_scale_for_each_row(x, w, expected):
    leaves(model(f"float[{x}] x", "a = MatMul(w, x) y = Mul(a, rows)", f"float[{w}] w, float[4,1] rows"), expected)
