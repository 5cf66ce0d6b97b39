"""Which nodes run on the NPU, and why the others do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import PlacedNodes, Placements, Report
from onnx_hone.report.words import plural
from onnx_hone.targets.placement import Placement

_When: TypeAlias = Literal["before", "after", "compiled"]
_MENDED = {True: "yes", False: "no", None: ""}


def placement_section(before: Placement | None, after: Placement | None, compiled: Placement | None) -> Placements:
    return {"before": _placed(before), "after": _placed(after), "compiled": _placed(compiled)}


def _placed(placement: Placement | None) -> PlacedNodes | None:
    if placement is None:
        return None
    return {
        "source": placement.source,
        "partitions": [{"nodes": len(labels)} for labels in placement.partitions],
        "cpu_nodes": [{"label": node.label, "op": node.op, "reason": node.reason} for node in placement.cpu_nodes],
        "segments": [{"on_npu": on_npu, "nodes": count} for on_npu, count in placement.segments],
    }


def show(report: Report) -> Iterator[Section]:
    if "placement" not in report:
        return
    placed = report["placement"]
    inspecting = report["command"] == "inspect"
    captions: dict[_When, str] = {
        "before": "As it is, predicted" if inspecting else "Before, predicted",
        "after": "After optimize, predicted" if inspecting else "After, predicted",
        "compiled": "As it is, from the compiler" if inspecting else "After, from the compiler",
    }
    section = Section(f"Placement on {report.get('target')}")
    for when, caption in captions.items():
        if placement := placed[when]:
            counts = plural(len(placement["partitions"]), "NPU partition"), plural(len(placement["cpu_nodes"]), "node")
            section.lines.append(f"{caption}: {counts[0]}, {counts[1]} on the CPU")
            section.strips.append((section.lines[-1], placement["segments"]))
    yield section
    shown: _When = "compiled" if placed["compiled"] else "before" if inspecting else "after"
    groups: dict[tuple[str, str, bool | None], list[str]] = {}
    for node in placement["cpu_nodes"] if (placement := placed[shown]) else []:
        groups.setdefault((node["op"], node["reason"], node.get("mended")), []).append(node["label"])
    width = 5 if inspecting else 4
    rows = [
        Row([name, f"{len(nodes):,}", nodes[0], reason, _MENDED[mended]][:width], nodes)
        for (name, reason, mended), nodes in groups.items()
    ]
    columns = ["Operator", ">Nodes", "Such as", "Reason", "Optimize mends it"][:width]
    yield Section(f"On the CPU ({captions[shown].lower()})", columns=columns, rows=rows)
