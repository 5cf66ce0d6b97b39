"""Lay a report out: which sections it shows in which order, and the line that sums it up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from onnx_hone.report.layout import Section
from onnx_hone.report.schema import Report
from onnx_hone.report.sections import (
    device,
    latency,
    models,
    pairs,
    placement,
    precision,
    rules,
    shards,
    verification,
    why,
)
from onnx_hone.report.words import file_size
from onnx_hone.wording import plural


def _changes_and_hints(report: Report) -> Iterator[Section]:
    yield Section("Changes", report["changes"])
    yield Section("Hints", report["hints"])


_SUBJECTS: list[Callable[[Report], Iterable[Section]]] = [
    models.show,
    rules.show,
    why.show,
    pairs.show,
    placement.show,
    shards.show,
    _changes_and_hints,
    verification.show,
    precision.show,
    device.show,
    latency.show,
]


def outline(report: Report) -> list[Section]:
    return [section for show in _SUBJECTS for section in show(report) if section.lines or section.rows]


def headline(report: Report) -> str:
    timed = report.get("latency")
    return f"{_outcome(report)}, {latency.summary(timed)}" if timed else _outcome(report)


def _outcome(report: Report) -> str:
    if report["command"] == "inspect":
        return f"{report['input']['path'] or 'The model'}: {plural(models.node_count(report['input']), 'node')}"
    checked, loss = verification.summary(report["verification"]), report["verification"]["loss_db"]
    if report["command"] == "verify":
        agreement = "The results are equal" if loss is None else f"The results agree to {loss:.1f} dB"
        return agreement if report["ok"] else checked.capitalize()
    if "precision" in report and report["verification"]["status"] != "failed":
        figure = precision.summary(report["precision"])
        checked = figure if report["verification"]["status"] == "passed" else f"{figure}, {checked}"
    before, after = report["input"], report["output"]
    outcome = "Not written" if not report["ok"] else f"Wrote {after['path']}" if after["path"] else "Optimized"
    sizes = f"{file_size(before['bytes'])} -> {file_size(after['bytes'])}"
    nodes = f"{models.node_count(before):,} -> {plural(models.node_count(after), 'node')}"
    return f"{outcome}: {nodes}, {sizes}, {checked}"
