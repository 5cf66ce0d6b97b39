"""Verify one run of the optimizer: its result, the cost of each lossy rule, and on a failure the rule at fault."""

from __future__ import annotations

import bisect
import contextlib
import dataclasses
import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onnx_hone import pipeline
from onnx_hone.io.load import Source, load
from onnx_hone.options import Options
from onnx_hone.pipeline import catalog
from onnx_hone.rewrite.journal import Journal, Step
from onnx_hone.rewrite.rule import EXACT, LOSSY, Exactness
from onnx_hone.running.compare import least_decibels
from onnx_hone.running.runner import RunError, Runner, Tensors
from onnx_hone.running.subject import Subject
from onnx_hone.verification.baseline import Baseline
from onnx_hone.verification.tolerance import POOR_DB, Tolerance
from onnx_hone.verification.verdict import FAILED, NOT_VERIFIED, PASSED, Verdict

_FEW_TRIALS = 8  # Enough to weigh a rule by, and to see that a lowered precision runs.
_NOTABLE_LOSS_DB, _RUINOUS_LOSS_DB = 3.0, 6.0


@dataclass
class Findings:
    verdict: Verdict
    baseline: Baseline
    culprit: Step | None = None
    rule_to_leave_out: str | None = None  # The culprit's, if the run may be repeated without it.
    # For each lossy rule: the dB of the result with it against the result without it.
    costs: dict[str, float] = field(default_factory=dict)
    # The dB against the float model, before and after.
    reference: tuple[float, float] | None = None

    @property
    def trials(self) -> Sequence[Tensors]:
        return self.baseline.trials


class Audit:
    def __init__(self, source: Source, result: Subject, options: Options, journal: Journal, runner: Runner) -> None:
        self._source, self._result, self._journal = source, result, journal
        self._runner, self._scratch = runner, result.scratch
        # With --precision, --min-db is a goal that its passes answer for.
        self._options = dataclasses.replace(options, min_db=None) if options.precision else options
        before, second = original(source, options, self._scratch), result if options.rules else None
        self._baseline = Baseline(before, runner, options, journal.fixed_inputs, journal.bridges, second=second)

    def examine(self) -> Findings:
        baseline, result = self._baseline, self._result
        if self._journal.exactness == LOSSY or self._options.precision:
            findings = self._examine_lossy(result)
        else:
            findings = self._examine(result, self._options, self._journal)
        if findings.verdict.status != FAILED:
            findings.verdict = self._faulty_row(result, findings.verdict) or findings.verdict
        if findings.verdict.status != FAILED and baseline.trials and (fault := baseline.loading_fault(result)):
            findings.verdict.status, findings.verdict.reason = FAILED, fault
            if not self._options.precision:
                culprit = self._culprit(self._options, self._journal, lambda step: bool(baseline.loading_fault(step)))
                self._blame(findings, culprit)
        if self._options.reference is not None and findings.verdict.comparison is baseline.usual:
            findings.reference = self._against_reference(findings.verdict.outcome.results)
        self._judge_loss(findings)
        for warning in baseline.warnings:
            self._journal.warn(warning)
        return findings

    def _examine(
        self, result: Subject, options: Options, journal: Journal, tolerance: Tolerance | None = None
    ) -> Findings:
        """The options and the journal are those of the run that made this result."""
        tolerance = tolerance or self._tolerance(journal.exactness)
        findings = Findings(self._baseline.judge(result, tolerance), self._baseline)
        if findings.verdict.status == FAILED:
            self._blame(findings, self._culprit(options, journal, self._test_for(findings.verdict, tolerance)))
            # An exact rule that changes a value is broken, and a missed --min-db is the user's to judge.
            if options.min_db is not None or (findings.culprit and findings.culprit.author.exactness == EXACT):
                findings.rule_to_leave_out = None
        return findings

    def _examine_lossy(self, result: Subject) -> Findings:
        """Without the lossy rules the result must be equal, so that their cost hides no fault."""
        options, baseline = self._options, self._baseline
        skippable = {rule.name for rule in (*catalog.all_rules(), *options.rules)}
        fired = (step.author for step in self._journal.steps[self._journal.baseline_steps :])
        lossy = list(dict.fromkeys(rule.name for rule in fired if rule.exactness == LOSSY and rule.name in skippable))
        if not baseline.trials or not (lossy or options.precision):
            return self._examine(result, options, self._journal)
        self._journal.progress("Verifying the steps that lose nothing")
        with self._replay(self._without(lossy)) as (lossless, journal):
            strict = self._examine(lossless, self._without(lossy), journal)
        if strict.verdict.status == FAILED:
            return strict
        if options.precision:
            # Up to its first lossy step a run is the same as the lossless one.
            early = self._journal.steps[: len(journal.steps) + 1]
            if any(step.author.name in lossy for step in early) and (faulty := self._fault_before_precision()):
                return faulty
            is_long = len(baseline.trials) > _FEW_TRIALS and options.reference is None
            trials = baseline.usual.part(range(_FEW_TRIALS)) if is_long else baseline.usual
            findings = Findings(baseline.judge_on(trials, result, self._tolerance(LOSSY)), baseline)
        else:
            findings = self._examine(result, options, self._journal)
            if findings.verdict.status != FAILED and strict.verdict.comparison is baseline.usual:
                findings.costs = self._costs(lossy, strict.verdict.outcome.results, findings.verdict.outcome.results)
        if findings.verdict.status == PASSED and strict.verdict.status == NOT_VERIFIED:
            findings.verdict.status, findings.verdict.reason = NOT_VERIFIED, strict.verdict.reason
        return findings

    def _fault_before_precision(self) -> Findings | None:
        """Any distance may be the lower precision's, so the lossy rules are judged on the model that it starts from."""
        self._journal.progress("Verifying the lossy rules")
        with self._replay(self._options) as (subject, journal):
            findings = self._examine(subject, self._options, journal, self._baseline.tolerance(LOSSY, None))
        return findings if findings.verdict.status == FAILED else None

    def _faulty_row(self, result: Subject, verdict: Verdict) -> Verdict | None:
        """With --batch, the verdict is on one row of the batch. The others must be as good."""
        if verdict.tolerance is None or verdict.comparison is None:
            return None
        trials = self._baseline.usual.part(range(len(self._baseline.trials))[:_FEW_TRIALS])
        for bridges in self._journal.rows[1:]:
            in_row = dataclasses.replace(result, bridges=[*bridges, *result.bridges[len(bridges) :]])
            if (found := self._baseline.judge_on(trials, in_row, verdict.tolerance)).status == FAILED:
                return dataclasses.replace(found, reason=f"in one row of the batch, {found.reason}")
        return None

    def _costs(self, lossy: list[str], before: Sequence[Tensors], after: Sequence[Tensors]) -> dict[str, float]:
        """The rules are added one by one."""
        trials, stages = self._baseline.usual.part(range(len(before))[:_FEW_TRIALS]), [before[:_FEW_TRIALS]]
        for count in range(1, len(lossy)):
            self._journal.progress(f"Measuring the cost of {lossy[count - 1]}")
            stages.append([])
            with self._replay(self._without(lossy[count:])) as (subject, _), contextlib.suppress(RunError):
                stages[-1] = list(trials.results_of(self._baseline.as_run(subject))[:_FEW_TRIALS])
        pairs = zip(lossy, stages, [*stages[1:], after[:_FEW_TRIALS]], strict=True)
        return {name: least_decibels(without, with_) for name, without, with_ in pairs if without and with_}

    def _judge_loss(self, findings: Findings) -> None:
        """A large move is a gain if the input model was badly quantized, which only a reference can tell."""
        verdict, options, warn = findings.verdict, self._options, self._journal.warn
        if verdict.loss is None or options.precision or options.min_db is not None:
            return
        if findings.reference is None:
            if verdict.loss < POOR_DB:
                flags = "--reference" if options.samples else "--sample and --reference"
                warn(f"Lossy rules moved the results far, to {verdict.loss:.1f} dB. Judge them with {flags}.")
            return
        before, after = findings.reference
        change = f"the result has {after:.1f} dB against the reference, where the input model has {before:.1f}"
        costliest = min(findings.costs, key=findings.costs.__getitem__, default=None)
        if after < min(before - _RUINOUS_LOSS_DB, POOR_DB):
            verdict.status, verdict.reason = FAILED, change
            self._blame(findings, next((step for step in self._journal.steps if step.author.name == costliest), None))
        elif after < min(before - _NOTABLE_LOSS_DB, 2 * POOR_DB):
            warn(f"Lossy rules cost accuracy: {change}." + (f" {costliest} costs the most." if costliest else ""))

    def _blame(self, findings: Findings, culprit: Step | None) -> None:
        own = {rule.name for rule in catalog.all_rules()} - {rule.name for rule in self._options.rules}
        findings.culprit = culprit
        findings.rule_to_leave_out = culprit.author.name if culprit and culprit.author.name in own else None

    def _tolerance(self, exactness: Exactness) -> Tolerance:
        only_reports = bool(self._options.precision or self._options.reference)
        return self._baseline.tolerance(exactness, self._options.min_db, only_reports)

    def _without(self, rules: list[str]) -> Options:
        return dataclasses.replace(self._options, skip=[*self._options.skip, *rules])

    @contextlib.contextmanager
    def _replay(self, options: Options, limit: int | None = None) -> Iterator[tuple[Subject, Journal]]:
        """Lowering the precision takes minutes, so a replay ends before it."""
        model, journal = load(self._source).model, Journal(limit=limit, stops_before_precision=True)
        pipeline.run(model, options, journal)
        subject = Subject(model, None, self._scratch, journal.bridges)
        yield subject, journal
        subject.discard(self._runner)
        gc.collect()  # A graph is full of cycles, and the command turns the automatic collection off.

    def _test_for(self, failure: Verdict, tolerance: Tolerance) -> Callable[[Subject], bool]:
        """Part of a run is held to the standard of the whole, on the trials on which that did worst."""
        if failure.comparison is None or not failure.outcome.rejected or tolerance.is_in_decibels:
            return lambda subject: self._baseline.judge(subject, tolerance).status == FAILED
        trials = failure.comparison
        if len(trials.trials) > _FEW_TRIALS:
            trials = trials.part(failure.outcome.distant[:_FEW_TRIALS])
        return lambda subject: self._baseline.judge_on(trials, subject, tolerance).status == FAILED

    def _culprit(self, options: Options, journal: Journal, is_faulty: Callable[[Subject], bool]) -> Step | None:
        """The first step after which the model is faulty, or None if it is before any."""

        def fails_after(count: int) -> bool:
            self._journal.progress(f"Looking for the step at fault, at {count} of {len(journal.steps)}")
            with self._replay(options, count) as (subject, _):
                return is_faulty(subject)

        count = bisect.bisect_left(range(len(journal.steps)), True, lo=journal.baseline_steps, key=fails_after)
        return journal.steps[count - 1] if count > journal.baseline_steps else None

    def _against_reference(self, results: Sequence[Tensors]) -> tuple[float, float]:
        assert self._options.reference is not None
        reference = original(self._options.reference, Options(outputs=self._options.outputs), self._scratch)
        expected, before = self._baseline.reference_results(reference), self._baseline.usual.expected
        if self._journal.has_repairs:
            unrepaired = original(self._source, dataclasses.replace(self._options, skip=["masks"]), self._scratch)
            before = self._baseline.usual.results_of(unrepaired)
        return least_decibels(expected, before), least_decibels(expected, results)


def original(source: Source, options: Options, scratch: Path) -> Subject:
    """The input model, with the changes that were made on purpose."""
    loaded, journal = load(source), Journal()
    pipeline.make_baseline(loaded.model, options, journal)
    if options.outputs or journal.has_repairs:
        return Subject(loaded.model, None, scratch)
    return Subject.of(loaded, scratch)
