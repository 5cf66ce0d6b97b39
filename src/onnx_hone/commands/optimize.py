"""Optimize a model, check the result, and only then put it in its place."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
import onnx_ir as ir

from onnx_hone import pipeline
from onnx_hone.commands import common
from onnx_hone.commands.files import FileGuard, model_files, surplus_shards
from onnx_hone.interface.outputs import choose_outputs
from onnx_hone.interface.sizes import fix_sizes
from onnx_hone.io import save
from onnx_hone.io.load import Loaded, Source, is_text, load
from onnx_hone.io.publish import publish, scratch_folder, staging_folder
from onnx_hone.io.slots import tensor_slots
from onnx_hone.options import Options, StrPath
from onnx_hone.report.census import census
from onnx_hone.report.schema import CommandSections, Latency, Report
from onnx_hone.report.sections import new_report
from onnx_hone.report.sections.placement import placement_section
from onnx_hone.report.sections.precision import goal_failures
from onnx_hone.report.sections.rules import rules_section
from onnx_hone.report.sections.shards import shards_section
from onnx_hone.report.sections.verification import left_out_warning, verification_failures, verification_section
from onnx_hone.report.sections.why import why_section
from onnx_hone.rewrite.journal import Journal
from onnx_hone.targets import find_target
from onnx_hone.targets.placement import Placement, predict

if TYPE_CHECKING:
    from onnx_hone.running.runner import Runner
    from onnx_hone.running.subject import Subject
    from onnx_hone.verification.audit import Findings


@dataclass
class Result:
    """An optimized model. Until it is saved, its large weights are read from the input's files."""

    model: ir.Model
    report: Report
    _storage: save.Storage = field(repr=False)
    _loaded: Loaded = field(repr=False)
    _guard: FileGuard = field(repr=False)

    def to_proto(self) -> onnx.ModelProto:
        """The model with all its weights in memory."""
        return save.to_proto(self.model)

    def save(self, path: StrPath) -> None:
        """Write the model, and its data files if it has any. From then on its weights are read from there."""
        out = Path(path)
        _guard_early(self._guard, self._loaded, out, self._storage)
        with staging_folder(out) as folder:
            files = save.write(self.model, folder / out.name, self._storage)
            _put_in_place(files, out, self._storage, self._guard, self._loaded)
        self._loaded = load(out)
        for (*_, put), (_, tensor, _) in zip(tensor_slots(self.model), tensor_slots(self._loaded.model), strict=True):
            put(tensor)


def optimize(
    source: Source, options: Options, out: Path | None = None, progress: Callable[[str], None] = lambda _: None
) -> Result:
    """With `out`, the model is written there if every check passes."""
    left_out: list[Findings] = []
    while (result := _attempt(source, options, out, progress, left_out)) is None:
        options = replace(options, skip=[*options.skip, left_out[-1].rule_to_leave_out or ""])
    return result


def _attempt(
    source: Source, options: Options, out: Path | None, progress: Callable[[str], None], left_out: list[Findings]
) -> Result | None:
    """None if verification finds one of our own rules at fault. Its findings are then added to `left_out`."""
    target, journal = common.checked_target(options), common.new_journal("optimize", options, progress)
    journal.warnings += map(left_out_warning, left_out)
    progress("Loading")
    loaded = load(source)
    model = loaded.model
    is_external = bool(loaded.data_files or options.data_file or options.shard_size)
    storage = save.Storage(is_external, options.embed, options.data_file, options.shard_bytes)
    guard = FileGuard(options)
    _guard_early(guard, loaded, out, storage)
    context_staging = contextlib.nullcontext() if options.context is None else staging_folder(Path(options.context))
    with (
        context_staging as context_folder,
        scratch_folder() if out is None else staging_folder(out) as folder,
        _verifying_runner(loaded, folder, options) as runner,
    ):
        before = common.census_of(loaded)
        with common.naming(loaded):
            placed_before = _placement_before(source, model, options)
            pipeline.run(model, options, journal)
        common.warn_of_quantization_faults(model, journal, lambda: _cut_input(source, options))

        progress("Writing")
        files = _write(model, folder, out, storage, options, journal)
        size = sum(file.stat().st_size for file in files) if files else save.size_if_embedded(model)

        findings = _verify(source, _subject(model, files[-1], journal), options, journal, runner) if runner else None
        if findings and findings.rule_to_leave_out and findings.rule_to_leave_out not in options.skip:
            left_out.append(findings)
            return None
        verification = verification_section(findings, left_out)
        failures = verification_failures(verification, options.strict, options.min_db)
        if options.avoid:
            from onnx_hone.pipeline import avoid

            failures += avoid.failures(model, options, journal)
        failures += goal_failures(journal.details.get("precision"))
        placed, compiled, device_sections = predict(model, target, options), None, CommandSections()
        context = context_folder and context_folder / "context.onnx"
        if common.needs_device(options):
            from onnx_hone.commands.device import examine

            trials = findings.trials if findings else ()
            device = examine(_subject(model, files[-1], journal), trials, context, target, options, journal)
            compiled, device_sections, failures = device.compiled, device.sections, failures + device.failures
        failures += common.npu_failures(compiled or placed, options)
        if options.measure:
            device_sections["latency"] = _measure(
                source, _subject(model, files[-1], journal), findings, options, journal
            )
        report = new_report(
            "optimize",
            journal,
            failures,
            target=options.target,
            input=before,
            output=census(model, out, size),
            rules=rules_section(journal, findings.costs if findings else {}),
            verification=verification,
            placement=placement_section(placed_before, placed, compiled),
        )
        report.update(device_sections)  # type: ignore[typeddict-item]
        if options.shard_size and out is not None:
            report["shards"] = shards_section(files[:-1])
        if options.why:
            report["why"] = why_section(journal, options)
        common.write_page(report, options)
        if out is not None and not failures:
            _put_in_place(files, out, storage, guard, loaded)
        if context is not None and options.context is not None and not failures:
            publish([context], Path(options.context))
    return Result(model, report, storage, loaded, guard)


def _write(
    model: ir.Model, folder: Path, out: Path | None, storage: save.Storage, options: Options, journal: Journal
) -> list[Path]:
    """The staged files, the model's last. There are none if nothing would read them."""
    if options.embed or (options.data_file and not options.shard_size):
        journal.changes.append(f"The weights are in {options.data_file or 'the model file itself'}.")
    if out is None and not (options.verify or options.embed or options.measure or common.needs_device(options)):
        return []
    return save.write(model, folder / (out.name if out else "model.onnx"), storage, journal.warn)


def _cut_input(source: Source, options: Options) -> ir.Model:
    model = load(source).model
    pipeline.run_passes([choose_outputs], model, options, Journal())
    return model


def _placement_before(source: Source, model: ir.Model, options: Options) -> Placement | None:
    """At the sizes asked for, since with free ones nothing would be on the NPU."""
    target = find_target(options.target)
    if (target.refusal or target.placement) and fix_sizes.is_wanted(options):
        model = load(source).model
        pipeline.run_passes([fix_sizes], model, options, Journal())
    return predict(model, target, options)


@contextlib.contextmanager
def _verifying_runner(loaded: Loaded, scratch: Path, options: Options) -> Iterator[Runner | None]:
    """It loads the input while the rules run, unless that would hold its memory all through `--precision`."""
    if not options.verify:
        yield None
        return
    from onnx_hone.running.runner import Runner, cpu_backend
    from onnx_hone.running.subject import Subject

    with contextlib.closing(Runner(cpu_backend(options.custom_ops, arena=not options.precision))) as runner:
        if not options.precision:
            runner.start(Subject.of(loaded, scratch).own_file)
        yield runner


def _verify(source: Source, written: Subject, options: Options, journal: Journal, runner: Runner) -> Findings:
    from onnx_hone.verification.audit import Audit

    journal.progress("Verifying")
    with contextlib.closing(runner):  # Now, since Windows cannot move a file that it has open.
        return Audit(source, written, options, journal, runner).examine()


def _measure(
    source: Source, result: Subject, findings: Findings | None, options: Options, journal: Journal
) -> Latency | None:
    from onnx_hone.commands.measure import measure
    from onnx_hone.verification.audit import original

    before = findings.baseline.subject if findings else original(source, options, result.scratch)
    return measure([before, result], findings.trials if findings else (), options, journal)


def _subject(model: ir.Model, file: Path, journal: Journal) -> Subject:
    """The result as it was written, with a folder beside it for altered copies."""
    from onnx_hone.running.subject import Subject

    scratch = file.parent / f"{file.name}.copies"
    scratch.mkdir(exist_ok=True)
    if is_text(file):
        return Subject.of(load(file), scratch, journal.bridges)
    return Subject(model, file, scratch, journal.bridges)


def _guard_early(guard: FileGuard, loaded: Loaded, out: Path | None, storage: save.Storage) -> None:
    """Refuse before any work what is sure to clash."""
    has_data_file = out is not None and storage.external and not storage.embed and not is_text(out)
    data_names = [storage.data_name(out)] if out is not None and has_data_file else []
    guard.check([loaded], [] if out is None else model_files(loaded, out, data_names))


def _put_in_place(files: list[Path], out: Path, storage: save.Storage, guard: FileGuard, loaded: Loaded) -> None:
    """Only now is it known whether the weights need a file of their own."""
    guard.check([loaded], model_files(loaded, out, [file.name for file in files[:-1]]))
    surplus = surplus_shards(out, storage, len(files) - 1, guard, loaded)
    publish(files, out)
    for shard in surplus:
        with contextlib.suppress(OSError):  # The new model is whole, and a file too many does it no harm.
            shard.unlink()
