"""The models of the rules' own tests, which lie on both sides of every pattern's conditions.

A test is called up to the moment at which it starts the optimizer, so a new test is a new example by itself.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
from pathlib import Path
from unittest import mock

from onnx_hone import pipeline
from onnx_hone.io.save import to_proto

FAMILIES = ("algebra", "forms", "layout", "masks", "qdq", "structure", "targets")
# A model with more than the usual nodes takes longer, and is chosen less often in proportion.
USUAL_NODES, MOST_NODES, MOST_BYTES = 7, 80, 30_000
_TESTS = Path(__file__).parents[1]


class _Started(BaseException):
    """Carries the model and the target out of a test, past its `except Exception`."""


def example(dice):
    """A model, and the target that its test names."""
    while True:
        calls = dice.choices(*_tests())[0]
        found = _model_of(dice.choice(calls))
        if found and dice.random() * len(found[0].graph.node) < USUAL_NODES:
            return found


@functools.cache
def _tests():
    """The calls of each test, and its odds, which grow more slowly than their number."""
    paths = [_TESTS / "test_traps.py", *(path for name in FAMILIES for path in sorted(_TESTS.glob(f"{name}/test_*")))]
    names = [".".join(path.relative_to(_TESTS.parent).with_suffix("").parts) for path in paths]
    members = [member for name in names for member in vars(importlib.import_module(name)).items()]
    tests = [calls for name, test in members if name.startswith("test_") and callable(test) and (calls := _calls(test))]
    return tests, [len(calls) ** 0.7 for calls in tests]


def _calls(test):
    marks = [*getattr(test, "pytestmark", ())]
    wanted = set(inspect.signature(test).parameters)
    if "pytestmark" in test.__globals__ or any(mark.name != "parametrize" for mark in marks):
        return []
    if wanted == {"seed"}:
        return [functools.partial(test, seed=seed) for seed in range(300)]
    rows = [dict(itertools.chain(*parts)) for parts in itertools.product(*(_rows(*mark.args) for mark in marks))]
    return [functools.partial(test, **row) for row in rows if set(row) == wanted]


def _rows(names, rows):
    names = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    rows = [row.values if hasattr(row, "marks") else row if len(names) > 1 else [row] for row in rows]
    return [list(zip(names, row, strict=True)) for row in rows]


@functools.cache
def _model_of(call):
    def stop(model, options, _):
        raise _Started(to_proto(model), options.target)

    try:
        with mock.patch.object(pipeline, "run", stop), contextlib.suppress(Exception):
            call()
    except _Started as started:
        model, target = started.args
        return (model, target) if len(model.graph.node) <= MOST_NODES and model.ByteSize() <= MOST_BYTES else None
    return None
