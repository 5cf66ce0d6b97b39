"""Where two models agree on the inputs tried but not in their nodes, try those nodes on values made for them.

Each divergence runs by itself first, which is cheap. If it gives other results, the whole models are run with those
values put in, since what follows may undo the difference.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import SMALL_BYTES, byte_size, constant, is_constant, is_float
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import inputs, label, op, operand, subgraphs
from onnx_hone.running import copies
from onnx_hone.running.compare import differences, differences_in_run, has_blown_up, typical_sizes
from onnx_hone.running.roles import LOOKUPS
from onnx_hone.running.runner import Breakdown, RunError, Tensors
from onnx_hone.running.subject import Subject, match_seeds
from onnx_hone.running.variations import switches
from onnx_hone.verification.branches import Branches
from onnx_hone.verification.comparison import Comparison
from onnx_hone.verification.divergences import LINEAR, Alignment, Divergence
from onnx_hone.verification.inner import shown
from onnx_hone.verification.probes import Probe, Probes
from onnx_hone.verification.tolerance import POOR_DB, Tolerance
from onnx_hone.verification.trials import Trials
from onnx_hone.verification.verdict import FAILED, NOT_VERIFIED, Verdict, complaint

_WEIGHTED = names("Add BatchNormalization Conv ConvTranspose Einsum Gemm MatMul Mul Sub")
_FEW = 1 / 4
# For a small model and for a large one.
_MOST_NODES = {True: 1000, False: 32}
_MOST_DIVERGENCES = {True: 64, False: 16}
_MOST_WHOLE_RUNS = {True: 256, False: 12}
_PROBES_TO_CONFIRM = {True: 64, False: 3}
_LOUDEST_IF_RISKY = 64
_LARGEST_EPSILON = 0.01


class Prober:
    def __init__(self, usual: Comparison, other: Subject, tolerance: Tolerance, chosen: Trials) -> None:
        self._usual, self._other, self._tolerance, self._flow = usual, other, tolerance, chosen.flow
        self._subject, self._runner, self._is_small = usual.subject, usual.runner, chosen.is_small
        # Loud values overflow float16, and where values decide a size they may take all memory.
        self._loudest = _LOUDEST_IF_RISKY if tolerance.narrowest_float <= 2 or self._flow.resized else math.inf
        self._trial: Tensors = {}
        self._runs_left = 0

    def objection(self) -> Verdict | None:
        divergences = self._divergences()
        # Each way through the model's branches has its own values to start from.
        starts = {tuple(switches(trial).items()): trial for trial in reversed(self._usual.trials)}
        for trial in reversed(starts.values()):
            self._trial, self._runs_left = trial, _MOST_WHOLE_RUNS[self._is_small]
            if found := self._try_other_values(divergences):
                return found
        with contextlib.suppress(RunError):
            return self._try_nested_branches([node for one in divergences for node in one.ours.nodes])
        return None

    def _try_other_values(self, divergences: list[Divergence]) -> Verdict | None:
        try:
            tensors, ranges = self._operands_of(divergences), Ranges()
        except RunError:
            return None
        for divergence in divergences:
            usual = {name: tensors[name] for name in divergence.operands}
            probes = Probes(divergence, usual, self._flow.varying, ranges, self._loudest)
            with contextlib.suppress(RunError, HoneError):  # A part of a model need not run by itself.
                if self._runs_left > 0 and (found := self._try_divergence(divergence, usual, probes)):
                    return found
        return None

    def _try_divergence(self, divergence: Divergence, usual: Tensors, probes: Probes) -> Verdict | None:
        """A packed product, as users run it, adds its terms to the bias block by block, and so may lose that."""
        packs = divergence.guards_a_pole
        with self._runner.loading_with(packs=packs):
            suspects = self._differing_alone(divergence, usual, probes)
            found = self._confirm(divergence, usual, probes.control(), suspects) if suspects else None
        # Its trials would show nothing when they are run again without packing.
        return replace(found, comparison=None) if found and packs else found

    def _try_nested_branches(self, differing: list[Node]) -> Verdict | None:
        """Coverage watches only the Ifs of the main graph."""
        if not any(map(subgraphs, differing)):
            return None
        branches = Branches(self._subject, self._other)
        if not (routes := list(itertools.islice(branches.routes(differing), _MOST_WHOLE_RUNS[self._is_small]))):
            return None
        trials = [self._trial | settings for settings in (branches.settings({}), *(one.settings for one in routes))]
        with self._discarding(branches.steered()) as (first, second):
            number, _ = self._first_failure(first, second, trials)
        if not number:
            return None
        node, state, _ = routes[number - 1]
        return _unreached(node, operand(node), f"is {str(state).lower()}")

    def _divergences(self) -> list[Divergence]:
        """One of each kind. First come those of other constants alone, and the smallest."""
        alignment, bridged = Alignment(self._subject.model, self._other.model), {b.name for b in self._other.bridges}
        kinds: dict[object, Divergence] = {}
        for one in alignment.divergences(_MOST_NODES[self._is_small]):
            may_vary = one.has_same_operators or any(ours[0] in self._flow.varying for ours, _ in one.operands.values())
            if may_vary and bridged.isdisjoint(one.operands) and (self._may_hide(one) or self._has_other_weights(one)):
                kinds.setdefault(one.kind, one)
        in_order = sorted(kinds.values(), key=lambda d: (not self._may_hide(d), not d.has_same_operators, len(d.nodes)))
        return in_order[: _MOST_DIVERGENCES[self._is_small]]

    def _has_other_weights(self, divergence: Divergence) -> bool:
        """A gate in front or behind may hide those. Of a large model's many fused products none is worth the time."""
        varies = any(ours[0] in self._flow.varying for ours, _ in divergence.operands.values())
        computes = any(op(node) in _WEIGHTED for node in divergence.nodes)
        return varies and computes and (self._is_small or divergence.has_same_operators)

    def _may_hide(self, divergence: Divergence) -> bool:
        return divergence.guards_a_pole or not all(map(self._hides_nothing, divergence.nodes))

    def _hides_nothing(self, node: Node) -> bool:
        """A lookup reads only some rows, and an epsilon shows only beside small values."""
        if op(node) in LOOKUPS:
            return node.inputs[1] not in self._flow.computed
        return op(node) in LINEAR and not (op(node) in ("Add", "Sub", "Sum") and any(map(_is_tiny, inputs(node))))

    @contextlib.contextmanager
    def _discarding(self, subjects: list[Subject]) -> Iterator[list[Subject]]:
        try:
            yield subjects
        finally:
            for one in subjects:
                if one is not self._subject and one is not self._other:
                    one.discard(self._runner)

    def _operands_of(self, divergences: list[Divergence]) -> Tensors:
        values = {name: ours[0] for one in divergences for name, (ours, _) in one.operands.items()}
        inner = {name: value.name or "" for name, value in values.items() if not value.is_graph_input()}
        (found,) = shown(self._subject, inner.values(), self._runner, [self._trial]) if inner else [{}]
        return self._trial | {name: found[own] for name, own in inner.items()}

    def _differing_alone(self, divergence: Divergence, usual: Tensors, probes: Probes) -> list[Probe]:
        if not (candidates := list(probes)):
            return []
        trials = [usual | changed for changed in (probes.control(), *(probe.changed for probe in candidates))]
        parts = [divergence.ours.by_itself(self._subject), divergence.theirs.by_itself(self._other)]
        with self._discarding(parts) as (first, second):
            runs = self._runs(first, second, trials, _about_nan(candidates))
        if 0 not in runs:
            return []
        found = {number: differences([expected], [actual])[0] for number, (expected, actual) in runs.items()}
        control = found.pop(0)
        suspects = [candidates[number - 1] for number, one in found.items() if not self._tolerance.accepts(one)]
        # Wrongly lined up tensors differ all over, and other weights at a few units only there.
        is_confined = divergence.is_linear and not control.mismatch and control.unequal <= control.compared * _FEW
        if control.decibels < POOR_DB and not is_confined:
            # An input needs no lining up, and a mask's constant is meant to make no difference on ordinary values.
            suspects = [p for p in suspects if p.is_about_nan or p.changed.keys() <= self._trial.keys()]
            suspects = suspects if divergence.has_same_operators else []
        if not self._tolerance.accepts(
            control
        ):  # What follows hides that, and is likeliest to give way to the loudest.
            suspects.sort(key=lambda probe: -probe.loudness)
        return suspects[: _PROBES_TO_CONFIRM[self._is_small]]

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
        with self._discarding(pair) as (first, second):
            number, verdict = self._first_failure(first, second, trials, _about_nan(probes))
        if not number or verdict is None:
            return None
        if not inner:
            return replace(
                verdict, reason=f"{verdict.reason}, on inputs made for the difference {_at(divergence.node)}"
            )
        probe = probes[number - 1]
        return _unreached(divergence.node, divergence.operands[next(iter(probe.changed))][0][0], probe.condition)

    def _first_failure(
        self, first: Subject, second: Subject, trials: Sequence[Tensors], about_nan: Container[int] = ()
    ) -> tuple[int, Verdict | None]:
        """An error that is small beside the usual outputs is none, however quiet a trial is."""
        runs, tolerance = self._runs(first, second, trials, about_nan), self._tolerance
        for number, (expected, actual) in runs.items() if 0 in runs else ():
            typical = {name: max(size, self._usual.typical[name]) for name, size in typical_sizes([expected]).items()}
            if not all(map(tolerance.accepts, differences_in_run(expected, actual, typical))):
                comparison = Comparison(first, self._runner, [trials[number]], [expected])
                comparison.typical = typical
                if (outcome := comparison.judge(second, tolerance)).rejected:
                    reason = complaint("output", outcome.rejected[0])
                    return number, Verdict(FAILED, reason, tolerance, outcome, comparison)
        return 0, None

    def _runs(
        self, first: Subject, second: Subject, trials: Sequence[Tensors], about_nan: Container[int]
    ) -> dict[int, tuple[Tensors, Tensors]]:
        """Both results of each trial on which both run, unless the first model overflows on it alone."""
        match_seeds(first, second)
        expected = self._results(first, dict(enumerate(trials)))
        if 0 in expected and not has_blown_up(expected[0], math.inf):
            expected = {n: run for n, run in expected.items() if n in about_nan or not has_blown_up(run, math.inf)}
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


def _about_nan(probes: list[Probe]) -> set[int]:
    """Their numbers among the trials, of which the control is the first."""
    return {number for number, probe in enumerate(probes, 1) if probe.is_about_nan}


def _at(node: Node) -> str:
    return f"at node '{label(node)}' ({op(node)})"


def _unreached(node: Node, tensor: Value, condition: str) -> Verdict:
    reason = f"the models differ {_at(node)} when the tensor '{tensor.name}' {condition}"
    return Verdict(NOT_VERIFIED, f"{reason}, which no input tried brings about. Pass --sample to judge by your own")


def _is_tiny(value: Value) -> bool:
    is_small = is_constant(value) and is_float(value) and byte_size(value) <= SMALL_BYTES
    return is_small and bool((abs(constant(value)) < _LARGEST_EPSILON).all())
