import itertools

import pytest

from tests.structure.cases import assert_leaves, model
from tests.support import check

X = "float[N,8] x"
N = "n = Shape<end=1>(x)"


@pytest.mark.parametrize(
    ("left", "body"),
    [
        ("Slice", "a = Slice(x, [1], [END], [0]); y = Slice(a, [1], [3], [-1])"),
        ("Slice", "a = Slice(x, [6], [0], [1], [-1]); y = Slice(a, [1], [-1], [-1], [2])"),
        ("Slice", "a = Slice(x, [1], [END], [0]); y = Slice(a, [0], [-2], [0])"),
        ("Slice Slice", "a = Slice(x, [-3], [END], [0]); y = Slice(a, [1], [END], [0])"),
        ("Slice Slice", "a = Slice(x, [0], [5], [0]); y = Slice(a, [0], [-1], [0])"),
        ("Slice", f"{N}; y = Slice(x, [1], n, [0])"),
        ("Slice", f"{N}; e = Sub(n, [1]); y = Slice(x, e, n, [0])"),
        # At size 2 the bound is -1, which counts from the end.
        ("Shape Sub Slice", f"{N}; e = Sub(n, [3]); y = Slice(x, [0], e, [0])"),
        ("Exp", "a = Pad(x, [1,2,0,1]); b = Slice(a, [1,2], [END,-1]); y = Exp(b)"),
        ("Pad Slice", "a = Pad(x, [0,2,0,1]); y = Slice(a, [1], [-2], [1])"),
        ("Pad Slice", "a = Pad(x, [0,2,0,-1]); y = Slice(a, [1], [END], [1])"),
        ("Pad", "a = Pad(x, [1,2,0,1], #1.5); y = Pad(a, [1,3], #1.5, [-1])"),
        ("Pad Pad", "a = Pad(x, [1,2,0,1], #1.5); y = Pad(a, [1,0,0,1])"),
        ("Pad Pad", "a = Pad(x, [0,-1,0,0]); y = Pad(a, [0,1,0,0])"),
        ("Pad Pad", 'a = Pad<mode="reflect">(x, [0,1,0,0]); y = Pad<mode="reflect">(a, [0,1,0,0])'),
    ],
)
def test_slices_and_pads(left, body):
    assert_leaves(left, X, body)


@pytest.mark.parametrize("size", ["N", "8"])
def test_every_pair_of_windows(size):
    cuts = [f"[{a}], [{b}], [0], [{c}]" for a, b, c in [
        (0, "END", 2), (1, "END", 1), (2, 5, 1), (1, -2, 1), (-3, "END", 1), (3, 1, 1), (-2, "-END", -1), (5, 0, -2),
    ]]  # fmt: skip
    pairs = list(enumerate(itertools.product(cuts, repeat=2)))
    body = "; ".join(f"a{i} = Slice(x, {first}); y{i} = Slice(a{i}, {second})" for i, (first, second) in pairs)
    assert check(model(f"float[{size}] x", body, ", ".join(f"y{i}" for i, _ in pairs))).fired["slice_chain"]


def test_bounds_as_attributes():
    body = "a = Slice<starts=[1], ends=[7], axes=[1]>(x); y = Slice<starts=[1], ends=[3], axes=[1]>(a)"
    assert_leaves("Slice", X, body, opset=9)


def test_pads_with_zeros_of_two_signs_stay():
    body = "a = Pad(x, [1,0], #-0.0); b = Pad(a, [0,1]); y = Reciprocal(b)"
    assert_leaves("Pad Pad Reciprocal", "float[2] x", body)
