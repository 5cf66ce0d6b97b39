"""A second test for a model that amplifies rounding, behind whose noise a real fault could hide.

At tensors that both models name alike, the second goes on from the first one's value, so that no error builds up.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection

from onnx_hone.running import copies
from onnx_hone.running.runner import RunError, Runner, Tensors
from onnx_hone.running.subject import Subject
from onnx_hone.verification.comparison import Comparison, Outcome
from onnx_hone.verification.dataflow import Dataflow
from onnx_hone.verification.inner import element_counts, inner_values, shared_names, shown
from onnx_hone.verification.tolerance import Tolerance

_MOST_ELEMENTS = 1 << 24


class Steps:
    def __init__(self, subject: Subject, runner: Runner, trial: Tensors) -> None:
        self._subject, self._runner, self._trial = subject, runner, trial
        self._last: tuple[list[str], Comparison] | None = None

    def judge(self, other: Subject, tolerance: Tolerance) -> Outcome | None:
        """None if the models share no inner tensors, or do not run when they are cut at them."""
        with contextlib.suppress(RunError):
            if names := self._spread(set(shared_names(self._subject, other))):
                outcome = self._judge_at(names, other, tolerance)
                # One name may stand for different things in the two. A real fault still shows in the next tensor.
                suspects = {output.name for output in outcome.rejected}
                if not suspects.isdisjoint(names):
                    outcome = self._judge_at([name for name in names if name not in suspects], other, tolerance)
                return outcome
        return None

    @functools.cached_property
    def _elements(self) -> dict[str, int]:
        model = self._subject.model
        computed = Dataflow(model).computed
        names = [v.name or "" for v in inner_values(model) if v in computed and not v.is_graph_output()]
        return element_counts(self._subject, names, self._runner, [self._trial])

    def _spread(self, shared: Collection[str]) -> list[str]:
        """As many as fit in memory, evenly spread so that no step is long."""
        if not shared:
            return []
        counts = {name: count for name, count in self._elements.items() if name in shared}
        share, credit, names = _MOST_ELEMENTS / max(sum(counts.values()), 1), 0.0, []
        for name, count in counts.items():
            credit += share * count
            if credit >= count:
                credit -= count
                names.append(name)
        return names

    def _judge_at(self, names: list[str], other: Subject, tolerance: Tolerance) -> Outcome:
        cut = functools.partial(copies.cut_at, names=names)
        if self._last is None or self._last[0] != names:
            outputs = [value.name or "" for value in self._subject.model.graph.outputs]
            (expected,) = shown(self._subject, [*names, *outputs], self._runner, [self._trial])
            trial = self._trial | {copies.given_name(name): expected[name] for name in names}
            self._last = names, Comparison(self._subject.altered(cut), self._runner, [trial], [expected])
        theirs = other.altered(cut)
        try:
            return self._last[1].judge(theirs, tolerance)
        finally:
            theirs.discard(self._runner)
