"""`--compile`, `--emulate` and `--context`: what the target's own back end makes of a model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from onnx_hone.graph.nodes import label
from onnx_hone.options import Options
from onnx_hone.report.schema import CommandSections, CompileFailure
from onnx_hone.report.sections import device as sections
from onnx_hone.rewrite.journal import Journal
from onnx_hone.running.prefixes import first_at_fault
from onnx_hone.running.runner import Backend, RunError, Runner, Tensors, Timeout, cpu_backend
from onnx_hone.running.subject import Subject
from onnx_hone.targets.placement import Placement, suspected_cause
from onnx_hone.targets.target import Target
from onnx_hone.verification.baseline import Baseline
from onnx_hone.verification.emulation import emulate


@dataclasses.dataclass
class DeviceFindings:
    compiled: Placement | None = None
    sections: CommandSections = dataclasses.field(default_factory=CommandSections)
    failures: list[str] = dataclasses.field(default_factory=list)


def examine(
    subject: Subject,
    trials: Sequence[Tensors],
    context: Path | None,
    target: Target,
    options: Options,
    journal: Journal,
) -> DeviceFindings:
    """Without trials, inputs are read or made up. `context` is where to stage a precompiled model."""
    assert target.backend is not None
    backend, found = target.backend(options), DeviceFindings()
    with contextlib.closing(Runner(backend)) as device:
        if target.compile is not None:  # An emulation too needs to know that the device has a part in it.
            journal.progress("Compiling")
            _compile(subject, device, target, options, found)
        if options.emulate and found.compiled is not None and not found.compiled.partitions:
            found.failures.append(f"--emulate: {backend.name} takes no node of this model, so all would run on the CPU")
        if options.emulate and not found.failures:
            journal.progress(f"Running on {backend.name}")
            _emulate(subject, trials, device, options, found)
    if context is not None and not found.failures:
        journal.progress("Precompiling")
        _precompile(subject, context, backend, target, options, found)
    return found


def _compile(subject: Subject, device: Runner, target: Target, options: Options, found: DeviceFindings) -> None:
    assert target.compile is not None
    try:
        found.compiled = target.compile(device, subject.written(), options)
    except RunError as error:
        failure = _explained(error, subject, device, target, options)
        found.sections["compile_failure"] = failure
        found.failures.append(sections.compile_failure_sentence(failure))


def _explained(error: RunError, subject: Subject, device: Runner, target: Target, options: Options) -> CompileFailure:
    def fails(start: Subject) -> bool:
        assert target.compile is not None
        try:
            target.compile(device, start.written(), options)
        except RunError:
            return True
        finally:
            start.discard(device)
        return False

    # Each part could hang as long again.
    node = None if isinstance(error, Timeout) else first_at_fault(subject, fails)
    if node is None:
        return {"message": str(error), "node": None, "op": None, "cause": None}
    cause = suspected_cause(node, target, options)
    return {"message": str(error), "node": label(node), "op": node.op_type, "cause": cause}


def _emulate(
    subject: Subject, trials: Sequence[Tensors], device: Runner, options: Options, found: DeviceFindings
) -> None:
    with contextlib.closing(Runner(cpu_backend(options.custom_ops))) as cpu:
        if not trials:
            subject = dataclasses.replace(subject, bridges=())
            trials = Baseline(subject, cpu, options, {}).trials
        section = sections.emulation_section(emulate(subject, trials, cpu, device))
    found.sections["emulation"] = section
    found.failures += sections.emulation_failures(section)


def _precompile(
    subject: Subject, staged: Path, backend: Backend, target: Target, options: Options, found: DeviceFindings
) -> None:
    assert target.precompile is not None and target.compile is not None
    try:
        traffic = target.precompile(backend, subject.written(), staged)
        if not staged.exists():
            raise RunError("the compiler takes no node of this model")
        with contextlib.closing(Runner(backend)) as fresh:
            target.compile(fresh, staged, options)
    except RunError as error:
        found.failures.append(f"--context: no precompiled model that loads could be written: {error}")
    else:
        found.sections["context"] = sections.context_section(str(options.context), staged.stat().st_size, traffic)
