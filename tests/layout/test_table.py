"""Each row of the table, between two Transposes that cancel if the operator takes the permutation."""

import pytest

from tests.layout.graphs import model
from tests.support import check

SOLVER = ["choose_layouts", "choose_layouts_of_sums"]
CONSTANTS = """float s = {0.1}, float[3] scales = {0.1,0.2,0.3}, int64 one = {1},
    float[1,5,3] bias = {1,2,3,4,5,6,7,8,9,10,11,12,13,14,15}, uint8[3] codes = {1,2,3}, int64[2,1] picks = {0,2},
    float[5,1] column = {1,2,3,4,5}, int32[1] from = {1}, int32[1] to = {3},
    int4[1,3] nibbles = {33,7}, float[1,2] blocks = {0.5,2}"""


def solved(body, back="0312", opset=21, inputs=""):
    """The body makes `r` from `t`, which is [N,4,5,3]."""
    text = f"t = T0231(x)  {body}  y = T{back}(r)"
    return check(model(f"float[N,3,4,5] x{inputs}", text, constants=CONSTANTS, opset=opset), only=SOLVER)


@pytest.mark.parametrize(
    ("body", "back"),
    [
        ("r = Clip(t, s)", "0312"),
        ("r = Cast<to=6>(t)", "0312"),
        ("r = Add(t, scales)", "0312"),
        ("r = Sub(bias, t)", "0312"),
        ("r = PRelu(t, column)", "0312"),
        ("c = Less(t, s)  r = Where(c, t, scales)", "0312"),
        ("w = DequantizeLinear(codes, s)  r = Mul(t, w)", "0312"),
        ("w = DequantizeLinear<axis=0>(codes, scales)  r = Mul(t, w)", "0312"),
        ("q = QuantizeLinear<axis=-1>(t, scales)  r = DequantizeLinear<axis=3>(q, scales)", "0312"),
        ("w = DequantizeLinear<block_size=2>(nibbles, blocks)  r = Mul(t, w)", "0312"),
        ("r = Concat<axis=-1>(t, t)", "0312"),
        ("a, b = Split<axis=1, num_outputs=2>(t)  r = Add(a, b)", "0312"),
        ("r = Slice(t, [1,-1], [3,0], [-1,1], [1,-2])", "0312"),
        ("r = Slice(t, from, to)", "0312"),
        ('r = Pad<mode="edge">(t, [0,1,2,0,0,0,1,3])', "0312"),
        ("r = Pad(t, [1,2], s, [-1])", "0312"),
        ("r = Tile(t, [1,2,1,3])", "0312"),
        ("m = ReduceMax(t, [1])  r = Expand(m, [1,7,1,1])", "0312"),
        ("r = Resize(t, , [1.0,2.0,1.5,2.0])", "0312"),
        ("r = Resize<axes=[2,1]>(t, , , [7,9])", "0312"),
        ("r = Gather<axis=2>(t, [4,0])", "0312"),
        ("r = Gather<axis=1>(t, one)", "021"),
        ("r = Gather<axis=1>(t, picks)", "04123"),
        ("r, i = TopK<axis=1>(t, [2])", "0312"),
        ("i = ArgMax<axis=-1>(t)  r = GatherElements<axis=-1>(t, i)", "0312"),
        ("r = ArgMin<axis=1, keepdims=0>(t)", "021"),
        ("r = CumSum(t, one)", "0312"),
        ("r = ReduceMin<keepdims=0>(t, [-2])", "021"),
        ("r = Unsqueeze(t, [1])", "01423"),
        ("m = ReduceMax(t, [1])  r = Squeeze(m, [1])", "021"),
        ("r = Reshape(t, [0,20,3])", "021"),
        ("r = Reshape(t, [0,2,2,1,5,3])", "051234"),
    ],
)
def test_exact_rows(body, back):
    outcome = solved(body, back)
    assert not outcome.ops["Transpose"], outcome
    assert outcome.journal.exactness == "exact"


@pytest.mark.parametrize(
    ("body", "back", "opset"),
    [
        ("r = Softmax(t)", "0312", 13),
        ("r = LogSoftmax<axis=1>(t)", "0312", 11),
        ("r = LpNormalization(t)", "0312", 13),
        ("m = ReduceMean<axes=[1,2]>(t)  r = Sub(t, m)", "0312", 13),
        ("r = ReduceSum<keepdims=0>(t, [1])", "021", 13),
        ("m = ReduceL2<keepdims=0>(t)  r = Div(t, m)", "0312", 21),
        ("r = ReduceSum<noop_with_empty_axes=1>(t)", "0312", 21),
        ('r = Resize<mode="linear">(t, , [1.0,2.0,2.0,1.0])', "0312", 13),
        ('r = Resize<mode="cubic">(t, , [1.0,2.0,1.5,1.0])', "0312", 13),
    ],
)
def test_rows_that_round(body, back, opset):
    outcome = solved(body, back, opset)
    assert not outcome.ops["Transpose"], outcome
    assert outcome.journal.exactness == "rounding"


@pytest.mark.parametrize(
    "body",
    [
        "r = Pad<pads=[0,1,2,0,0,0,1,3]>(t)",
        "r = Slice<starts=[0,1], ends=[9,3]>(t)",
        "r = Upsample(t, [1.0,2.0,1.0,3.0])",
    ],
)
def test_old_opsets(body):
    assert not solved(body, opset=9).ops["Transpose"]


@pytest.mark.parametrize(
    ("body", "back", "opset"),
    [
        ("r = Softmax<axis=3>(t)", "0312", 11),
        ("r = LayerNormalization(t, scales)", "0312", 21),
        ("r = Reshape(t, [0,6,10])", "021", 21),
        ('r = Resize<mode="cubic">(t, , [1.0,1.0,2.0,2.0])', "0312", 21),
        ('r = Resize<mode="linear">(t, , [1.0,1.0,2.0,2.0])', "0312", 21),
    ],
)
def test_permutations_that_an_operator_cannot_take(body, back, opset):
    assert solved(body, back, opset).ops["Transpose"] == 2


def test_layer_normalization_takes_a_permutation_of_its_leading_axes():
    text = model("float[2,4,3] x", "t = T102(x)  r = LayerNormalization(t, scales)  y = T102(r)", constants=CONSTANTS)
    assert check(text).ops == {"LayerNormalization": 1}


@pytest.mark.parametrize(
    "body",
    [
        "n = Shape(t)  m = ReduceMax(t, [1])  r = Expand(m, n)",
        "n = Shape<start=1, end=3>(t)  r = Resize<axes=[2,1]>(t, , , n)",
        "n = Shape(t)  c = ConstantOfShape(n)  r = Concat<axis=1>(t, c)",
        "r = Tile(t, repeats)",
        "p = Concat<axis=0>(repeats, repeats)  r = Pad(t, p)",
    ],
)
def test_sizes_known_at_run_time_are_gathered(body):
    outcome = solved(body, inputs=", int64[4] repeats")
    assert outcome.ops["Gather"], outcome
    assert not outcome.ops["Transpose"], outcome


@pytest.mark.parametrize(("sizes", "left"), [("3", {"Reshape": 1}), ("5,3", {"Transpose": 1, "Unsqueeze": 1})])
def test_an_input_of_lower_rank_gets_new_axes(sizes, left):
    assert solved("r = Add(t, b)", inputs=f", float[{sizes}] b").ops == {"Add": 1, **left}


def test_a_resize_keeps_its_layout_for_an_npu():
    original = model("float[1,3,4,5] x", "r = Resize(x, , [1.0,1.0,2.0,2.0])  y = T0231(r)")
    assert check(original).fired["choose_layouts"] == 1
    assert not check(original, target="qnn-htp").fired["choose_layouts"]
