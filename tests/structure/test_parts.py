import pytest

from tests.structure.cases import assert_leaves

CUTS = "a = Slice(x, [0], [2], [1]); b = Slice(x, [2], [5], [-1]); c = Slice(x, [5], [END], [1])"
JOINED = "j = Concat<axis=1>(a, b, c)"
THREE = "float[N,2] a, float[N,3] b, float[N,1] c"


@pytest.mark.parametrize(
    ("left", "body", "outputs"),
    [
        ("Exp", f"{CUTS}; j = Concat<axis=1>(a, b, c); y = Exp(j)", "y"),
        ("Slice", f"{CUTS}; y = Concat<axis=-1>(b, c)", "y"),
        ("Slice Slice Concat", f"{CUTS}; y = Concat<axis=1>(c, b)", "y"),
        ("Exp", "a, b = Split<axis=1>(x, [3,5]); j = Concat<axis=1>(a, b); y = Exp(j)", "y"),
        ("Split Concat", "a, b = Split<axis=1>(x, [4,4]); y = Concat<axis=0>(a, b)", "y"),
        ("Exp", "a = Slice(x, [0], [2]); b = Slice(x, [2], [END]); j = Concat<axis=0>(a, b); y = Exp(j)", "y"),
        ("Split", CUTS, "a, b, c"),
        ("Slice Slice", CUTS, "a, c"),
        ("Slice Slice", "a = Slice(x, [0], [5], [1]); b = Slice(x, [4], [8], [1])", "a, b"),
        ("Slice Slice", "a = Slice(x, [0], [2]); b = Slice(x, [2], [END])", "a, b"),
        ("Split", "a, r = Split<axis=1>(x, [2,6]); b, c = Split<axis=-1, num_outputs=2>(r)", "a, b, c"),
        ("Split Split", "a, r = Split<axis=1>(x, [2,6]); b, c = Split<axis=1, num_outputs=2>(r)", "a, b, c, r"),
    ],
)
def test_parts_of_one_tensor(left, body, outputs):
    assert_leaves(left, "float[N,8] x", body, outputs)


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Concat", "i = Concat<axis=-1>(a, b); k = Concat<axis=1>(c, i); y = Concat<axis=1>(k, a)"),
        ("Concat Concat", "i = Concat<axis=0>(a, a); y = Concat<axis=1>(i, i)"),
        ("Exp", f"{JOINED}; s = Slice(j, [2], [5], [1]); y = Exp(s)"),
        ("Concat", f"{JOINED}; y = Slice(j, [-4], [END], [1])"),
        ("Slice", f"{JOINED}; y = Slice(j, [3], [5], [1])"),
        ("Concat Slice", f"{JOINED}; y = Slice(j, [1], [3], [1])"),
        ("Concat Slice", f"{JOINED}; y = Slice(j, [2], [5], [1], [2])"),
        ("Concat Slice", f"{JOINED}; y = Slice(j, [0], [2], [0])"),
        ("Gather", f"{JOINED}; y = Gather<axis=1>(j, #-3)"),
        ("Squeeze", f"{JOINED}; y = Gather<axis=1>(j, #5)"),
        ("Concat Gather", "j = Concat<axis=0>(a, a); y = Gather(j, #1)"),
        ("Exp", f"{JOINED}; p, q, r = Split<axis=1>(j, [2,3,1]); y = Exp(q)"),
        ("Concat Split", f"{JOINED}; p, y, r = Split<axis=1>(j, [3,2,1])"),
    ],
)
def test_looking_into_a_concat(left, body):
    assert_leaves(left, THREE, body)


def test_a_concat_with_other_readers_is_not_taken_in():
    assert_leaves("Concat Concat", THREE, f"{JOINED}; y = Concat<axis=1>(j, a)", "y, j")


def test_split_sizes_as_an_attribute():
    assert_leaves("Split", "float[N,8] x", CUTS, "a, b, c", opset=11)
