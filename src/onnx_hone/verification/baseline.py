"""Run a baseline once, and judge any number of other models against it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence

from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import Array
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.rewrite.rule import LOSSY, Exactness
from onnx_hone.running.compare import Difference, differences, pooled
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors
from onnx_hone.running.samples import Samples
from onnx_hone.running.subject import Subject
from onnx_hone.verification.blind_spots import BlindSpots
from onnx_hone.verification.comparison import Comparison
from onnx_hone.verification.steps import Steps
from onnx_hone.verification.tolerance import MEANINGLESS_DB, POOR_DB, Tolerance
from onnx_hone.verification.trials import Runs, Trials
from onnx_hone.verification.verdict import FAILED, NOT_VERIFIED, PASSED, Titles, Verdict, complaint

_CLOSE_DB = 60.0  # Outputs that agree this well leave no room for a fault to hide in.
_MOST_WITH_PRECISION = 16


class Baseline:
    def __init__(
        self,
        subject: Subject,
        runner: Runner,
        options: Options,
        fixed: Mapping[str, Array],
        bridges: Sequence[Bridge] = (),
        titles: Titles | None = None,
        second: Subject | None = None,
    ) -> None:
        """The inputs also exercise a `second` model, which is worth it if others than our own rules made that."""
        self.subject, self.runner, self.titles = subject, runner, titles or Titles()
        self.chosen = chosen = Trials(subject, runner, fixed, bridges, self.titles.first)
        samples = Samples(options.samples, subject.model, fixed)
        # --precision has measured its result on all that it held out, and may have been given thousands.
        chosen.choose(samples[:_MOST_WITH_PRECISION] if options.precision else samples, second)
        self.trials, self.warnings, self._has_samples = chosen.usual.inputs, chosen.warnings, bool(options.samples)
        self._probes = second is not None and not options.samples
        self._overflow: str | None = None
        self._rounds_float16 = True
        self._steps: dict[tuple[Comparison, int], Steps] = {}
        self.usual, self._extra = self._comparison(chosen.usual), self._comparison(chosen.extra)
        if self.trials:
            self._round_float16()

    def _comparison(self, runs: Runs) -> Comparison:
        """The runs that chose the trials have used up random numbers."""
        return Comparison(self.subject, self.runner, runs.inputs, None if self.subject.is_random else runs.outputs)

    def _round_float16(self) -> None:
        if (rounded := self.subject.with_real_float16()) is self.subject:
            return
        self._rounds_float16 = False
        try:
            usual = Comparison(rounded, self.runner, self.trials)
        except RunError as error:
            self.warnings.append(f"Overflow in float16 was not checked, as a copy that shows it does not run: {error}")
            return
        if rounded.overflow and _is_ruined(differences(self.usual.expected, usual.expected)):
            self._overflow = f"{self.titles.first} overflows float16 at {rounded.overflow}"
            self.warnings.append(
                f"{self._overflow[0].upper()}{self._overflow[1:]}, which ruins its results on a GPU or an NPU. "
                "ONNX Runtime's CPU hides that by computing in float32."
            )
        else:
            self.subject, self.usual, self._rounds_float16 = rounded, usual, True

    def tolerance(self, exactness: Exactness, min_db: float | None, only_reports: bool = False) -> Tolerance:
        subject, resized = self.subject, self.chosen.flow.resized
        lengths = frozenset(value.name or "" for value in subject.model.graph.outputs if value in resized)
        is_quantized = subject.is_quantized
        only_reports = only_reports or is_quantized
        return Tolerance(exactness, is_quantized, subject.output_floats(), min_db, only_reports, lengths)

    def reference_results(self, reference: Subject) -> Sequence[Tensors]:
        try:
            results = self.usual.results_of(reference)
        except RunError as error:
            raise HoneError(f"--reference does not run on the inputs of {self.titles.first}: {error}") from error
        if missing := results[0].keys() ^ self.usual.expected[0].keys():
            raise HoneError(f"only one of --reference and {self.titles.first} has the output '{min(missing)}'")
        return results

    def judge(self, other: Subject, tolerance: Tolerance) -> Verdict:
        if not self.trials:
            return Verdict(NOT_VERIFIED, self.chosen.obstacle)
        verdict = self.judge_on(self.usual, other, tolerance)
        seen, is_lossy = [verdict.outcome.outputs], verdict.loss is not None
        # A loss is measured on the usual inputs alone: the extra ones are far from what a model is meant for.
        if verdict.status != FAILED and self._extra.trials and not is_lossy:
            extra = self.judge_on(self._extra, other, tolerance)
            seen.append(extra.outcome.outputs)
            verdict = extra if extra.status == FAILED else verdict
        if verdict.status == PASSED:
            verdict.reason = self._why_meaningless(pooled(seen))
            verdict.status = NOT_VERIFIED if verdict.reason else PASSED
        if verdict.status == PASSED and not is_lossy:
            judge = functools.partial(self.judge_on, tolerance=tolerance, noun="inner tensor")
            spots = BlindSpots(self.usual, other, self.chosen, judge, self._has_samples)
            verdict.status, verdict.reason = spots.status(self.titles.first)
        if verdict.status == PASSED and self._probes and not tolerance.is_in_decibels:
            return self._probe(other, tolerance) or verdict
        return verdict

    def judge_on(self, comparison: Comparison, other: Subject, tolerance: Tolerance, noun: str = "output") -> Verdict:
        """By the values alone, however little they show."""
        # The extra inputs may be loud, and it is no fault of a float16 model to overflow on those.
        rounded = other if comparison is self._extra else self.as_run(other)
        try:
            outcome = comparison.judge(rounded, tolerance)
        except RunError as error:
            reason = f"{self.titles.second} does not run where {self.titles.first} does: {error}"
            return Verdict(FAILED, reason, tolerance)
        verdict = Verdict(PASSED, None, tolerance, outcome, comparison)
        overflow = None if rounded.overflow == comparison.subject.overflow else rounded.overflow
        if overflow and tolerance.exactness == LOSSY:
            outcome.rejected += [o for o in outcome.outputs if o not in outcome.rejected and _is_ruined([o])]
        if outcome.rejected:
            verdict.status, verdict.reason = FAILED, complaint(noun, outcome.rejected[0])
            if overflow:
                verdict.reason = f"{verdict.reason}, and {self.titles.second} overflows float16 at {overflow}"
            if outcome.own_decibels is None and self._is_erratic:
                return Verdict(NOT_VERIFIED, self._erratic_reason)
        elif outcome.own_decibels is not None and min(output.decibels for output in outcome.outputs) < _CLOSE_DB:
            self._look_behind_the_noise(verdict, comparison, rounded, tolerance)
        return verdict

    def as_run(self, other: Subject) -> Subject:
        """With float16 really rounded, unless that ruins the baseline itself."""
        return other.with_real_float16() if self._rounds_float16 else other

    def loading_fault(self, other: Subject) -> str | None:
        """Users load a model with ONNX Runtime's own optimizations on, and those can refuse what runs without them."""
        error = self._loading_error(other)
        if error is None or not self._loads_optimized:
            return None
        return f"unlike {self.titles.first}, {self.titles.second} does not load with optimizations on: {error}"

    @functools.cached_property
    def _loads_optimized(self) -> bool:
        return self._loading_error(self.subject) is None

    def _loading_error(self, subject: Subject) -> Breakdown | None:
        try:
            self.runner.try_loading(subject.written(), subject.patience, optimized=True)
        except Breakdown as error:
            return error
        return None

    @property
    def _erratic_reason(self) -> str:
        return f"{self.titles.first} gives other results each time that it runs, whatever the seeds"

    @functools.cached_property
    def _is_erratic(self) -> bool:
        """A custom operator may be random, and a kernel may read memory that nothing wrote."""
        self.runner.close()
        with contextlib.suppress(RunError):
            return _is_ruined(differences(self.usual.expected[:3], self.subject.run_each(self.runner, self.trials[:3])))
        return False

    def _look_behind_the_noise(
        self, verdict: Verdict, comparison: Comparison, other: Subject, tolerance: Tolerance
    ) -> None:
        outputs, worst = verdict.outcome.outputs, verdict.outcome.distant[0]
        steps = Steps(comparison.subject, self.runner, comparison.trials[worst])
        stepped = self._steps.setdefault((comparison, worst), steps).judge(other, tolerance)
        if stepped is not None and stepped.rejected:
            verdict.status, verdict.reason = (
                FAILED,
                complaint("computed from equal values, tensor", stepped.rejected[0]),
            )
            verdict.outcome.rejected = [output for output in outputs if not tolerance.accepts(output)]
            return
        verdict.steps = len(stepped.outputs) if stepped else None
        if all(seen.agreement(tolerance) < MEANINGLESS_DB for seen in (verdict.outcome, stepped) if seen):
            name = min(outputs, key=tolerance.agreement).name
            amplifies = f"{self.titles.first} amplifies rounding so much that its output '{name}' shows nothing"
            verdict.status, verdict.reason = NOT_VERIFIED, self._erratic_reason if self._is_erratic else amplifies

    def _why_meaningless(self, outputs: list[Difference]) -> str | None:
        first = self.titles.first
        if self._overflow:
            return f"{self._overflow}, so the results agree only when they are computed in float32"
        if blank := next((output for output in outputs if output.is_all_nan), None):
            return f"in {first}, the output '{blank.name}' is NaN on every input tried"
        if not any(output.compared for output in outputs):
            return f"the outputs of {first} are empty, NaN or infinite on every input tried"
        return None

    def _probe(self, other: Subject, tolerance: Tolerance) -> Verdict | None:
        from onnx_hone.verification.probing import Prober

        unrounded = Comparison(self._extra.subject, self.runner, self.trials, self.usual.expected)
        return Prober(unrounded, other, tolerance, self.chosen).objection()


def _is_ruined(outputs: Sequence[Difference]) -> bool:
    def is_far(output: Difference) -> bool:
        is_amount = output.kind.is_floating_point()
        return output.comparable_decibels < POOR_DB if is_amount else output.unmatched > output.compared / 10

    return any(output.misplaced or is_far(output) for output in outputs)
