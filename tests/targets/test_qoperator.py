"""Operators that compute on codes become node units, on both NPU targets."""

import numpy as np
import pytest

import onnx_hone
from tests.support import check, parse, rewrite, run, trials
from tests.targets.models import placement

CONSTANTS = """
    float s = {0.03}, uint8 z = {120}, float t = {0.09}, uint8 u = {131}, float fine = {0.00390625}, uint8 z0 = {0},
    int8[2,2,1,1] w = {90, -35, 12, 127}, float[2] ws = {0.01, 0.004}, int8[2] wz = {0, 0}, int32[2] b = {900, -4000},
    int8[2,2] m = {90, -35, 12, 127}, float ms = {0.01}, int8 mz = {0}, float[4] twice = {1, 1, 2, 2},
    int64[8] pads = {0, 0, 1, 1, 0, 0, 0, 1}, uint8 filler = {7}, bool[2] flags = {1, 0}, float[6] rows = {1,2,3,4,5,6}
"""
MS = "com.microsoft."
IMAGE, MATRIX = "float[1,2,6,2] x", "float[6,2] x"


def on_codes(body, inputs=IMAGE, opset=17, result="t, u"):
    """The body makes the codes `r` of the codes `q`."""
    text = f"""g ({inputs}) => (y) <{CONSTANTS}> {{
        q = QuantizeLinear(x, s, z) {body} y = DequantizeLinear(r, {result}) }}"""
    return parse(text, opset)


CASES = {
    "Conv": on_codes("r = QLinearConv(q, s, z, w, ws, wz, t, u, b)"),
    "Conv, one scale": on_codes("r = QLinearConv<strides=[2,1]>(q, s, z, w, ms, mz, t, u)", opset=11),
    "Conv, channels last": on_codes(
        f"r = {MS}QLinearConv<channels_last=1>(q, s, z, w, ws, wz, t, u, b)", "float[1,3,4,2] x"
    ),
    "MatMul": on_codes("r = QLinearMatMul(q, s, z, m, ws, wz, t, u)"),
    "Gemm": on_codes(f"r = {MS}QGemm<transB=1>(q, s, z, m, ws, wz, b, t, u)", MATRIX),
    "Gemm, columns": on_codes(f"r = {MS}QGemm(q, s, z, m, ws, wz, b, t, u)", MATRIX),
    "MatMul, from alpha": on_codes(f"r = {MS}QGemm<alpha=0.5>(q, s, z, m, ms, mz, b, t, u)", MATRIX),
    "Add": on_codes(f"r = {MS}QLinearAdd(q, s, z, q, ms, u, t, u)"),
    "Mul": on_codes(f"r = {MS}QLinearMul(q, s, z, q, ms, z0, t, u)"),
    "Concat": on_codes(f"r = {MS}QLinearConcat<axis=1>(t, u, q, s, z, q, ms, u)"),
    "Where": on_codes(f"r = {MS}QLinearWhere(flags, q, s, z, q, ms, u, t, u)"),
    "LeakyRelu": on_codes(f"r = {MS}QLinearLeakyRelu<alpha=0.3>(q, s, z, t, u)"),
    "Sigmoid": on_codes(f"r = {MS}QLinearSigmoid(q, s, z, fine, z0)", result="fine, z0"),
    "Softmax": on_codes(f"r = {MS}QLinearSoftmax<axis=2, opset=13>(q, s, z, fine, z0)", result="fine, z0"),
    "AveragePool": on_codes(f"r = {MS}QLinearAveragePool<kernel_shape=[3,2], pads=[1,0,1,0]>(q, s, z, t, u)"),
    "GlobalAveragePool": on_codes(f"r = {MS}QLinearGlobalAveragePool<channels_last=1>(q, s, z, t, u)"),
    "MaxPool": on_codes("r = MaxPool<kernel_shape=[2,2], pads=[1,1,0,0]>(q)", result="s, z"),
    "Pad": on_codes("r = Pad(q, pads, filler)", result="s, z"),
    "Pad, with code 0": on_codes("r = Pad(q, pads)", result="s, z"),
    "Resize": on_codes("r = Resize(q, , twice)", result="s, z"),
    "Resize, linear": on_codes('r = Resize<mode="linear">(q, , twice)', result="s, z"),
}


@pytest.mark.parametrize("name", CASES)
def test_each_becomes_a_unit_within_one_code(name):
    before = CASES[name]
    outcome = check(before, min_db=28, target="qnn-htp")
    assert outcome.ops[name.partition(",")[0]] == 1 and placement(outcome.model).is_all_on_npu
    inputs = next(trials(before))
    step = next(t.float_data[0] for t in before.graph.initializer if t.name == before.graph.node[-1].input[1])
    assert np.abs(run(before, inputs)[0] - run(outcome.model, inputs)[0]).max() < 1.01 * step


@pytest.mark.parametrize("name", ["Conv", "Gemm", "Add", "Sigmoid"])
def test_openvino_gets_them_too_and_the_weights_stay_codes(name):
    outcome = check(CASES[name], min_db=25, target="openvino-npu")
    assert outcome.ops[name] == 1 and not any(op.startswith(("QLinear", "QGemm")) for op in outcome.ops)
    assert all(len(tensor.dims) < 2 or tensor.data_type != tensor.FLOAT for tensor in outcome.model.graph.initializer)


def test_a_gemm_without_a_result_scale_returns_floats():
    text = f"g ({MATRIX}) => (y) <{CONSTANTS}> {{ q = QuantizeLinear(x, s, z) y = {MS}QGemm(q, s, z, m, ms, mz, b) }}"
    assert check(text, min_db=100, target="qnn-htp").ops["Gemm"] == 1


@pytest.mark.parametrize(
    ("body", "inputs", "kept"),
    [
        ("r = QLinearMatMul(q, k, z, m, ms, mz, t, u)", f"{MATRIX}, float k", "QLinearMatMul"),
        ("r = QLinearMatMul(q, rows, z, m, ms, mz, t, u)", MATRIX, "QLinearMatMul"),
        (f"r = {MS}QLinearSoftmax<axis=1, opset=11>(q, s, z, fine, z0)", IMAGE, "QLinearSoftmax"),
    ],
    ids=["a computed scale", "a scale for each row", "another opset's axis"],
)
def test_what_has_no_equal_unit_stays(body, inputs, kept):
    after = rewrite(on_codes(body, inputs), target="qnn-htp")
    assert after.ops[kept] == 1 and not placement(after.model).is_all_on_npu


def test_other_targets_keep_the_form():
    assert rewrite(CASES["Conv"]).ops["QLinearConv"] == 1


@pytest.mark.parametrize(
    "product", ["QLinearMatMul(q, s, z0, w, s, wz, t, z0)", f"{MS}QGemm(q, s, z0, w, s, wz, , t, z0)"]
)
def test_verification_sees_the_true_sums_where_the_processor_saturates(product):
    """Two products of 255 and 127 exceed the 16 bits in which x86 adds them without VNNI."""
    constants = "float s = {0.01}, float t = {0.04}, uint8 z0 = {0}, int8[2,1] w = {127, 127}, int8 wz = {0}"
    body = f"q = QuantizeLinear(x, s, z0) r = {product} y = DequantizeLinear(r, t, z0)"
    before = parse(f"g (float[4,2] x) => (float[4,1] y) <{constants}> {{ {body} }}")
    result = onnx_hone.optimize(before, target="qnn-htp", samples=[{"x": np.full((4, 2), 2.55, np.float32)}])
    assert result.report["verification"]["outputs"][0]["identical"]


def test_a_mask_among_qoperator_nodes_is_repaired():
    constants = """float s = {0.03}, uint8 z = {128}, float ruined = {1.3e36}, uint8 top = {255},
        float fine = {0.00390625}, uint8 z0 = {0}, uint8[4] mask = {255, 255, 255, 0}"""
    before = parse(f"""g (float[3,4] x) => (float[3,4] y) <{constants}> {{
        q = QuantizeLinear(x, s, z) a = {MS}QLinearAdd(q, s, z, mask, ruined, top, ruined, top)
        p = {MS}QLinearSoftmax<axis=-1, opset=13>(a, ruined, top, fine, z0) y = DequantizeLinear(p, fine, z0) }}""")
    after = rewrite(before, target="qnn-htp")
    x = np.linspace(-3, 3, 12, dtype=np.float32).reshape(3, 4)
    weights = np.exp(x) * [1, 1, 1, 0]
    assert after.fired["repair_converted_mask"]
    np.testing.assert_allclose(run(after.model, {"x": x})[0], weights / weights.sum(1, keepdims=True), atol=0.03)
