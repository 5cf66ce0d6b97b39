"""Compare the inner tensors that two models both name."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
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
        theirs = {value.name: value.type for value in _inner_values(second)}
        changed = {bridge.name for bridge in second.bridges}
        shared = [
            v.name for v in _inner_values(first) if v.name and v.name not in changed and theirs.get(v.name) == v.type
        ]
        counts = self._run(first, functools.partial(copies.show_sizes, names=shared), trials) if shared else []
        # In the order in which the first model computes them.
        self._elements = {name: sum(int(found[name]) for found in counts) for name in shared}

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
                    found = differences(self._shown(self._first, batch), self._shown(self._second, batch))
                    measured, batch = {difference.name: difference for difference in found}, next(batches, [])
                difference = measured.get(value.name or "")
                noise[value] = inherited if difference is None else 10 ** (-max(difference.decibels, 0) / 10)
                if difference is not None:
                    yield InnerTensor(node, difference, noise[value] - inherited)

    def steps(self, outputs: Sequence[Tensors]) -> list[Difference]:
        """How far they and the outputs are apart when the second model goes on from the first one's values each time.

        No error builds up this way, so it tells a wrong step from a model that amplifies rounding. If the tensors do
        not all fit in memory the largest are left out, which makes some steps longer.
        """
        by_size = sorted(self._elements, key=self._elements.__getitem__)
        totals = itertools.accumulate(self._elements[name] for name in by_size)
        names = [name for name, total in zip(by_size, totals, strict=True) if total <= _ELEMENTS_AT_ONCE]
        given = self._shown(self._first, names) if names else [{} for _ in outputs]
        trials = [
            trial | {copies.given_name(name): array for name, array in inner.items()}
            for trial, inner in zip(self._trials, given, strict=True)
        ]
        results = self._run(self._second, functools.partial(copies.cut_at, names=names), trials)
        return differences([inner | final for inner, final in zip(given, outputs, strict=True)], results)

    def _batches(self) -> Iterator[list[str]]:
        totals = dict(zip(self._elements, itertools.accumulate(self._elements.values()), strict=True))
        return (list(names) for _, names in itertools.groupby(totals, lambda name: totals[name] // _ELEMENTS_AT_ONCE))

    def _shown(self, subject: Subject, names: list[str]) -> list[Tensors]:
        return self._run(subject, functools.partial(copies.show_only, names=names), self._trials)

    def _run(self, subject: Subject, alter: functools.partial[None], trials: Sequence[Tensors]) -> list[Tensors]:
        copy = subject.altered(alter)
        try:
            return copy.run_all(self._runner, trials)
        finally:
            copy.discard(self._runner)


def _inner_values(subject: Subject) -> Iterator[Value]:
    values = (value for node in subject.model.graph for value in node.outputs)
    return (v for v in values if type(v.type) is ir.TensorType and v.dtype and not is_constant(v))
