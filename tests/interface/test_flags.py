"""Each flag works at level 0 too, is verified under the same change, and is named in the summary."""

import numpy as np
import onnx
import pytest

import onnx_hone
from onnx_hone import HoneError
from tests.support import Outcome, parse, run

INT32 = onnx.TensorProto.INT32
levels = pytest.mark.parametrize("level", [0, 2])


def changed(text, flag, **options):
    result = onnx_hone.optimize(parse(text), strict=True, **options)
    assert any(flag in change for change in result.report["changes"])
    outcome = Outcome(result.to_proto(), None)
    onnx.checker.check_model(outcome.model, full_check=True)
    return outcome


def names(values):
    return [value.name for value in values]


DEFAULTS = "m (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1,2}> { n = Neg(w) y = Max(x, n) }"


@levels
def test_freeze_initializers(level):
    outcome = changed(DEFAULTS, "--freeze-initializers", freeze_initializers=True, level=level)
    assert (names(outcome.model.graph.input), outcome.ops["Neg"]) == (["x"], 0 if level else 1)


def test_frozen_defaults_are_verified_at_their_values():
    assert changed(DEFAULTS.replace("Max", "Sub"), "--freeze-initializers", freeze_initializers=True).ops["Neg"] == 0


def test_freezing_is_suggested():
    assert "--freeze-initializers" in onnx_hone.optimize(parse(DEFAULTS), verify=False).report["hints"][0]


RATE = """m (float[2] x, int64 sr) => (float[2] y) <int64 wide = {16000}> { c = Equal(sr, wide)
    y = If(c) <then_branch = t () => (float[2] a) { a = Sin(x) },
        else_branch = e () => (float[2] b) { b = Cos(x) }> }"""


@levels
@pytest.mark.parametrize(("value", "left"), [("16000", "Sin"), (8000, "Cos")])
def test_input_value(value, left, level):
    outcome = changed(RATE, "--input-value", input_values={"sr": value}, level=level)
    assert (names(outcome.model.graph.input), outcome.ops) == (["x"], {left: 1})


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        ("float[3]", "0.667, 1, .8", [0.667, 1, 0.8]),
        ("bool[1]", "True", [1]),
        ("int32[2,2]", "7", [[7, 7], [7, 7]]),
        ("float[n,2]", "[[1,2]]", [[1, 2]]),
    ],
)
def test_input_value_forms(declared, text, expected):
    model = parse(f"m ({declared} v) => (float[] y) {{ y = Cast<to = 1>(v) }}")
    result = onnx_hone.optimize(model, input_values={"v": text}, verify=False)
    np.testing.assert_array_equal(run(result.to_proto(), {})[0], np.float32(expected))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rate": 1}, "Its inputs: x, sr"),
        ({"sr": "1.5"}, "cannot hold"),
        ({"sr": "fast"}, "no number"),
        ({"x": "1,2,3"}, "do not fit"),
    ],
)
def test_bad_input_value(values, message):
    with pytest.raises(HoneError, match=message):
        onnx_hone.optimize(parse(RATE), input_values=values)


HEAD = """<ir_version: 10, opset_import: ["" : 21, "vendor" : 1]> m (float[n,4] x) => (float[?] y) {
    [scorer] scores = Sigmoid(x) boxes = Exp(x) y = vendor.NMS(boxes, scores) }"""


@levels
def test_outputs(level):
    outcome = changed(HEAD, "--outputs", outputs=["boxes", "scores"], level=level)
    assert (names(outcome.model.graph.output), outcome.ops) == (["boxes", "scores"], {"Sigmoid": 1, "Exp": 1})


def test_an_output_of_unknown_rank_is_warned_of():
    model = parse("m (float[n,k] x) => (int64 y) { a = Squeeze(x) y = Size(a) }")
    assert "rank of the output 'a'" in onnx_hone.optimize(model, outputs="a", verify=False).report["warnings"][0]


@pytest.mark.parametrize(("name", "message"), [("boxs", "Did you mean 'boxes'"), ("scorer", "its output is 'scores'")])
def test_unknown_output(name, message):
    with pytest.raises(HoneError, match=message):
        onnx_hone.optimize(parse(HEAD), outputs=name)


@levels
def test_int32(level):
    text = """m (int64[n,6] ids, float[n,6] x) => (int64[n,5] y, int64[n,1] best, float[?,2] z, int64[2] size)
        <int64 two = {2}, int64[1] one = {1}, int64[1] end = {9223372036854775807}, int64[2] rows = {-1,2}> {
        m = Mul(ids, two) f = Cast<to = 7>(x) a = Add(m, f) y = Slice(a, one, end, one)
        best = ArgMax<axis = 1>(x) z = Reshape(x, rows) size = Shape(x) }"""
    graph = changed(text, "ArgMax", int32=True, level=level).model.graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.output, *graph.value_info)}
    assert {types[name] for name in ("ids", "y", "best", "size", "m", "a")} == {INT32}


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(x)",
        "s = Shape(x) k = ConstantOfShape<value = int64[1] {3}>(s) y = Mul(x, k)",
        "k = Constant<value = int64 {9223372036854775807}>() y = Min(x, k)",
        "u = Unique(x) m = ReduceMax(u) y = Add(x, m)",
        "z = Constant<value_ints = [0]>() p = Constant<value_ints = [1,-1]>() y = Pad(x, p, , z)",
        "s = Shape(x) y = CenterCropPad(x, s)",
        "f = Cast<to = 1>(x) u, i, n = com.microsoft.Unique(f) y = Mul(i, x)",
        "e = Constant<value_ints = [9223372036854775807]>() c = Cast<to = 7>(e) z = Constant<value_ints = [0]>() "
        "y = Slice(x, z, c)",
        "e = Constant<value_ints = [9223372036854775807]>() z = Constant<value_ints = [0]>() "
        "s = SequenceConstruct(e) c = ConcatFromSequence<axis = 0>(s) y = Slice(x, z, c)",
        "s = Shape(x) e = Constant<value = int64[1] {9223372036854775807}>() z = Constant<value = int64[1] {0}>() "
        "ends = Concat<axis = 0>(e) b = Slice(x, z, ends) y = Reshape(b, s)",
        "c = Constant<value = int64 {2}>() y = Loop(c, , x) <body = b (int64 i, bool g, int64[n] v) => "
        "(bool h, int64[n] w) { h = Identity(g) a = Add(v, i) w = Mul(a, x) }>",
    ],
)
def test_int32_forms(body):
    graph = changed(f"m (int64[n] x) => (int64[n] y) {{ {body} }}", "--int32", int32=True, level=0).model.graph
    assert {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)} == {INT32}


CARRYING = "b (int64 i, bool g, int64 v) => (bool h, int64 w) { h = Identity(g) w = Min(v, x) }"
CHOOSING = "then_branch = t () => (big) <int64 big = {5000000000}> {}, else_branch = e () => (a) { a = Abs(x) }"


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, big)",
        "s = SequenceConstruct(big) y = SequenceAt(s, x)",
        "s = SequenceConstruct(big) a = SequenceAt(s, x) y = Cast<to = 7>(a)",
        f"y = Loop(x, , big) <body = {CARRYING}>",
        f"c = Equal(x, x) r = If<{CHOOSING}>(c) y = Neg(r)",
    ],
)
def test_a_constant_beyond_int32_is_an_error(body):
    declared = "" if "If" in body else "<int64 big = {5000000000}>"
    with pytest.raises(HoneError, match="'big' holds 5000000000"):
        onnx_hone.optimize(parse(f"m (int64 x) => (int64 y) {declared} {{ {body} }}"), int32=True, level=0)


@pytest.mark.parametrize(
    ("before", "after", "body"),
    [
        (11, 18, "u = Unsqueeze<axes = [0]>(x) y = ReduceMean<axes = [0], keepdims = 0>(u)"),
        (11, 13, "y = Softmax<axis = 1>(x)"),
        (9, 21, "c = Clip<min = 0.0>(x) y = Pad<pads = [0,0,0,0,0,0,0,0]>(c)"),
        (
            9,
            13,
            "s = Constant<value = float[4] {1,1,1.5,2}>() u = Upsample(x, s) g = GlobalAveragePool(u) y = Add(x, g)",
        ),
        (
            9,
            13,
            's = Constant<value = float[4] {1,1,2,2}>() u = Upsample<mode = "linear">(x, s) '
            "g = GlobalMaxPool(u) y = Add(x, g)",
        ),
        (
            10,
            13,
            "s = Constant<value = float[4] {1,1,0.7,0.7}>() u = Resize(x, s) g = GlobalAveragePool(u) y = Add(x, g)",
        ),
        (13, 18, "a, b = Split<axis = 1>(x) y = Concat<axis = 1>(b, a)"),
        (17, 13, "y = Relu(x)"),
    ],
)
def test_opset(before, after, body):
    text = f"m (float[n,2,3,4] x) => (float[n,2,3,4] y) {{ {body} }}"
    model = onnx_hone.optimize(parse(text, before), opset=after, level=0, strict=True).to_proto()
    onnx.checker.check_model(model, full_check=True)
    assert model.opset_import[0].version == after


def test_a_later_opset_is_suggested_and_then_fuses():
    text = """m (float[n] x) => (float[n] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }"""
    assert "--opset 20" in onnx_hone.optimize(parse(text, 17), verify=False).report["hints"][0]
    assert onnx_hone.optimize(parse(text, 17), opset=20).report["output"]["operators"] == {"Gelu": 1}
