"""Run a baseline once, and judge any number of other models against it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph.facts import Array, byte_size
from onnx_hone.graph.nodes import walk
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.rewrite.rule import LOSSY, Exactness
from onnx_hone.running.compare import Difference, Tolerance, differences, has_blown_up
from onnx_hone.running.inputs import damped, rounds
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors
from onnx_hone.running.samples import Samples
from onnx_hone.running.subject import Subject, match_seeds
from onnx_hone.verification.inner import Pair

PASSED, FAILED, NOT_VERIFIED = "passed", "failed", "not verified"
_LARGEST_TENSOR = 4 << 30


@dataclass
class Verdict:
    status: str
    reason: str | None = None
    tolerance: Tolerance | None = None
    results: list[Tensors] = field(default_factory=list)
    outputs: list[Difference] = field(default_factory=list)
    rejected: list[Difference] = field(default_factory=list)
    # If the outputs are too far apart although no step is: how many tensors were compared step by step.
    steps: int | None = None


class Baseline:
    def __init__(
        self,
        subject: Subject,
        runner: Runner,
        options: Options,
        fixed: Mapping[str, Array],
        bridges: Sequence[Bridge] = (),
    ) -> None:
        self.subject, self.runner, self._bridges = subject, runner, bridges
        self.trials: list[Tensors] = []
        self.expected: list[Tensors] = []
        self._obstacle: str | None = None
        samples = Samples(options.samples, subject.model, fixed)
        try:
            _require_modest_tensors(subject)
            for candidates in ([sample] for sample in samples) if samples else rounds(subject.model, fixed):
                self._run_first_that_works(candidates, is_sample=bool(samples))
        except Breakdown as error:
            self._obstacle = str(error)

    def _run_first_that_works(self, candidates: Iterable[Tensors], is_sample: bool) -> None:
        for candidate in candidates:
            inputs = _representable(candidate, self._bridges)
            try:
                outputs = self.subject.run(self.runner, inputs)
                if not is_sample and has_blown_up(outputs):
                    inputs, outputs = self._with_less_noise(inputs) or (inputs, outputs)
            except Breakdown:
                raise
            except RunError as error:
                if is_sample:
                    raise HoneError(f"the model does not run on sample {len(self.trials) + 1}: {error}") from error
                self._obstacle = self._obstacle or f"it runs at no size tried, so pass --sample. At the first: {error}"
            else:
                self.trials.append(inputs)
                self.expected.append(outputs)
                return

    def _with_less_noise(self, inputs: Tensors) -> tuple[Tensors, Tensors] | None:
        """Noise far above a model's usual inputs can make it overflow, and then every rounding shows."""
        quieter = _representable(damped(inputs), self._bridges)
        with contextlib.suppress(RunError):
            if not has_blown_up(outputs := self.subject.run(self.runner, quieter)):
                return quieter, outputs
        return None

    def results_of(self, other: Subject) -> list[Tensors]:
        match_seeds(self.subject, other)
        return other.run_all(self.runner, self.trials)

    def reference_results(self, reference: Subject) -> list[Tensors]:
        try:
            results = self.results_of(reference)
        except RunError as error:
            raise HoneError(f"--reference: it does not run on the model's inputs: {error}") from error
        if missing := results[0].keys() ^ self.expected[0].keys():
            raise HoneError(f"--reference: only one of it and the model has the output '{min(missing)}'")
        return results

    def tolerance(self, exactness: Exactness, min_db: float | None) -> Tolerance:
        return Tolerance(exactness, self.subject.is_quantized, self.subject.narrowest_float, min_db)

    def judge(self, other: Subject, tolerance: Tolerance) -> Verdict:
        if not self.trials:
            return Verdict(NOT_VERIFIED, self._obstacle)
        try:
            results = self.results_of(other)
        except RunError as error:
            return Verdict(FAILED, f"the second model does not run where the first does: {error}", tolerance)
        verdict = Verdict(PASSED, None, tolerance, results, differences(self.expected, results))
        verdict.rejected = [d for d in verdict.outputs if not tolerance.accepts(d)]
        if verdict.rejected and not all(map(tolerance.accepts, self._against_itself)):
            return Verdict(NOT_VERIFIED, "it gives other results each time that it runs, whatever the seeds")
        if verdict.rejected and tolerance.exactness != LOSSY and tolerance.min_db is None:
            self._judge_step_by_step(other, verdict, tolerance)
        if verdict.rejected:
            first = verdict.rejected[0]
            cause = first.mismatch or f"it is off by up to {first.largest_error:.3g} ({first.decibels:.1f} dB)"
            verdict.status, verdict.reason = FAILED, f"output '{first.name}' differs: {cause}"
        elif not any(difference.compared for difference in verdict.outputs):
            verdict.status, verdict.reason = NOT_VERIFIED, "its outputs are empty, NaN or infinite on every input tried"
        elif blank := next((output for output in verdict.outputs if output.is_all_nan), None):
            verdict.status, verdict.reason = NOT_VERIFIED, f"its output '{blank.name}' is NaN on every input tried"
        return verdict

    @functools.cached_property
    def _against_itself(self) -> list[Difference]:
        """A custom operator may be random, and a kernel may read memory that nothing wrote."""
        self.runner.close()
        try:
            return differences(self.expected, self.subject.run_all(self.runner, self.trials))
        except RunError:
            return []

    def _judge_step_by_step(self, other: Subject, verdict: Verdict, tolerance: Tolerance) -> None:
        """Some models amplify rounding. They are equal all the same if each step is, from equal values."""
        with contextlib.suppress(RunError):
            steps = Pair(self.subject, other, self.runner, self.trials).steps(self.expected)
            if all(map(tolerance.accepts_step, steps)) and not any(output.mismatch for output in verdict.outputs):
                verdict.rejected, verdict.steps = [], len(steps)


def _require_modest_tensors(subject: Subject) -> None:
    for node in walk(subject.model.graph):
        for value in node.outputs:
            with contextlib.suppress(Unproved, TypeError):
                if byte_size(value) > _LARGEST_TENSOR:
                    raise Breakdown(f"its tensor '{value.name}' would take {byte_size(value) / 1e9:,.0f} GB")


def _representable(inputs: Tensors, bridges: Sequence[Bridge]) -> Tensors:
    """Inputs that lose nothing on the way into their new form, such as floats that lie on a quantization grid."""
    inputs = dict(inputs)
    own = [bridge for bridge in bridges if bridge.is_input and bridge.name in inputs]
    for bridge in own:
        inputs[bridge.name] = bridge.to_new(inputs[bridge.name])
    for bridge in reversed(own):
        inputs[bridge.name] = np.asarray(bridge.to_old(inputs[bridge.name]), order="C")
    return inputs
