"""Compare the inner tensors that two models both name."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import inputs
from onnx_hone.running import copies
from onnx_hone.running.compare import Difference, differences
from onnx_hone.running.runner import Runner, Tensors
from onnx_hone.running.subject import Subject

_ELEMENTS_AT_ONCE = 1 << 26


@dataclass
class InnerTensor:
    node: Node
    difference: Difference
    # The share of noise in this tensor, less the largest share among the tensors that it is computed from.
    added_noise: float


class Pair:
    def __init__(self, first: Subject, second: Subject, runner: Runner, trials: Sequence[Tensors]) -> None:
        self._first, self._second, self._runner, self._trials = first, second, runner, trials
        self._elements = element_counts(first, shared_names(first, second), runner, trials)

    def tensors(self) -> Iterator[InnerTensor]:
        """How far they are apart when each model runs by itself. They come in batches, so stop as soon as you can."""
        batches = self._batches()
        batch = next(batches, [])
        measured: dict[str, Difference] = {}
        noise: dict[Value, float] = {}
        for node in self._first.model.graph:
            inherited = max((noise.get(value, 0.0) for value in inputs(node)), default=0.0)
            for value in node.outputs:
                if batch and value.name == batch[0]:
                    runs = (shown(one, batch, self._runner, self._trials) for one in (self._first, self._second))
                    measured, batch = {found.name: found for found in differences(*runs)}, next(batches, [])
                difference = measured.get(value.name or "")
                noise[value] = inherited if difference is None else 10 ** (-max(difference.decibels, 0) / 10)
                if difference is not None:
                    yield InnerTensor(node, difference, noise[value] - inherited)

    def _batches(self) -> Iterator[list[str]]:
        totals = dict(zip(self._elements, itertools.accumulate(self._elements.values()), strict=True))
        return (list(names) for _, names in itertools.groupby(totals, lambda name: totals[name] // _ELEMENTS_AT_ONCE))


def shared_names(first: Subject, second: Subject) -> list[str]:
    """Of the main graphs' tensors, in the order in which the first model computes them."""
    theirs = {value.name: value.type for value in inner_values(second.model)}
    changed = {bridge.name for bridge in second.bridges}
    ours = inner_values(first.model)
    return [v.name for v in ours if v.name and v.name not in changed and theirs.get(v.name) == v.type]


def inner_values(model: ir.Model) -> Iterator[Value]:
    values = (value for node in model.graph for value in node.outputs)
    tensors = (value for value in values if value.name and type(value.type) is ir.TensorType and value.dtype)
    return (value for value in tensors if not is_constant(value) and not copies.has_extension_dtype(value))


def element_counts(subject: Subject, names: list[str], runner: Runner, trials: Sequence[Tensors]) -> dict[str, int]:
    """Of these tensors, over all trials."""
    sizes = _run(subject.altered(functools.partial(copies.show_sizes, names=names)), runner, trials) if names else []
    return {name: sum(int(found[name]) for found in sizes) for name in names}


def showing(subject: Subject, names: Iterable[str]) -> Subject:
    return subject.altered(functools.partial(copies.show_only, names=names))


def shown(subject: Subject, names: Iterable[str], runner: Runner, trials: Sequence[Tensors]) -> list[Tensors]:
    return _run(showing(subject, names), runner, trials)


def _run(copy: Subject, runner: Runner, trials: Sequence[Tensors]) -> list[Tensors]:
    try:
        return copy.run_all(runner, trials)
    finally:
        copy.discard(runner)
