"""Random operators on 5 to 7 axes, some of size 1, give equal results on fewer."""

import numpy as np
import pytest

from tests.support import check
from tests.targets.models import model, quantized


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--graphs") or 3
    metafunc.parametrize("seed", range(first, first + count))


def numbers(values):
    return ",".join(map(str, values))


OPERATORS = {
    "transpose": "y = Transpose<perm=[{perm}]>(x)",
    "broadcast": "y = Sub(z, x)",
    "where": "b = Less(z, zero) y = Where(b, x, half)",
    "expand": "y = Expand(z, sizes)",
    "reduce": "y = ReduceMean<keepdims={flag}>(x, axes)",
    "softmax": "y = LogSoftmax<axis={axis}>(x)",
    "argmax": "y = ArgMax<axis={axis}, keepdims={flag}>(x)",
    "concat": "s = Sin(x) y = Concat<axis={axis}>(x, s)",
    "gather": "y = Gather<axis={axis}>(x, rows)",
    "slice": "y = Slice(x, starts, ends, axes, steps)",
    "pad": 'y = Pad<mode="edge">(x, pads, , axes)',
    "gather_nd": "y = GatherND(x, rows)",
    "gather_elements": "y = GatherElements<axis={axis}>(x, picks)",
    "trilu": "y = Trilu<upper={flag}>(x, k)",
}


@pytest.mark.parametrize("name", OPERATORS)
def test_results_stay(name, seed):
    rng = np.random.default_rng([seed, len(name)])
    count = rng.integers(5, 8)
    sizes = rng.integers(1, 4, count)
    smaller = np.where(rng.random(count) < 0.4, 1, sizes)[rng.integers(2) :]
    axes = rng.permutation(count)[:2] - count * rng.integers(2, size=2)
    body = OPERATORS[name].format(perm=numbers(rng.permutation(count)), flag=rng.integers(2), axis=axes[0])
    constants = f"""
        int64[{count}] sizes = {{{numbers(sizes)}}}, int64[2] axes = {{{numbers(axes)}}},
        int64[2,2] rows = {{0,-1,-1,0}},
        int64[2] starts = {{0, -1}}, int64[2] ends = {{2, -9}}, int64[2] steps = {{1, -1}}, int64[4] pads = {{1,0,2,1}},
        int64 k = {{{rng.integers(-4, 5)}}}, int64[{numbers([1] * count)}] picks = {{-1}}"""
    original = model(body, f"float[{numbers(sizes)}] x, float[{numbers(smaller)}] z", constants)
    outcome = check(quantized(original) if seed % 2 else original, target="qnn-htp")
    assert outcome.journal.exactness != "lossy"
