import pytest

from tests.structure.cases import assert_leaves
from tests.support import check

ROWS = "n = Shape<end=1>(x); m = Squeeze(n); r = Range(#0, m, #1)"
COLUMN = f"{ROWS}; i = Reshape(r, [-1,1,1]); s = Shape(i); k = Expand([[[COLUMN]]], s); at = Concat<axis=-1>(i, k)"


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Exp", "a = Gather<axis=1>(x, [0,1,2,3]); y = Exp(a)"),
        ("Reshape", "y = Gather<axis=1>(x, [[0,1],[2,3]])"),
        ("Gather", "y = Gather<axis=1>(x, [[0,2],[1,3]])"),
        ("Exp", f"{ROWS}; a = Gather(x, r); y = Exp(a)"),
        ("Unsqueeze", f"{ROWS}; f = Flatten<axis=2>(x); u = Unsqueeze(r, [1]); o = Mul(u, #4); "
                      "i = Add(o, [0,1,2,3]); y = Gather(f, i)"),
        ("Slice", "y = Gather<axis=1>(x, [1,3])"),
        ("Slice", "y = Gather<axis=1>(x, [2,1,0])"),
        ("Slice", "y = Gather<axis=1>(x, [-2,-1])"),
        ("Slice", "y = Gather<axis=1>(x, [-1,-4])"),
        ("Gather", "y = Gather(x, [0,1])"),
        ("Gather", "y = Gather<axis=1>(x, [-1,0,1])"),
        ("Gather", "y = Gather<axis=1>(x, [1,1])"),
        ("Gather", "y = Gather<axis=1>(x, [0,1,3])"),
        ("Slice", "a = Gather<axis=1>(x, #-1); y = Unsqueeze(a, [1])"),
        ("Gather Unsqueeze", "a = Gather<axis=1>(x, #-1); y = Unsqueeze(a, [0])"),
        ("Shape Slice", "n = Shape(x); m = Gather(n, #0); r = Range(#1, m, #2); y = Gather<axis=1>(x, r)"),
        ("Shape Gather Sub Range Gather", "n = Shape(x); m = Gather(n, #0); e = Sub(m, #3); r = Range(#0, e, #1); "
                                          "y = Gather<axis=1>(x, r)"),
        ("Gather", "y = GatherND(x, [[1],[0],[1]])"),
        ("Slice Concat", COLUMN.replace("COLUMN", "0") + "; y = ScatterND(x, at, u)"),
        ("Slice Concat", COLUMN.replace("COLUMN", "-1") + "; y = ScatterND(x, at, u)"),
        ("Slice Slice Concat", COLUMN.replace("COLUMN", "2") + "; y = ScatterND(x, at, u)"),
    ],
)  # fmt: skip
def test_free_rows(left, body):
    assert_leaves(left, "float[N,4] x" + ", float[N,1] u" * ("Scatter" in body), body)


@pytest.mark.parametrize(
    ("left", "shape", "body"),
    [
        ("Reshape", "2,2", "y = GatherND(x, [[0,0],[0,1],[1,0],[1,1]])"),
        ("GatherND", "2,2", "y = GatherND(x, [[0,0],[1,0],[0,1],[1,1]])"),
        ("Unsqueeze", "1,3", "y = GatherND(x, [[[[0,0],[0,1],[0,2]]]])"),
        ("Gather", "1,3", "y = GatherND(x, [[[0,2],[0,0],[0,1]]])"),
        ("GatherND", "2,2", "y = GatherND(x, [[0,1],[1,0]])"),
        ("GatherND", "2,2", "y = GatherND<batch_dims=1>(x, [[0],[1]])"),
        ("GatherND", "2,2", "y = GatherND(x, [[[0,0],[0,1]],[[1,0],[1,-2]]])"),
        ("Gather", "2,3", "y = GatherElements<axis=1>(x, [[2,0,1],[2,0,1]])"),
        ("GatherElements", "2,3", "y = GatherElements<axis=1>(x, [[2,0],[0,2]])"),
        ("GatherElements", "3,3", "y = GatherElements<axis=1>(x, [[2,0],[2,0]])"),
        ("Exp", "2,3", "e = Exp(x); y = ScatterND(x, [[0],[1]], e)"),
        ("Exp ScatterND", "2,3", "e = Exp(x); y = ScatterND(x, [[1],[0]], e)"),
        ("Exp ScatterND", "2,3", 'e = Exp(x); y = ScatterND<reduction="mul">(x, [[0],[1]], e)'),
        ("Slice Concat", "3,1", "y = ScatterND(x, [[0],[1]], [[1.0],[2.0]])"),
    ],
)
def test_constant_indices(left, shape, body):
    assert_leaves(left, f"float[{shape}] x", body)


def test_a_range_that_may_be_stretched_is_no_ramp():
    body = f"{ROWS}; s = Shape<end=1>(z); i = Expand(r, s); t = Add(x, z); y = Gather(t, i)"
    assert_leaves("Shape Shape Squeeze Range Expand Add Gather", "float[N,4] x, float[M,4] z", body)


@pytest.mark.parametrize(
    ("left", "shape", "last", "opset"),
    [
        ("Reshape Split", "3,2,N", -1, 21),
        ("Reshape Split", "3,N,2", 2, 17),
        ("Gather Gather Gather", "3,N,2", 2, 21),
        ("Gather Gather Gather", "4,2,2", 2, 21),
    ],
)
def test_gathers_to_split(left, shape, last, opset):
    body = f"a = Gather(x, #0); b = Gather(x, #1); c = Gather(x, #{last})"
    assert_leaves(left, f"float[{shape}] x", body, "a, b, c", opset=opset)


def roll(axis):
    return f"a = Slice(x, [1], [END], [{axis}]); b = Slice(x, [0], [1], [{axis}]); y = Concat<axis={axis}>(a, b)"


@pytest.mark.parametrize(
    ("left", "shape", "body"),
    [
        ("Gather", "N,4,16", roll(1)),
        ("Split Concat", "N,4,2", roll(1)),
        ("Split Concat", "N,4,16", roll(2)),
        ("Split Concat", "4,4,16", roll(0)),
        ("Gather Reshape", "N,8,16", roll(1).replace("y =", "r =") + "; w = Reshape(r, [0,2,2,2,16]); "
                                     "t = Transpose<perm=[0,2,1,3,4]>(w); y = Reshape(t, [-1,4,16])"),
        ("Gather Reshape", "N,4,16", "a = Slice(x, [1], [END], [1], [2]); b = Slice(x, [0], [END], [1], [2]); "
                                     "y = Concat<axis=-1>(a, b)"),
    ],
)  # fmt: skip
def test_shuffles(left, shape, body):
    assert_leaves(left, f"float[{shape}] x", body)


def test_strings():
    text = """m () => (string[2] y) <string[3] k = {"a", "b", "c"}, int64[2] i = {1,0}> { y = Gather(k, i) }"""
    assert check(text).ops == {"Slice": 1}
