import numpy as np
import onnx
import pytest

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.interface.channels import change_channels
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.options import Options
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from tests.layout.graphs import model
from tests.support import check, parse, run, trials


def changed(original, **options):
    """The optimized model, after checking through the bridges that it computes the same."""
    loaded, journal = load(original).model, Journal()
    infer_model(loaded)
    Editor(loaded, Options(**options), journal).run(change_channels)
    proto = to_proto(loaded)
    onnx.checker.check_model(proto, full_check=True)
    outcome, feeds = check(proto), next(trials(original))
    names = [value.name for value in original.graph.output]
    expected = dict(zip(names, run(original, feeds), strict=True))
    feeds |= {bridge.name: bridge.to_new(feeds[bridge.name]) for bridge in journal.bridges if bridge.is_input}
    actual = dict(zip(names, run(outcome.model, feeds), strict=True))
    actual |= {bridge.name: bridge.to_old(actual[bridge.name]) for bridge in journal.bridges if not bridge.is_input}
    np.testing.assert_equal(actual, expected)
    assert len(journal.changes) == sum(len(set(names)) for names in options.values())
    return outcome


def test_the_new_transposes_cancel_the_old_ones():
    original = model("float[N,4,5,3] x", "t = T0312(x)  p = MaxPool<kernel_shape=[2,2]>(t)  r = T0231(p)  y = Abs(r)")
    assert changed(original, channels_first=["x", "y", "x"]).ops == {"MaxPool": 1, "Abs": 1}


def test_the_declared_shape_moves_with_its_denotations():
    original = model("float[N,3,T] x", "y = Abs(x)")
    original.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    sizes = changed(original, channels_last=["x"]).model.graph.input[0].type.tensor_type.shape.dim
    assert [(dim.dim_param or dim.dim_value, dim.denotation) for dim in sizes] == [
        ("N", ""),
        ("T", ""),
        (3, "DATA_CHANNEL"),
    ]


@pytest.mark.parametrize(
    ("outputs", "names", "transposes"),
    [("y, z", ["y"], 1), ("x, z", ["x"], 1), ("z", ["unused"], 0), ("y, y", ["y"], 1)],
)
def test_values_with_several_roles(outputs, names, transposes):
    original = model(
        "float[2,3,4] x, float[2,3,4] unused",
        "y = Abs(x)  z = Neg(y)",
        outputs.replace("x", "float[2,3,4] x").replace("y", "float[2,3,4] y"),
    )
    assert changed(original, channels_last=names).ops["Transpose"] == transposes


@pytest.mark.parametrize(("parameters", "pairs"), [("s", 3), ("per_channel", 1)])
def test_a_transpose_of_codes_is_a_unit_or_moves_integers(parameters, pairs):
    body = (
        f"d = DequantizeLinear(x, {parameters})  p = MaxPool<kernel_shape=[2]>(d)  y = QuantizeLinear(p, {parameters})"
    )
    original = model("uint8[1,2,5] x", body, constants="float s = {0.1}, float[2] per_channel = {0.1, 0.2}")
    outcome = changed(original, channels_last=["x", "y"])
    assert outcome.ops == {"Transpose": 2, "MaxPool": 1, "QuantizeLinear": pairs, "DequantizeLinear": pairs}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels_last": ["z"]}, "no input or output 'z'. Its inputs: x, m. Its outputs: y"),
        ({"channels_first": ["m"]}, "'m' has rank 2"),
        ({"channels_first": ["x"], "channels_last": ["x"]}, "both name 'x'"),
    ],
)
def test_errors(options, message):
    with pytest.raises(HoneError, match=message):
        changed(model("float[2,3,4] x, float[3,4] m", "y = Add(x, m)"), **options)


def test_a_unit_takes_its_parameters_from_a_subgraph_and_needs_no_zero_point():
    original = parse("""g (int8[1,2,5] x, bool c) => (float[1,2,5] y) { y = If(c) <
        then_branch = a () => (float[1,2,5] d) <float s = {0.1}> { d = DequantizeLinear(x, s) },
        else_branch = b () => (float[1,2,5] e) { e = Cast <to = 1> (x) }> }""")
    assert changed(original, channels_last=["x"]).ops["QuantizeLinear"] == 1
