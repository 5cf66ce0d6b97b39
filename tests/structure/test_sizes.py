import numpy as np
import pytest

from tests.structure.cases import assert_leaves

X = "float[B,S,4] x"
PICKED = "e = Exp(x); s = Shape(e); g = Gather(s, #1); y = Unsqueeze(g, [0])"


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Shape", PICKED),
        ("Shape", "e = Exp(x); y = Shape(e)"),
        ("Shape", "b = Shape<end=1>(x); s = Shape<start=1, end=2>(x); y = Concat<axis=0>(b, s)"),
        ("Shape Gather", "t = Transpose(x); s = Shape(t); y = Gather(s, #-1)"),
        ("Shape Shape Concat", "t = Transpose(x); y = Shape(t)"),
        ("Shape Concat", "b = Shape<end=1>(x); t = Concat<axis=0>(b, [-1]); c = Equal(t, #-1); y = Where(c, #1, t)"),
        ("Shape Concat", "b = Shape<end=1>(x); t = Concat<axis=0>([0], b, [1], [2]); m = Reshape(t, [2,2]); "
                         "u = Transpose(m); y = Reshape(u, [-1])"),
        ("Shape Add Concat", "b = Shape<end=1>(x); p = Add(b, b); q = Mul(b, [2]); y = Concat<axis=0>(p, q)"),
        ("Shape", "b = Shape<end=1>(x); p = Mul(b, [6]); y = Div(p, [6])"),
        ("Shape Div Mul", "b = Shape<end=1>(x); p = Div(b, [6]); y = Mul(p, [6])"),
        ("NonZero Shape", "n = NonZero(x); t = Transpose(n); y = Shape<end=1>(t)"),
        ("NonZero Shape", "n = NonZero(x); y = Shape(n)"),
    ],
)  # fmt: skip
def test_sizes(left, body):
    assert_leaves(left, X, body)


def test_shape_without_bounds():
    assert_leaves("Shape Gather", X, PICKED, opset=13)


def test_sizes_of_two_inputs_stay_apart():
    body = "a = Shape(p); b = Shape(q); y = Concat<axis=0>(a, b)"
    assert_leaves("Shape Shape Concat", "float[?] p, float[?] q", body)


def test_integers_of_two_types_stay_apart():
    assert_leaves("Shape Cast", X, "s = Shape(x); y = Cast<to=6>(s)", "s, y")


@pytest.mark.parametrize(("left", "outputs"), [("", "y"), ("Gather", "y, total")])
def test_attention_length(left, outputs):
    body = (
        "s = Shape(q); n = Gather(s, #1); total = Cast<to=6>(n); y, keys, values = "
        "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(q, q, q, , , last, total)"
    )
    feeds = {"q": np.ones((1, 2, 16), np.float32), "last": np.array([1], np.int32)}
    assert_leaves(
        f"Shape {left} Cast GroupQueryAttention", "float[1,S,16] q, int32[1] last", body, outputs, feeds=feeds
    )


@pytest.mark.parametrize(
    ("left", "equation", "a", "b"),
    [
        ("", "bhi, io -> ohb", "2,3,4", "4,5"),
        ("", "...i,...i->...", "4,3", "1,3"),
        ("Einsum Shape", "...i,...i->...", "1,3", "N,3"),
        ("Einsum Shape", "...i,...i->...", "M,3", "N,3"),
        ("Einsum Shape", "bi,bi->b", "1,3", "4,3"),
        ("Einsum Shape", "...i,...i", "1,3", "4,3"),
    ],
)
def test_einsum_broadcasts(left, equation, a, b):
    assert_leaves(left, f"float[{a}] a, float[{b}] b", f'e = Einsum<equation="{equation}">(a, b); y = Shape(e)')
