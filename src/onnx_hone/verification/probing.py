"""Where two models agree on the inputs tried but not in their nodes, try those nodes on values made for them.

Each divergence runs by itself first, which is cheap. If it gives other results, the whole models are run with those
values put in, since what follows may undo the difference.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import SMALL_BYTES, byte_size, constant, is_constant, is_float
from onnx_hone.graph.kinds import MOVEMENT, names
from onnx_hone.graph.nodes import inputs, label, op
from onnx_hone.running import copies
from onnx_hone.running.compare import differences, differences_in_run, has_blown_up, least_decibels, typical_sizes
from onnx_hone.running.roles import LOOKUPS
from onnx_hone.running.runner import Breakdown, RunError, Tensors
from onnx_hone.running.subject import Subject, match_seeds
from onnx_hone.verification.comparison import Comparison
from onnx_hone.verification.divergences import Alignment, Divergence
from onnx_hone.verification.inner import shown
from onnx_hone.verification.probes import Probe, Probes
from onnx_hone.verification.tolerance import POOR_DB, Tolerance
from onnx_hone.verification.trials import Trials
from onnx_hone.verification.verdict import FAILED, NOT_VERIFIED, Verdict, complaint

# If two ways through these agree on noise, they agree on everything.
_LINEAR = MOVEMENT | names("""
    Add AveragePool BatchNormalization Concat Constant ConstantOfShape Conv ConvTranspose Einsum Gemm GlobalAveragePool
    MatMul Mean Mul Neg Pad ReduceMean ReduceSum Shape Sub Sum
""")  # fmt: skip
# For a small model and for a large one.
_MOST_NODES = {True: 1000, False: 32}
_MOST_DIVERGENCES = {True: 64, False: 16}
_MOST_WHOLE_RUNS = {True: 256, False: 12}
_PROBES_TO_CONFIRM = {True: 64, False: 3}
_LOUDEST_IF_RISKY = 64
_LARGEST_EPSILON = 0.01


class Prober:
    def __init__(self, usual: Comparison, trial: Tensors, other: Subject, tolerance: Tolerance, chosen: Trials) -> None:
        """The probes are variations of this `trial`."""
        self._usual, self._other, self._tolerance, self._flow = usual, other, tolerance, chosen.flow
        self._subject, self._runner, self._trial = usual.subject, usual.runner, trial
        self._is_small, self._runs_left = chosen.is_small, _MOST_WHOLE_RUNS[chosen.is_small]
        # Loud values overflow float16, and where values decide a size they may take all memory.
        self._loudest = _LOUDEST_IF_RISKY if tolerance.narrowest_float <= 2 or self._flow.resized else math.inf

    def objection(self) -> Verdict | None:
        divergences, ranges = self._divergences(), Ranges()
        try:
            tensors = self._operands_of(divergences)
        except RunError:
            return None
        for divergence in divergences:
            usual = {name: tensors[name] for name in divergence.operands}
            probes = Probes(divergence, usual, self._flow.varying, ranges, self._loudest)
            with contextlib.suppress(RunError, HoneError):  # A part of a model need not run by itself.
                suspects = self._differing_alone(divergence, usual, probes) if self._runs_left > 0 else []
                if suspects and (found := self._confirm(divergence, usual, probes.control(), suspects)):
                    return found
        return None

    def _divergences(self) -> list[Divergence]:
        """One of each kind, the smallest first."""
        alignment, bridged = Alignment(self._subject.model, self._other.model), {b.name for b in self._other.bridges}
        kinds: dict[object, Divergence] = {}
        for one in alignment.divergences(_MOST_NODES[self._is_small]):
            may_vary = one.has_same_operators or any(ours[0] in self._flow.varying for ours, _ in one.operands.values())
            if may_vary and bridged.isdisjoint(one.operands) and not all(map(self._hides_nothing, one.nodes)):
                kinds.setdefault(one.kind, one)
        in_order = sorted(kinds.values(), key=lambda one: (not one.has_same_operators, len(one.nodes)))
        return in_order[: _MOST_DIVERGENCES[self._is_small]]

    def _hides_nothing(self, node: Node) -> bool:
        """A lookup reads only some rows, and an epsilon shows only beside small values."""
        if op(node) in LOOKUPS:
            return node.inputs[1] not in self._flow.computed
        return op(node) in _LINEAR and not (op(node) in ("Add", "Sub", "Sum") and any(map(_is_tiny, inputs(node))))

    def _operands_of(self, divergences: list[Divergence]) -> Tensors:
        values = {name: ours[0] for one in divergences for name, (ours, _) in one.operands.items()}
        inner = {name: value.name or "" for name, value in values.items() if not value.is_graph_input()}
        (found,) = shown(self._subject, inner.values(), self._runner, [self._trial]) if inner else [{}]
        return self._trial | {name: found[own] for name, own in inner.items()}

    def _differing_alone(self, divergence: Divergence, usual: Tensors, probes: Probes) -> list[Probe]:
        if not (candidates := list(probes)):
            return []
        trials = [usual | changed for changed in (probes.control(), *(probe.changed for probe in candidates))]
        pair = divergence.ours.by_itself(self._subject), divergence.theirs.by_itself(self._other)
        try:
            runs = self._runs(*pair, trials)
        finally:
            for one in pair:
                one.discard(self._runner)
        if 0 not in runs or least_decibels(*([results] for results in runs.pop(0))) < POOR_DB:
            return []
        apart = (n for n, (e, a) in runs.items() if not all(map(self._tolerance.accepts, differences([e], [a]))))
        return [candidates[number - 1] for number in apart][: _PROBES_TO_CONFIRM[self._is_small]]

    def _confirm(self, divergence: Divergence, usual: Tensors, control: Tensors, probes: list[Probe]) -> Verdict | None:
        """A difference that takes other values in an inner tensor may be one that no input can bring about."""
        changed = {name for probe in probes for name in probe.changed}
        inner = {name: holders for name, holders in divergence.operands.items() if name in changed - self._trial.keys()}
        pair = [self._subject, self._other]
        for side, whole in enumerate(pair if inner else ()):
            given = {value.name or "": name for name, holders in inner.items() for value in holders[side]}
            pair[side] = whole.altered(functools.partial(copies.feed_in, given=given))
        control = {name: array for name, array in control.items() if name in changed}
        trials = [self._trial | usual | one for one in (control, *(probe.changed for probe in probes))]
        self._runs_left -= len(trials)
        try:
            number, verdict = self._first_failure(pair[0], pair[1], trials)
        finally:
            for one in pair if inner else ():
                one.discard(self._runner)
        if not number or verdict is None:
            return None
        probe, place = probes[number - 1], f"at node '{label(divergence.node)}' ({op(divergence.node)})"
        if not inner:
            return replace(verdict, reason=f"{verdict.reason}, on inputs made for the difference {place}")
        tensor = divergence.operands[next(iter(probe.changed))][0][0]
        reason = f"the models differ {place} when the tensor '{tensor.name}' {probe.condition}"
        return Verdict(NOT_VERIFIED, f"{reason}, which no input tried brings about. Pass --sample to judge by your own")

    def _first_failure(self, first: Subject, second: Subject, trials: Sequence[Tensors]) -> tuple[int, Verdict | None]:
        """An error that is small beside the usual outputs is none, however quiet a trial is."""
        runs, tolerance = self._runs(first, second, trials), self._tolerance
        for number, (expected, actual) in runs.items() if 0 in runs else ():
            typical = {name: max(size, self._usual.typical[name]) for name, size in typical_sizes([expected]).items()}
            if not all(map(tolerance.accepts, differences_in_run(expected, actual, typical))):
                comparison = Comparison(first, self._runner, [trials[number]], [expected])
                comparison.typical = typical
                if (outcome := comparison.judge(second, tolerance)).rejected:
                    reason = complaint("output", outcome.rejected[0])
                    return number, Verdict(FAILED, reason, tolerance, outcome, comparison)
        return 0, None

    def _runs(self, first: Subject, second: Subject, trials: Sequence[Tensors]) -> dict[int, tuple[Tensors, Tensors]]:
        """Both results of each trial on which both run, unless the first model overflows on it alone."""
        match_seeds(first, second)
        expected = self._results(first, dict(enumerate(trials)))
        if 0 in expected and not has_blown_up(expected[0], math.inf):
            is_meant = [has_blown_up(trial, math.inf) and not has_blown_up(trials[0], math.inf) for trial in trials]
            expected = {n: run for n, run in expected.items() if is_meant[n] or not has_blown_up(run, math.inf)}
        actual = self._results(second, {number: trials[number] for number in expected})
        return {number: (expected[number], results) for number, results in actual.items()}

    def _results(self, subject: Subject, trials: dict[int, Tensors]) -> dict[int, Tensors]:
        found = {}
        for number, trial in trials.items():
            try:
                (found[number],) = subject.run_all(self._runner, [trial])
            except Breakdown:
                raise
            except RunError:
                continue
        return found


def _is_tiny(value: Value) -> bool:
    is_small = is_constant(value) and is_float(value) and byte_size(value) <= SMALL_BYTES
    return is_small and bool((abs(constant(value)) < _LARGEST_EPSILON).all())
