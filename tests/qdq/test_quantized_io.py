import numpy as np
import onnx
import pytest

import onnx_hone
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.interface.quantized_io import quantize_io
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.options import Options
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from tests.support import Outcome, interface, parse, run, trials

Q, DQ = "QuantizeLinear", "DequantizeLinear"
CONSTANTS = (
    "float s = {0.5}, float t = {0.25}, uint8 z = {128}, int16 wide = {-3}, int4 half = {0}, float[2] ss = {1, 2}"
)
IN, OUT = f"q = {Q}(x, s, z)  a = {DQ}(q, s, z) ", f" r = {Q}(b, t, wide)  y = {DQ}(r, t, wide) "


def converted(body, outputs="float[N,2] y"):
    """Also asserts that the result is valid, and equal to the original through the bridges."""
    original = parse(f"g (float[N,2] x) => ({outputs}) <{CONSTANTS}> {{ {body} }}")
    model, journal = load(original).model, Journal()
    infer_model(model)
    Editor(model, Options(), journal).run(quantize_io)
    result = to_proto(model)
    onnx.checker.check_model(result, full_check=True)
    for old, new in zip(interface(original), interface(result), strict=True):
        assert (new.name, new.type.tensor_type.shape) == (old.name, old.type.tensor_type.shape)
    bridges = {bridge.name: bridge for bridge in journal.bridges}
    feeds = next(trials(original))
    actual = run(result, {name: bridges[name].to_new(a) if name in bridges else a for name, a in feeds.items()})
    for value, want, got in zip(result.graph.output, run(original, feeds), actual, strict=True):
        np.testing.assert_array_equal(bridges[value.name].to_old(got) if value.name in bridges else got, want)
    return Outcome(result, journal)


def test_takes_and_returns_codes():
    outcome = converted(f"{IN} b = Sin(a) {OUT}")
    assert outcome.ops == {DQ: 1, "Sin": 1, Q: 1}
    assert {entry.key: entry.value for entry in outcome.model.metadata_props} == {
        "quantized_io.x.scale": "0.5",
        "quantized_io.x.zero_point": "128",
        "quantized_io.y.scale": "0.25",
        "quantized_io.y.zero_point": "-3",
    }
    assert outcome.journal.changes[0] == "Input 'x' is now uint8, with scale 0.5, zero point 128"
    assert outcome.journal.details["quantized_io"][1]["type"] == "int16"


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"q = {Q}(x, s, z)  y = {DQ}(q, s, z)", "float[N,2] y"),
        (f"q = {Q}(x, ss)  y = {DQ}(q, ss)", "float[N,2] y"),
        (f"y = {Q}(x, s, z)  n = Shape(x)", "uint8[N,2] y, int64[2] n"),
        (f"{IN} p = {Q}(x, s, z)  c = {DQ}(p, s, z)  b = Add(a, c) {OUT}", "float[N,2] y"),
        (f"{IN} b = Sin(a) {OUT} c = Neg(y)  d = {Q}(c, s)", "float[N,2] y, uint8[N,2] d"),
        (f"{IN} b = Sin(a) {OUT} v = {DQ}(r, s, wide)", "float[N,2] y, float[N,2] v, int16[N,2] r"),
    ],
)
def test_shared_values(body, outputs):
    outcome = converted(body, outputs)
    assert not outcome.journal.warnings
    assert all(value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT for value in interface(outcome.model))


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (f"{IN} y = Sin(a)", "Output 'y' stays float: no DQ"),
        (f"{IN} b = Add(a, x) {OUT}", "Input 'x' stays float: not only a Q"),
        (f"{IN} p = {Q}(x, t, z)  c = {DQ}(p, t, z)  b = Add(a, c) {OUT}", "different parameters"),
        (f"q = {Q}(x, s, half)  b = {DQ}(q, s, half) {OUT}", "int4"),
        (f"{IN} m = ReduceMax <keepdims = 0> (a)  y = {DQ}(q, m, z)", "not a constant"),
    ],
)
def test_warns_of_what_stays_float(body, warning):
    (found,) = converted(body).journal.warnings
    assert warning in found


def test_refuses_a_float_interface():
    with pytest.raises(HoneError, match="--quantized-io needs"):
        converted("y = Sin(x)")


@pytest.mark.parametrize(
    ("grid", "scale", "options", "told"),
    [
        ("", "s", {"target": "openvino-npu"}, {}),
        ("", "ss", {}, {"axis": "2"}),
        ("<block_size = 2>", "blocks", {"level": 0}, {"axis": "2", "scale": "[[[1.0], [2.0], [4.0]]]"}),
    ],
)
def test_with_another_layout(grid, scale, options, told):
    original = parse(f"""g (float[1,2,3] x) => (float[1,2,3] y) <{CONSTANTS}, float[1,1,3] blocks = {{1, 2, 4}}>
    {{ q = {Q} {grid} (x, {scale})  a = {DQ} {grid} (q, {scale})  b = Exp(a)
       r = {Q} {grid} (b, {scale})  y = {DQ} {grid} (r, {scale}) }}""")
    result = onnx_hone.optimize(original, quantized_io=True, channels_last=["x", "y"], **options).to_proto()
    metadata = {entry.key: entry.value for entry in result.metadata_props}
    for value in interface(result):
        assert onnx.helper.printable_type(value.type) == "UINT8, 1x3x2"
        assert {key: metadata[f"quantized_io.{value.name}.{key}"] for key in told} == told
