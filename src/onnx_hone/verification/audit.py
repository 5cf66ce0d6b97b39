"""Verify one run of the optimizer: its result, the cost of each lossy rule, and on a failure the rule at fault."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import gc
from dataclasses import dataclass, field
from pathlib import Path

from onnx_hone import pipeline
from onnx_hone.io.load import Source, load
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal, Step
from onnx_hone.rewrite.rule import LOSSY, Exactness
from onnx_hone.running.compare import least_decibels
from onnx_hone.running.runner import Runner, Tensors
from onnx_hone.running.subject import Subject
from onnx_hone.verification.baseline import FAILED, Baseline, Verdict


@dataclass
class Findings:
    verdict: Verdict
    trials: list[Tensors] = field(default_factory=list)
    culprit: Step | None = None
    # For each lossy rule: the dB of the result with it against the result without it.
    costs: dict[str, float] = field(default_factory=dict)
    # The dB against the float model, before and after.
    reference: tuple[float, float] | None = None


class Audit:
    def __init__(self, source: Source, options: Options, journal: Journal, runner: Runner, scratch: Path) -> None:
        self._source, self._options, self._journal = source, options, journal
        self._runner, self._scratch = runner, scratch
        self._baseline = Baseline(
            self._original(source, options), runner, options, journal.fixed_inputs, journal.bridges
        )

    def examine(self, result: Subject) -> Findings:
        journal = self._journal
        findings = Findings(self._judge(result, journal.exactness), self._baseline.trials)
        if findings.verdict.status == FAILED:
            findings.culprit = self._culprit(self._options, journal)
        if findings.verdict.results:
            if journal.exactness == LOSSY and findings.verdict.status != FAILED:
                self._weigh_lossy_rules(findings)
            if self._options.reference is not None:
                findings.reference = self._against_reference(findings.verdict.results)
        return findings

    def _judge(self, subject: Subject, exactness: Exactness) -> Verdict:
        return self._baseline.judge(subject, self._baseline.tolerance(exactness, self._options.min_db))

    def _original(self, source: Source, options: Options) -> Subject:
        loaded, journal = load(source), Journal()
        pipeline.make_baseline(loaded.model, options, journal)
        if options.outputs or journal.has_repairs:
            return Subject(loaded.model, None, self._scratch)
        return Subject.of(loaded, self._scratch)

    def _replay(self, options: Options, limit: int | None = None) -> tuple[Verdict, Journal]:
        model, journal = load(self._source).model, Journal(limit=limit)
        pipeline.run(model, options, journal)
        subject = Subject(model, None, self._scratch, journal.bridges)
        # Part of a run is held to the standard of the whole: only a change that breaks that one is at fault.
        verdict = self._judge(subject, journal.exactness if limit is None else self._exactness(options))
        subject.discard(self._runner)
        gc.collect()  # A graph is full of cycles, and the command turns the automatic collection off.
        return verdict, journal

    def _exactness(self, options: Options) -> Exactness:
        fired = self._journal.steps[self._journal.baseline_steps :]
        return Journal(steps=[step for step in fired if step.author.name not in options.skip]).exactness

    def _culprit(self, options: Options, journal: Journal) -> Step | None:
        """The first step after which the results differ, or None if they do before any."""

        @functools.cache
        def fails_after(count: int) -> bool:
            self._journal.progress(f"Looking for the step at fault, at {count} of {len(journal.steps)}")
            return self._replay(options, count)[0].status == FAILED

        count = bisect.bisect_left(range(len(journal.steps)), True, lo=journal.baseline_steps, key=fails_after)
        return journal.steps[count - 1] if count > journal.baseline_steps else None

    def _weigh_lossy_rules(self, findings: Findings) -> None:
        """Without them the result must be equal, so that their cost hides no fault. Then add them one by one."""
        fired = self._journal.steps[self._journal.baseline_steps :]
        lossy = list(dict.fromkeys(step.author.name for step in fired if step.author.exactness == LOSSY))
        steps = []
        for count, name in enumerate(lossy):
            self._journal.progress(f"Measuring the cost of {name}")
            options = dataclasses.replace(self._options, skip=[*self._options.skip, *lossy[count:]])
            verdict, journal = self._replay(options)
            if verdict.status == FAILED and count == 0:
                findings.verdict, findings.culprit = verdict, self._culprit(options, journal)
                return
            steps.append(verdict.results)
        for name, without, with_ in zip(lossy, steps, [*steps[1:], findings.verdict.results], strict=True):
            if without and with_:
                findings.costs[name] = least_decibels(without, with_)

    def _against_reference(self, results: list[Tensors]) -> tuple[float, float]:
        assert self._options.reference is not None
        reference = self._original(self._options.reference, Options(outputs=self._options.outputs))
        expected, before = self._baseline.reference_results(reference), self._baseline.expected
        if self._journal.has_repairs:
            unrepaired = self._original(self._source, dataclasses.replace(self._options, skip=["masks"]))
            before = self._baseline.results_of(unrepaired)
        return least_decibels(expected, before), least_decibels(expected, results)
