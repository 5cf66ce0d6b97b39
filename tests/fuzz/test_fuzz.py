"""Random graphs keep every promise. For a long run: `pytest tests/fuzz/test_fuzz.py --graphs 50000 -n auto`."""

import pytest

from tests.fuzz.campaign import Tally, faults
from tests.fuzz.worker import Worker

GRAPHS, BATCH = 250, 500


def pytest_generate_tests(metafunc):
    first = metafunc.config.getoption("--first-seed")
    stop = first + (metafunc.config.getoption("--graphs") or GRAPHS)
    batches = [range(start, min(start + BATCH, stop)) for start in range(first, stop, BATCH)]
    metafunc.parametrize("seeds", batches, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")


@pytest.fixture(scope="module")
def worker():
    worker = Worker()
    yield worker
    worker.close()


def test_random_graphs(seeds, worker, record_property):
    tally = Tally()
    found = list(faults(seeds, worker, tally))
    record_property("fuzzed", (tally.graphs, dict(tally.fired)))
    assert not found, "\n\n".join(found)
