"""`--measure`: how long a run takes on this machine, and where that time goes."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np

from onnx_hone.options import Options
from onnx_hone.report.schema import Latency
from onnx_hone.report.sections import latency as sections
from onnx_hone.rewrite.journal import Journal
from onnx_hone.running import latency
from onnx_hone.running.inputs import varied
from onnx_hone.running.runner import RunError, Runner, Tensors, cpu_backend
from onnx_hone.running.subject import Subject
from onnx_hone.verification.baseline import Baseline


def measure(
    subjects: Sequence[Subject], trials: Sequence[Tensors], options: Options, journal: Journal
) -> Latency | None:
    """Two models are compared, and one is profiled. Without trials, inputs are read or made up."""
    journal.progress("Measuring the latency")
    subjects = [dataclasses.replace(subject, rounds_float16=False) for subject in subjects]
    try:
        trial = _trial(subjects, trials, options, journal)
        times = latency.take_turns(subjects, trial, options.custom_ops)
        nodes = latency.profile(subjects[0], trial, options.custom_ops) if len(subjects) == 1 else {}
    except RunError as error:
        journal.warn(f"The latency could not be measured: {error}")
        return None
    # After --batch a run does more rows, so the times are those for the original's rows.
    sizes = [sum(map(np.size, subject.feeds(trial).values())) for subject in subjects]
    times[-1] = [seconds * sizes[0] / sizes[-1] for seconds in times[-1]] if journal.rows else times[-1]
    compared = latency.speedup(*times) if len(times) == 2 else None
    found = sections.latency_section(times, compared, nodes, trial, latency.THREADS)
    if warning := sections.slowdown_warning(found):
        journal.warn(warning)
    return found


def _trial(subjects: Sequence[Subject], trials: Sequence[Tensors], options: Options, journal: Journal) -> Tensors:
    """The first sample, or else a made-up input."""
    if not trials:
        with contextlib.closing(Runner(cpu_backend(options.custom_ops))) as runner:
            baseline = Baseline(subjects[0], runner, options, journal.fixed_inputs, subjects[-1].bridges)
        if not (trials := baseline.trials):
            raise RunError(baseline.chosen.obstacle)
    if options.samples:
        return trials[0]
    if len({str(list(map(np.shape, trial.values()))) for trial in trials}) > 1:
        journal.hints.append("The latency is for made-up sizes. Pass --sample or --dim to measure at your own.")
        trials = [*trials, *_at_usual_sizes(subjects, options, journal)]
    return max(trials, key=lambda trial: sum(map(np.size, trial.values())))


def _at_usual_sizes(subjects: Sequence[Subject], options: Options, journal: Journal) -> list[Tensors]:
    """One input, if all the models run on it. Those of verification are so small that overheads would count most."""
    with contextlib.suppress(RunError), contextlib.closing(Runner(cpu_backend(options.custom_ops))) as runner:
        trial = next(next(varied(subjects[0].model, journal.fixed_inputs)))
        for subject in subjects:
            subject.run(runner, trial)
        return [trial]
    return []
