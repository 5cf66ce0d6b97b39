import onnx
import pytest

from onnx_hone import HoneError, optimize
from tests.support import Outcome, check, parse, rewrite

MODEL = """m (float[batch,3,?] x, float[batch,width] z, bool c) => (float[batch,3,?] y, float[rows,width] w) {
    y = Abs(x)
    w = If(c) <then_branch = t () => (float[batch,width] a) { a = Neg(z) },
        else_branch = e () => (float[batch,width] b) { b = Abs(z) }>
}"""


def model():
    proto = parse(MODEL)
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    proto.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_CHANNEL"
    return proto


def shapes(*values):
    return [onnx.helper.printable_type(value.type).removeprefix("FLOAT, ") for value in values]


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(
    ("options", "x"),
    [
        ({"dims": {"batch": 4}}, "4x3x?"),
        ({"denotations": {"data_batch": 4, "DATA_CHANNEL": 3}}, "4x3x?"),
        ({"input_shapes": {"x": [4, 3, 9]}}, "4x3x9"),
    ],
)
def test_a_size_reaches_other_inputs_outputs_and_subgraphs(options, x, level):
    graph = check(model(), level=level, **options).model.graph
    branch = graph.node[1].attribute[0].g
    assert shapes(*graph.input[:2], *graph.output, *branch.output) == [x, "4xwidth", x, "4xwidth", "4xwidth"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"bach": 1}}, "no free input dimension 'bach'. Its free dimensions: batch, width"),
        ({"dims": {"batch": -1}}, "whole number"),
        ({"dims": {"batch": 1}, "denotations": {"data_batch": 2}}, "disagree"),
        ({"input_shapes": {"x": [1, 3, 5], "z": [2, 5]}}, "disagree"),
        ({"denotations": {"data_channel": 4}}, "fixed size 3"),
        ({"denotations": {"data_time": 4}}, "DATA_BATCH, DATA_CHANNEL"),
        ({"input_shapes": {"x": [1, 4, 5]}}, "fixed size 3"),
        ({"input_shapes": {"x": [1, 3]}}, "has 3 axes"),
        ({"input_shapes": {"q": [1]}}, "Its inputs: x, z, c"),
    ],
)
def test_bad_sizes(options, message):
    with pytest.raises(HoneError, match=message):
        rewrite(model(), **options)


def test_a_size_that_contradicts_a_default_is_an_error():
    text = "m (float[n] x, float[n] w) => (float[n] y) <float[2] w = {1,2}> { y = Add(x, w) }"
    with pytest.raises(HoneError, match="default value has the shape"):
        rewrite(parse(text), dims={"n": 3})


@pytest.mark.parametrize(("size", "level", "left"), [(3, 0, 0), (3, 2, 0), (1, 0, 1)])
def test_a_branch_that_cannot_run_at_the_size_goes(size, level, left):
    text = """m (float[2,n] x) => (float y) <int64[1] one = {1}> { s = Shape<start = 1>(x) c = Equal(s, one)
        r = If(c) <then_branch = t () => (float[] a) { a = Squeeze(x, one) },
                   else_branch = e () => (float[] b) { b = Exp(x) }> y = ReduceSum<keepdims = 0>(r) }"""
    result = optimize(parse(text), dims={"n": size}, level=level, strict=True)
    assert Outcome(result.to_proto(), None).ops["If"] == left


@pytest.mark.parametrize("flag", [{"dims": {"n": 2}}, {"input_values": {"v": [[1, 2, 3], [4, 5, 6]]}}])
def test_a_branch_that_an_input_chooses_goes_if_it_cannot_run(flag):
    text = """m (float[n,3] v, bool c) => (float y) <int64[1] zero = {0}> {
        r = If(c) <then_branch = t () => (float[] a) { a = Squeeze(v, zero) },
                   else_branch = e () => (float[] b) { b = Exp(v) }> y = ReduceSum<keepdims = 0>(r) }"""
    assert rewrite(parse(text), level=0, **flag).ops["If"] == 0


def test_a_size_at_which_the_model_cannot_run_is_an_error():
    text = "m (float[n] x) => (float[2] y) <float[2] w = {1,2}> { y = Add(x, w) }"
    with pytest.raises(HoneError, match=r"--dim n=3: the Add 'y' cannot run then, .* \[3\] and \[2\]"):
        rewrite(parse(text), dims={"n": 3})
