"""Describe a model, and say why it is not all on the device."""

from __future__ import annotations

from collections.abc import Callable

from onnx_hone import pipeline
from onnx_hone.commands import common
from onnx_hone.commands.files import FileGuard
from onnx_hone.errors import HoneError
from onnx_hone.interface.initializers import suggest_freezing
from onnx_hone.interface.sizes import fix_sizes, narrow_outputs
from onnx_hone.io.load import Source, load
from onnx_hone.io.publish import scratch_folder
from onnx_hone.options import Options
from onnx_hone.report.schema import CommandSections, Report
from onnx_hone.report.sections import new_report
from onnx_hone.report.sections.device import precompiled_section
from onnx_hone.report.sections.placement import placement_section
from onnx_hone.rewrite.journal import Journal
from onnx_hone.targets.placement import Placement, predict
from onnx_hone.targets.precompiled import precompiled


def inspect(source: Source, options: Options, progress: Callable[[str], None] = lambda _: None) -> Report:
    target, journal = common.checked_target(options), common.new_journal("inspect", options, progress)
    progress("Loading")
    loaded = load(source)
    FileGuard(options).check([loaded])
    model = loaded.model
    with common.naming(loaded):
        pipeline.run_passes([fix_sizes, narrow_outputs, suggest_freezing], model, options, journal)
    described, placed, compiled = common.census_of(loaded), predict(model, target, options), None
    common.warn_of_quantization_faults(model, journal)
    failures, sections = [], CommandSections(target=options.target, input=described)
    if options.compile or options.emulate or options.measure:
        from onnx_hone.commands.device import examine
        from onnx_hone.commands.measure import measure
        from onnx_hone.running.subject import Subject

        with scratch_folder() as folder:
            subject = Subject(model, None, folder) if fix_sizes.is_wanted(options) else Subject.of(loaded, folder)
            if common.needs_device(options) and target.backend:
                device = examine(subject, (), None, target, options, journal)
                compiled, failures, sections = device.compiled, device.failures, sections | device.sections
            if options.measure:
                sections["latency"] = measure([subject], (), options, journal)
    if contexts := precompiled(model):
        sections["precompiled"] = precompiled_section(contexts)
    progress("Trying the target's rules")
    mended = _after_optimizing(source, options, journal) if placed is not None else None
    section = sections["placement"] = placement_section(placed, mended, compiled)
    left = {node.label for node in mended.cpu_nodes} if mended else None
    for found in filter(None, (section["before"], section["compiled"])):
        for node in found["cpu_nodes"]:
            node["mended"] = None if left is None else node["label"] not in left
    failures += common.npu_failures(compiled or placed, options)
    report = new_report("inspect", journal, failures, **sections)
    common.write_page(report, options)
    return report


def _after_optimizing(source: Source, options: Options, journal: Journal) -> Placement | None:
    model, trial = load(source).model, Journal()
    try:
        pipeline.run(model, options, trial)
    except HoneError as error:
        journal.warn(f"`optimize` would refuse this model: {error}")
        return None
    for warning in trial.warnings:
        journal.warn(warning)
    return predict(model, common.checked_target(options), options)
