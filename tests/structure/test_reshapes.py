import numpy as np
import pytest

from tests.structure.cases import assert_leaves
from tests.support import check

SIZES = "b = Shape<end=1>(x); s = Shape<start=1, end=2>(x)"


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Reshape", "a = Unsqueeze(x, [0]); y = Reshape(a, [-1,2])"),
        ("Unsqueeze", "a = Unsqueeze(x, [0]); y = Unsqueeze(a, [-1])"),
        ("Exp", "a = Unsqueeze(x, [1]); b = Squeeze(a, [-3]); y = Exp(b)"),
        ("Flatten", "a = Unsqueeze(x, [0]); y = Flatten<axis=2>(a)"),
        ("Reshape", f"{SIZES}; t = Concat<axis=0>(b, s, [2], [-1]); y = Reshape(x, t)"),
        ("Reshape", f"{SIZES}; n = Mul(b, s); t = Concat<axis=0>(n, [8]); y = Reshape(x, t)"),
        # Neither size is in its place, and only one could be -1.
        ("Shape Shape Concat Reshape", f"{SIZES}; t = Concat<axis=0>([8], b, s); y = Reshape<allowzero=1>(x, t)"),
        # The 0 copies a size that the first input lacks.
        ("Unsqueeze Reshape", "a = Unsqueeze(x, [0]); y = Reshape(a, [0,0,0,2,4])"),
        ("ReduceMax", "a = ReduceMax(x, [2]); y = Squeeze(a, [2])"),
        ("ReduceSum", "a = ReduceSum<keepdims=0>(x, [-1]); y = Unsqueeze(a, [2])"),
        ("ArgMax", "a = ArgMax<axis=2>(x); y = Squeeze(a, [-1])"),
        ("ReduceSum Unsqueeze", "a = ReduceSum<keepdims=0>(x, [-1]); y = Unsqueeze(a, [1])"),
    ],
)
def test_chains(left, body):
    assert_leaves(left, "float[B,S,8] x", body)


@pytest.mark.parametrize(("left", "axis"), [("Concat Reshape", 1), ("Concat Reshape Reshape", 2)])
def test_concat_of_reshapes(left, axis):
    body = f"a = Reshape(p, [0,2,3]); b = Reshape(q, [0,2,3]); y = Concat<axis={axis}>(a, b)"
    assert_leaves(left, "float[N,6] p, float[N,6] q", body)


@pytest.mark.parametrize(
    ("left", "middle"),
    [
        ("Exp", "b = Exp(a)"),
        ("Exp Add", "e = Exp(a); b = Add(e, a)"),
        ("Mul", "b = Mul(a, [[[1.0,2.0]]])"),
        ("Softmax", "b = Softmax<axis=2>(a)"),
        ("LayerNormalization", "b = LayerNormalization(a, [1.0,2.0])"),
        ("ReduceMax Sub", "m = ReduceMax(a, [2]); b = Sub(a, m)"),
        ("Pad", "b = Pad(a, [0,0,1,0,0,-1])"),
        ("Split Concat", "p, q = Split<axis=2>(a, [1,1]); b = Concat<axis=2>(q, p)"),
        ("Reshape Softmax Reshape", "b = Softmax<axis=1>(a)"),
        ("Reshape Mul Reshape", "b = Mul(a, [[1.0],[2.0],[3.0]])"),
        ("Reshape Pad Reshape", "b = Pad(a, [0,1,0,0,0,0])"),
        ("Reshape ReduceMax Sub Reshape", "m = ReduceMax(a, [1]); b = Sub(a, m)"),
    ],
)
def test_reshapes_cancel(left, middle):
    assert_leaves(left, "float[6,2] x", f"a = Reshape(x, [2,3,2]); {middle}; y = Reshape(b, [-1,2])")


def test_empty_rows_may_change_in_number():
    body = "r = Reshape<allowzero=1>(x, [6,0]); q = ReduceSum(r, [1]); y = Reshape(q, [2,3])"
    assert_leaves("Reshape ReduceSum Reshape", "float[4,0] x", body)


def test_elementwise_operators_take_any_shape():
    assert_leaves("Exp", "float[N,6] x", "a = Reshape(x, [0,3,2]); b = Exp(a); y = Reshape(b, [0,6])")


def test_inner_results_keep_their_shape():
    body = "a = Reshape(x, [0,3,2]); b = Exp(a); c = Sin(b); y = Reshape(c, [0,6])"
    assert_leaves("Exp Sin Reshape", "float[N,6] x", body, "y, b")


def test_a_size_beside_minus_one_may_be_zero_under_allowzero():
    body = "s = Shape<end=1>(x); t = Concat<axis=0>(s, [-1]); y = Reshape<allowzero=1>(x, t)"
    assert_leaves("Flatten", "float[b,t,4] x", body, feeds={"x": np.zeros((0, 3, 4), np.float32)})


@pytest.mark.parametrize("name", ["ReduceMean", "ReduceProd", "ReduceSum"])
@pytest.mark.parametrize(("source", "fired"), [("Abs(i)", 0), ("Shape(x)", 1)])
def test_a_reduction_of_one_integer_that_no_double_holds(name, source, fired):
    text = f"g (int64[N] x, int64[1] i) => (int64[1] y) {{ a = {source} y = {name}(a) }}"
    assert check(text, feeds={"i": np.array([2**53 + 1])}).fired["reduction_of_one"] == fired
