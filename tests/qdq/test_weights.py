import numpy as np
import onnx
import pytest

from onnx_hone.rules.qdq import QUANTIZE_WEIGHTS
from tests.qdq.graphs import in_float
from tests.support import check, parse

Q, DQ = "QuantizeLinear", "DequantizeLinear"
IMAGE, MATRIX = "[2,4,4,4]", "[4,4]"


def layer(call, shape, zero_point="uint8 z = {128}", scale=0.05, weight_size=0.3, opset=21):
    model = parse(
        f"""g (float{shape} x) => (float{shape} y) <float s = {{{scale}}}, {zero_point}>
        {{ q = {Q}(x, s, z)  a = {DQ}(q, s, z)  held = {DQ}(codes, s)
           r = {call}  p = {Q}(r, s, z)  y = {DQ}(p, s, z) }}""",
        opset,
    )
    rng = np.random.default_rng(0)
    sizes = {"w": (4, 4), "kernel": (4, 4, 1, 1), "b": (4,)}
    arrays = {name: (rng.standard_normal(size) * (weight_size if name != "b" else 1)) for name, size in sizes.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a.astype("f"), name) for name, a in arrays.items())
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.integers(-9, 9, (4, 4), np.int8), "codes"))
    return model


@pytest.mark.parametrize(
    ("zero_point", "scale"), [("uint8 z = {128}", 0.05), ("int8 z = {0}", 0.05), ("uint16 z = {32768}", 0.0002)]
)
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("Conv(a, kernel, b)", IMAGE),
        ("ConvTranspose(a, kernel)", IMAGE),
        ("MatMul(a, w)", MATRIX),
        ("MatMul(w, a)", MATRIX),
        ("Gemm <transB = 1, beta = 0.5> (a, w, b)", MATRIX),
        ("Gemm(a, held, b)", MATRIX),
    ],
)
def test_makes_a_unit(call, shape, zero_point, scale):
    model = layer(call, shape, zero_point, scale)
    assert not in_float(check(model, rules=QUANTIZE_WEIGHTS, min_db=30).model)
    assert in_float(check(model).model)


def test_bias_fits_int32_next_to_tiny_weights():
    model = layer("Conv(a, kernel, b)", IMAGE, "int16 z = {0}", 0.0002, weight_size=1e-9)
    assert not in_float(check(model, rules=QUANTIZE_WEIGHTS, min_db=40).model)


def test_old_opset_gets_one_scale():
    model = layer("Conv(a, kernel, b)", IMAGE, "int8 z = {0}", opset=11)
    assert not in_float(check(model, rules=QUANTIZE_WEIGHTS, min_db=30).model)


@pytest.mark.parametrize("call", ["MatMul(x, w)", "Gemm(a, w, x)", "Gemm(a, w, b)  t = Neg(r)  u = Add(t, r)"])
def test_weight_stays_float_where_more_is_missing(call):
    model = layer(call, MATRIX)
    if "u =" in call:
        model.graph.output.append(onnx.helper.make_tensor_value_info("u", onnx.TensorProto.FLOAT, [4, 4]))
    assert "quantize_weights" not in check(model, rules=QUANTIZE_WEIGHTS).fired


@pytest.mark.parametrize(
    ("bias", "fires"), [("float b = {1}", True), ("float[1,2] b = {1, -2}", True), ("float[2,1] b = {1, -2}", False)]
)
def test_gemm_bias_that_broadcasts_over_channel_scales(bias, fires):
    text = f"""g (uint8[2,2] x) => (float[2,2] y)
    <float s = {{0.05}}, uint8 z = {{128}}, int8[2,2] w = {{100, -50, 3, 60}}, float[2] ws = {{0.01, 0.02}}, {bias}>
    {{ a = {DQ}(x, s, z)  v = {DQ}(w, ws)  m = Gemm(a, v, b)  q = {Q}(m, s, z)  y = {DQ}(q, s, z) }}"""
    assert ("quantize_weights" in check(text, quantize_weights=True, min_db=35).fired) == fires
