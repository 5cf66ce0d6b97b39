"""No rule changes a result or breaks a unit, over every type, granularity and domain."""

import numpy as np

from onnx_hone.rewrite.rule import EXACT
from tests.qdq.graphs import RandomGraph, in_float
from tests.support import check, rewrite, run, trials


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-seed")
    metafunc.parametrize("seed", range(first, first + (metafunc.config.getoption("--graphs") or 120)))


def test_random_graph(seed):
    model = RandomGraph(seed).model()
    options = {"level": 1 + seed % 2, "skip": []}
    # A rule that rounds may flip a later Q by one step, so only the exact ones can be held to equal bits.
    while (outcome := rewrite(model, **options)).journal.exactness != EXACT:
        assert len(in_float(outcome.model)) <= len(in_float(model)), outcome
        options["skip"] += [done.author.name for done in outcome.journal.rewrites if done.author.exactness != EXACT]
    check(model, **options)
    feeds = next(trials(model))
    for expected, actual in zip(run(model, feeds), run(outcome.model, feeds), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert len(in_float(outcome.model)) <= len(in_float(model)), outcome
