"""Compare any two models."""

from __future__ import annotations

import contextlib
import dataclasses
import heapq
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_hone import pipeline
from onnx_hone.commands import common
from onnx_hone.commands.files import FileGuard
from onnx_hone.commands.measure import measure
from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_size
from onnx_hone.graph.nodes import label, op
from onnx_hone.graph.perms import inverse, permuted
from onnx_hone.interface.sizes import fix_sizes
from onnx_hone.io.load import Loaded, Source, load
from onnx_hone.io.publish import scratch_folder
from onnx_hone.options import Options
from onnx_hone.report.schema import InnerDifference, Report, Verification
from onnx_hone.report.sections import new_report
from onnx_hone.report.sections.verification import difference_section, verification_failures, verification_section
from onnx_hone.report.words import json_decibels
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import ROUNDING
from onnx_hone.running.compare import least_decibels
from onnx_hone.running.inputs import is_varied_default
from onnx_hone.running.runner import RunError, Runner, Tensors, cpu_backend
from onnx_hone.running.splicing import inline_functions
from onnx_hone.running.subject import Subject
from onnx_hone.verification.audit import Findings
from onnx_hone.verification.baseline import Baseline
from onnx_hone.verification.inner import InnerTensor, Pair
from onnx_hone.verification.interfaces import bridge_interfaces
from onnx_hone.verification.verdict import FAILED, PASSED, Titles, Verdict
from onnx_hone.wording import plural

_MOST_LOSSES_LISTED = 10
_TRIALS_TO_LOOK_INSIDE = 3
_TITLES = Titles("the first model", "the second model")


def verify(a: Source, b: Source, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    progress("Loading")
    journal = common.new_journal("verify", options, progress)
    first, second = load(a), load(b)
    FileGuard(options).check([first, second])
    described = common.census_of(first), common.census_of(second)
    _agree_on_sizes(first, second, options, journal)
    _agree_on_defaults(first.model, second.model, journal)
    _compare_outputs(first.model, second.model, journal)
    with scratch_folder() as folder, contextlib.closing(Runner(cpu_backend(options.custom_ops))) as runner:
        progress("Running both models")
        given = Subject.of(first, folder), Subject.of(second, folder, journal.bridges)
        ours, other = map(_flattened, given)
        baseline = Baseline(ours, runner, options, journal.fixed_inputs, journal.bridges, _TITLES, other)
        journal.warnings += baseline.warnings
        tolerance = for_equal = baseline.tolerance(ROUNDING, options.min_db)
        if narrower := _narrower_floats(other, ours):
            tolerance = dataclasses.replace(tolerance, output_floats={**tolerance.output_floats, **narrower})
            journal.warn("The second model computes in narrower floats than the first, and those set the tolerance.")
        verdict = baseline.judge(other, tolerance)
        if verdict.status != FAILED and baseline.trials and (fault := baseline.loading_fault(given[1])):
            verdict.status, verdict.reason = FAILED, fault
        findings = Findings(verdict, baseline)
        if options.reference is not None and verdict.comparison is baseline.usual:
            expected = baseline.reference_results(Subject.of(load(options.reference), folder))
            before, after = baseline.usual.expected, verdict.outcome.results
            findings.reference = least_decibels(expected, before), least_decibels(expected, after)
        progress("Comparing inner tensors")
        section = verification_section(findings)
        if (
            tolerance != for_equal
            and verdict.status == PASSED
            and not all(map(for_equal.accepts, verdict.outcome.outputs))
        ):
            section["loss_db"] = json_decibels(verdict.distance)
        _look_inside(baseline, other, findings.verdict, journal, section)
        if ours.is_quantized != other.is_quantized and verdict.comparison is not None:
            _blame(first, second, verdict.comparison.trials, options, journal)
        timed = measure(given, baseline.trials, options, journal) if options.measure else None
    # Verifying is all that this command does, so not being able to is a failure.
    failures = verification_failures(section, False, None)
    if section["status"] == "not verified":
        failures.append(f"Not verified: {section['reason']}")
    report = new_report("verify", journal, failures, first=described[0], second=described[1], verification=section)
    if options.measure:
        report["latency"] = timed
    common.write_page(report, options)
    return report


def _agree_on_sizes(first: Loaded, second: Loaded, options: Options, journal: Journal) -> None:
    """Inputs are made for the first model, at the sizes that the flags give or that the second one has fixed."""
    layouts = bridge_interfaces(first.model, second.model, journal)
    with common.naming(first):
        pipeline.run_passes([fix_sizes], first.model, options, journal)
    theirs = {value.name: value.shape for value in second.model.graph.inputs}
    theirs |= {name: ir.Shape(permuted(list(theirs[name] or ()), inverse(perm))) for name, perm in layouts.items()}
    names: dict[str, int] = {}
    for value in first.model.graph.inputs:
        other = theirs.get(value.name)
        if other is not None and value.shape is not None and len(other) == len(value.shape):
            pairs = list(zip(map(declared_size, value.shape), map(declared_size, other), strict=True))
            names |= {ours: size for ours, size in pairs if isinstance(ours, str) and isinstance(size, int)}
            value.shape = ir.Shape([size if ours is None and isinstance(size, int) else ours for ours, size in pairs])
        elif value.shape is None:
            value.shape = other
    pipeline.run_passes([fix_sizes], first.model, Options(dims=names), Journal())
    if names:
        sizes = ", ".join(f"{name} = {size}" for name, size in names.items())
        journal.changes.append(f"The second model has fixed sizes, so the two are compared only at {sizes}.")


def _agree_on_defaults(first: ir.Model, second: ir.Model, journal: Journal) -> None:
    """Most optimizers make constants of the inputs that have a default."""
    taken = {value.name for value in second.graph.inputs}
    frozen = {v.name or "": v.const_value for v in first.graph.inputs if v.const_value and v.name not in taken}
    if frozen and first.ir_version >= 4:
        journal.fixed_inputs |= {name: tensor.numpy() for name, tensor in frozen.items() if is_varied_default(tensor)}
        journal.changes.append(
            f"The second model lacks {plural(len(frozen), 'input')} that the first has a default for."
        )


def _flattened(subject: Subject) -> Subject:
    """Two calls of a local function look alike whatever its bodies hold."""
    with contextlib.suppress(ValueError, ir.passes.PassError):  # Its functions are of another opset.
        return subject.altered(inline_functions) if subject.model.functions else subject
    return subject


def _narrower_floats(second: Subject, first: Subject) -> dict[str, int]:
    """The outputs for which the second model computes or stores narrower floats, each with the bytes of those."""
    pairs = [(second.output_floats(stored), first.output_floats(stored)) for stored in (False, True)]
    return {
        name: width
        for name, width in pairs[1][0].items()
        if any(theirs[name] < ours.get(name, 0) for theirs, ours in pairs)
    }


def _compare_outputs(first: ir.Model, second: ir.Model, journal: Journal) -> None:
    """Warn if the outputs differ in order or type, which comparing the results by name would not show."""
    bridged = {bridge.name for bridge in journal.bridges}

    def interface(model: ir.Model) -> list[object]:
        return [(value.name, None if value.name in bridged else value.dtype) for value in model.graph.outputs]

    if interface(first) != interface(second):
        ours, theirs = (", ".join(f"{v.name} ({v.dtype})" for v in model.graph.outputs) for model in (first, second))
        journal.warn(f"The first model returns {ours}, and the second {theirs}.")


def _look_inside(baseline: Baseline, other: Subject, verdict: Verdict, journal: Journal, found: Verification) -> None:
    found["first_difference"], found["largest_losses"] = None, []
    if verdict.comparison is None or verdict.tolerance is None:
        return
    is_float_and_quantized = baseline.subject.is_quantized != other.is_quantized
    if verdict.status != FAILED and not is_float_and_quantized:
        return
    tolerance, seen = dataclasses.replace(verdict.tolerance, quantized=False), []
    trials = verdict.comparison.trials
    trials = [trials[index] for index in (verdict.outcome.distant or range(len(trials)))[:_TRIALS_TO_LOOK_INSIDE]]
    try:
        for tensor in Pair(baseline.subject, baseline.as_run(other), baseline.runner, trials).tensors():
            seen.append(tensor)
            if not found["first_difference"] and not tolerance.accepts(tensor.difference):
                found["first_difference"] = _described(tensor)
                if not is_float_and_quantized:
                    break
    except RunError as error:
        journal.warn(f"The inner tensors could not be compared: {error}")
    if is_float_and_quantized:
        worst = heapq.nlargest(_MOST_LOSSES_LISTED, seen, key=lambda tensor: tensor.added_noise)
        found["largest_losses"] = [_described(tensor) for tensor in worst if tensor.added_noise > 0]


def _blame(first: Loaded, second: Loaded, trials: Sequence[Tensors], options: Options, journal: Journal) -> None:
    """Rank the second model's places, if the first is its float model."""
    from onnx_hone.precision.blame import advice, blame

    try:
        found = blame(first.model, second.model, trials, options, Journal(progress=journal.progress))
    except HoneError as error:
        journal.warn(f"The places could not be ranked: {error}")
        return
    if found is not None:
        journal.details["blame"] = found
        journal.hints.append(advice(found, first.name, second.model, options))


def _described(tensor: InnerTensor) -> InnerDifference:
    return {**difference_section(tensor.difference), "node": label(tensor.node), "op": op(tensor.node)}
