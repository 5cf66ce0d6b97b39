"""Whatever the symbolic arithmetic claims must hold for real numbers."""

import itertools
import math
import operator
import random

import pytest

from onnx_hone.analysis.shapes.reshape import constant_target, resolve_target
from onnx_hone.graph import dims
from onnx_hone.graph.estimates import SizeEstimates

A, B = dims.named("a"), dims.named("b")
POINTS = list(itertools.product((0, 1, 2, 3, 7, 12), repeat=2))
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (lambda x, _: dims.floor_divide(x, 3), lambda x, _: x // 3),
]


def expression(rng, depth):
    """A dim, and its real value at each point."""
    if not depth:
        number = rng.randint(-2, 6)
        return rng.choice([(A, [a for a, _ in POINTS]), (B, [b for _, b in POINTS]), (number, [number] * len(POINTS))])
    (x, xs), (y, ys) = expression(rng, rng.randrange(depth)), expression(rng, rng.randrange(depth))
    symbolic, real = rng.choice(OPERATIONS)
    return symbolic(x, y), list(map(real, xs, ys))


def test_claims_hold_at_every_point():
    rng = random.Random(0)
    for _ in range(3000):
        (x, xs), (y, ys) = expression(rng, 3), expression(rng, 2)
        assert dims.lower(x) <= min(xs) and max(xs) <= dims.upper(x)
        assert x != y or xs == ys
        assert not dims.at_least(x, y) or all(map(operator.ge, xs, ys))
        assert dims.exact_quotient(x, y) is None or all(
            a % b == 0 if b else a == 0 for a, b in zip(xs, ys, strict=True)
        )


def test_what_exporters_compute_is_proved():
    assert dims.floor_divide(A * B * 768, A * 64) == B * 12
    assert dims.broadcast(A, dims.minimum(A, 512)) == A
    assert dims.upper(A) == math.inf


@pytest.mark.parametrize(
    ("source", "wanted", "target"),
    [
        ((A, B, 8), (A, B, 2, 4), [0, 0, 2, 4]),
        ((A, B, 8), (A * B, 8), [-1, 8]),
        ((A, B, 8), (A * 2, B, 4), None),  # [-1, 0, 4] cannot be resolved when b is 0.
    ],
)
def test_constant_targets(source, wanted, target):
    assert constant_target(source, wanted) == target


def test_a_target_entry_that_may_be_zero_may_copy():
    assert resolve_target((A * 64, 8), [A, 64, 8], allow_zero=False) == [A, 64, 8]
    assert resolve_target((A * B, 8), [A, B, 8], allow_zero=False)[1] != B  # At a = b = 0 it is 8.


def test_a_size_is_estimated_behind_any_number_of_residual_blocks():
    length = size = dims.named("length")
    for _ in range(2000):
        size = dims.opaque("broadcast", (size, dims.opaque("positions", (size, 3, 1, 1, 1, 0))))
    halved = dims.opaque("positions", (size, 3, 2, 1, 1, 0))
    assert SizeEstimates({dims.atoms_in(length)[0]: 9}).of(halved) == 5
    assert SizeEstimates(stand_in=64).of(halved) == 32
