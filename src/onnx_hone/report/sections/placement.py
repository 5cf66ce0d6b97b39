"""Which nodes run on the NPU, and why the others do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import NodeOnCpu, PlacedNodes, Placements, Report
from onnx_hone.report.words import plural
from onnx_hone.targets.placement import Placement

_When: TypeAlias = Literal["before", "after", "compiled"]
_MENDED = {True: "yes", False: "no", None: ""}
_MOST_OPERATORS = 3


def placement_section(before: Placement | None, after: Placement | None, compiled: Placement | None) -> Placements:
    return {"before": _placed(before), "after": _placed(after), "compiled": _placed(compiled)}


def _placed(placement: Placement | None) -> PlacedNodes | None:
    if placement is None:
        return None
    return {
        "source": placement.source,
        "partitions": [{"nodes": len(labels)} for labels in placement.partitions],
        "cpu_nodes": [
            {"label": n.label, "op": n.op, "reason": n.reason, "behind": n.behind} for n in placement.cpu_nodes
        ],
        "unknown_nodes": [{"label": n.label, "op": n.op, "reason": n.reason} for n in placement.doubts],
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
            unknown = f", {len(placement['unknown_nodes']):,} unknown" if placement["unknown_nodes"] else ""
            section.lines.append(f"{caption}: {counts[0]}, {counts[1]} on the CPU{unknown}")
            section.strips.append((section.lines[-1], placement["segments"]))
    yield section
    shown: _When = "compiled" if placed["compiled"] else "before" if inspecting else "after"
    if placement := placed[shown]:
        width = 5 if inspecting else 4
        columns = ["Operator", ">Nodes", "Such as", "Reason", "Optimize mends it"]
        rows = [Row(row.cells[:width], row.nodes) for row in _causes(placement["cpu_nodes"])]
        yield Section(f"On the CPU ({captions[shown].lower()})", columns=columns[:width], rows=rows)
        unknown_nodes: list[NodeOnCpu] = [
            {**node, "behind": None, "mended": None} for node in placement["unknown_nodes"]
        ]
        rows = [Row(row.cells[:4], row.nodes) for row in _causes(unknown_nodes)]
        yield Section("Not known to run on the NPU", columns=columns[:4], rows=rows)


def _causes(nodes: list[NodeOnCpu]) -> Iterator[Row]:
    """One row for each reason. A node that is only behind another counts in the row of that one."""
    groups: dict[tuple[str, bool | None], list[NodeOnCpu]] = {}
    by_label = {node["label"]: node for node in nodes}
    for node in nodes:
        cause = by_label.get(node["behind"] or "", node)
        groups.setdefault((cause["reason"], cause.get("mended")), []).append(node)
    for (reason, mended), members in groups.items():
        own = [node for node in members if node["behind"] not in by_label]
        operators = list(dict.fromkeys(node["op"] for node in own))
        listed = ", ".join(operators[:_MOST_OPERATORS]) + (", ..." if operators[_MOST_OPERATORS:] else "")
        behind = f"; {plural(len(members) - len(own), 'node')} behind it too" if len(own) < len(members) else ""
        cells = [listed, f"{len(members):,}", own[0]["label"], reason + behind, _MENDED[mended]]
        yield Row(cells, [node["label"] for node in members])
