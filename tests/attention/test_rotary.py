import pytest

from tests.support import check

SPLIT = "first, second = Split<axis = 3, num_outputs = 2>(x)"
SLICES = "first = Slice(x, zero, four, last)   second = Slice(x, four, end, last)"


def rotary(x="B, 3, S, 8", angles="B, 1, S, 4", halves=SPLIT, doubling="a, a", swap="negated, first"):
    return f"""g (float[{x}] x, float[{angles}] a, float[{angles}] b) => (float[{x}] y)
    <int64[1] zero = {{0}}, int64[1] four = {{4}}, int64[1] end = {{99}}, int64[1] last = {{-1}}> {{
        both = Concat<axis = -1>({doubling})   cos = Cos(both)   sin = Sin(both)
        {halves}   negated = Neg(second)   swapped = Concat<axis = -1>({swap})
        straight = Mul(x, cos)   turned = Mul(sin, swapped)   y = Add(turned, straight)
    }}"""


@pytest.mark.parametrize("options", [{"target": "ort-gpu"}, {"opset": 23}])
@pytest.mark.parametrize(
    "text",
    [rotary(), rotary(halves=SLICES), rotary(angles="S, 4"), rotary("B, S, 3, 8", "1, S, 1, 4")],
    ids=["angles for each entry", "slices", "shared angles", "heads last"],
)
def test_a_rotation_of_halves_is_fused(text, options):
    outcome = check(text, **options)
    assert outcome.ops["RotaryEmbedding"] == 1 and not outcome.ops["Neg"]


@pytest.mark.parametrize(
    "text",
    [rotary(doubling="a, b"), rotary(swap="first, negated"), rotary(angles="B, 3, S, 4")],
    ids=["unequal halves", "not swapped", "angles for each head"],
)
def test_other_arithmetic_is_not(text):
    assert not check(text, target="ort-gpu").ops["RotaryEmbedding"]


def test_one_angle_for_everything_is_not():
    text = rotary(angles="").replace("float[]", "float").replace("Concat<axis = -1>(a, a)", "Neg(a)")
    assert not check(text, target="ort-gpu").ops["RotaryEmbedding"]
