"""The conversions that onnx's converter lacks or gets wrong."""

import pytest

from onnx_hone import HoneError
from tests.structure.cases import model
from tests.support import check, parse, rewrite

X = "float[N,3,2] x"
MASKED_READ = "n = NonZero(x); i = Transpose(n); g = GatherND(x, i)"


@pytest.mark.parametrize(
    ("before", "after", "inputs", "body"),
    [
        (10, 13, "float16[N] x", "y = Clip<max=0.5>(x)"),
        (10, 18, "double[N] x", "y = Pad<pads=[1,1], value=2.0>(x)"),
        (9, 13, X, "y, mask = Dropout(x)"),
        (13, 11, X, "k = Constant<value_float=2.0>(); y = Mul(x, k)"),
        (13, 11, X, "y = Softmax(x)"),
        (13, 9, X, "y = LogSoftmax<axis=2>(x)"),
        (21, 11, X, "a = Identity(x); y = Pow(a, #2.0)"),
        (21, 13, "float[N,3,2] x, float[3] s", "v = Abs(s); y = BatchNormalization<training_mode=0>(x, s, s, s, v)"),
        (21, 13, X, "y = Shape<start=-2>(x)"),
        (21, 9, X, "s = Shape<end=2>(x); y = ConstantOfShape(s)"),
        (18, 13, X, "a, y = Split<axis=1, num_outputs=2>(x)"),
        (18, 11, X, "a, y = Split<axis=-1, num_outputs=2>(x)"),
        (18, 13, X, "a, y = Split<axis=1>(x, [1,2])"),
        (18, 21, "float[2,4,3] x", "y = GroupNormalization<num_groups=2>(x, [1.0,2.0], [3.0,4.0])"),
        (13, 9, X, "s = SequenceConstruct(x, x); y = ConcatFromSequence<axis=-2, new_axis=1>(s)"),
        (13, 11, X, "y = GatherND(x, [0,1])"),
        (13, 12, X, "s = Shape(x); n = Gather(s, [0]); l = Concat<axis=0>([0], n); a, y = Split(x, l)"),
        (13, 9, "float[2] x", f"{MASKED_READ}; s = ScatterND(x, i, g); y = Add(s, g)"),
        (18, 13, "float[3] x", 'y = ScatterElements<reduction="max">(x, [1,1], [1.0,2.0])'),
        (8, 13, X, "y = Clip<min=0.0, max=1.0>(x)"),
    ],
)
def test_converts(before, after, inputs, body):
    assert check(model(inputs, body, opset=before), convert_to=after, level=0).model.opset_import[0].version == after


@pytest.mark.parametrize(
    ("before", "after", "body", "reason"),
    [
        (13, 11, "y = Softmax<axis=1>(x)", "unless that is the last"),
        (13, 11, "y = Pow(x, #2)", "one type"),
        (18, 13, "a, y = Split<num_outputs=2>(x)", "fixed lengths"),
        (9, 13, "a, y = Dropout(x)", "mask is read"),
        (10, 13, "y = Resize(x, [1.0,0.6,1.5])", "shrinks one axis and enlarges another"),
        (10, 13, "s = Shape(x); f = Cast<to=1>(s); y = Resize(x, f)", "computed"),
        (21, 13, "y = DFT(x)", "needs opset 17"),
        (20, 13, "g = Gelu(x); y = Floor(g)", "reaches a step"),
    ],
)
def test_is_prevented(before, after, body, reason):
    with pytest.raises(HoneError, match=f"prevents it: .*{reason}"):
        rewrite(model(X, body, opset=before), opset=after)


def test_scan_of_opset_8_is_prevented():
    body = "b (float[2] a) => (float[2] e) { e = Exp(a) }"
    text = f"m (float[1,3,2] x) => (float[1,3,2] y) {{ y = Scan<num_scan_inputs = 1, body = {body}>(, x) }}"
    with pytest.raises(HoneError, match="batch axis"):
        rewrite(parse(text, 8), opset=9)


def test_a_sequence_in_a_loop_needs_opset_13():
    text = """m (float[2] x, int64 n) => (seq(float[2]) y) { e = SequenceEmpty()  y = Loop<body =
        b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) { d = Identity(c)  t = SequenceInsert(s, x) }
        >(n, , e) }"""
    with pytest.raises(HoneError, match="only from opset 13"):
        rewrite(parse(text, 13), opset=12)


def test_functions_are_converted_or_go():
    header = '<domain: "local", opset_import: ["" : 13]>'
    text = f"""<ir_version: 10, opset_import: ["" : 13, "local" : 1]>
        m (float[2] x) => (float[1] y) {{ y = local.Called(x) }}
        {header} Called (a) => (b) {{ b = ReduceMax<axes = [0]>(a) }}  {header} Idle (a) => (b) {{ b = Shape(a) }}"""
    assert check(text, convert_to=21).ops == {"ReduceMax": 1}
