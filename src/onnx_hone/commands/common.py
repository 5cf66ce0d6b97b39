"""What the commands share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx_ir as ir

from onnx_hone.analysis.suspicious_scales import suspicious_scales
from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import DQ, op, walk
from onnx_hone.io.load import Loaded
from onnx_hone.io.save import size_if_embedded
from onnx_hone.options import FLAGS, Options
from onnx_hone.report.census import census
from onnx_hone.report.schema import Census, Report
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rules.masks import ruined_masks
from onnx_hone.targets import find_target
from onnx_hone.targets.placement import Placement
from onnx_hone.targets.target import Target
from onnx_hone.wording import plural


def census_of(loaded: Loaded) -> Census:
    if loaded.path is None:
        return census(loaded.model, None, size_if_embedded(loaded.model))
    return census(loaded.model, loaded.path, sum(path.stat().st_size for path in (loaded.path, *loaded.data_files)))


@contextlib.contextmanager
def naming(loaded: Loaded) -> Iterator[None]:
    """Put the model's name in front of an error's message."""
    try:
        yield
    except HoneError as error:
        raise HoneError(f"{loaded.name}: {error}") from error


def new_journal(command: str, options: Options, progress: Callable[[str], None]) -> Journal:
    """Python takes every keyword for every command, so one that this command has no use for is warned of."""
    journal = Journal(progress=progress)
    find_target(options.target)
    for name, flag in FLAGS.items():
        if command not in flag.commands and options.is_set(name):
            journal.warn(f"The option {name} is for {' and '.join(flag.commands)}, and not meant for {command}.")
    return journal


def checked_target(options: Options) -> Target:
    target = find_target(options.target)
    target.check_options(options)
    if options.compile and target.compile is None:
        raise HoneError(f"--compile: the target {target.name} has no compiler that runs without a device")
    if options.context is not None and target.precompile is None:
        raise HoneError(f"--context: the target {target.name} has no precompiled models")
    if options.emulate and target.backend is None:
        raise HoneError(f"--emulate needs a --target with a back end of its own, not {target.name}")
    if needs_device(options) and target.backend is not None:
        target.backend(options)  # So that a missing package is told before the work.
    if (options.soc or (options.require_npu and target.placement is None)) and target.refusal is None:
        raise HoneError(f"{'--soc' if options.soc else '--require-npu'} needs an NPU as --target, not {target.name}")
    return target


def needs_device(options: Options) -> bool:
    return options.compile or options.emulate or options.context is not None


def warn_of_quantization_faults(
    model: ir.Model, journal: Journal, load_input: Callable[[], ir.Model] | None = None
) -> None:
    if not any(op(node) == DQ for node in walk(model.graph)):
        return
    if ruined := ruined_masks(model):
        journal.warn(
            f"An attention mask's huge constant has ruined the scale of {plural(len(ruined), 'tensor')}, such as "
            f"'{ruined[0]}': every real score rounds to zero, so the model runs but is wrong. Pass --repair-masks."
        )
    for warning in suspicious_scales(model, load_input):
        journal.warn(warning)


def npu_failures(placement: Placement | None, options: Options) -> list[str]:
    if not options.require_npu or placement is None or placement.is_all_on_npu:
        return []
    if placement.doubts and len(placement.partitions) == 1 and not placement.cpu_nodes:
        first = placement.doubts[0]
        return [
            f"--require-npu is not met: it is not known whether the NPU takes node '{first.label}' ({first.op}), since "
            f"{first.reason}" + (". Pass --compile to ask the compiler" if find_target(options.target).compile else "")
        ]
    judge = "the compiler makes" if placement.source == "compiler" else "the prediction is"
    counts = plural(len(placement.partitions), f"{placement.device} partition")
    counts += f" and {plural(len(placement.cpu_nodes), 'node')} on the CPU"
    if placement.copies_back:
        counts += f", which waits for {', '.join(repr(copy.tensor) for copy in placement.copies_back)}"
    return [f"--require-npu is not met: {judge} {counts}"]


def write_page(report: Report, options: Options) -> None:
    if options.html is None:
        return
    from onnx_hone.report.page import render_page

    try:
        Path(options.html).write_text(render_page(report), encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise HoneError(f"{options.html}: cannot write the page: {error.strerror}") from error
