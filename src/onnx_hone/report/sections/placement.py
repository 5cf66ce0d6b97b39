"""Which nodes run on the device, and why the others do not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, TypeAlias

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import CopyBack, NodeOnCpu, PlacedNodes, Placements, Report
from onnx_hone.targets import placement as placements
from onnx_hone.targets.placement import Placement
from onnx_hone.wording import plural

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
        "device": placement.device,
        "copies_back": None if placement.copies_back is None else list(map(_copy_back, placement.copies_back)),
    }


def _copy_back(copy: placements.CopyBack) -> CopyBack:
    return {"tensor": copy.tensor, "node": copy.reader.label, "op": copy.reader.op, "reason": copy.reader.reason}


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
            section.device = placement["device"]
            section.lines.append(f"{caption}: {_counts(placement)}")
            section.strips.append((section.lines[-1], placement["segments"]))
    yield section
    shown: _When = "compiled" if placed["compiled"] else "before" if inspecting else "after"
    if placement := placed[shown]:
        width = 5 if inspecting else 4
        columns = ["Operator", ">Nodes", "Such as", "Reason", "Optimize mends it"]
        if copies := placement["copies_back"]:
            mended = {node["label"]: node.get("mended") for node in placement["cpu_nodes"]}
            readers: list[NodeOnCpu] = [
                {
                    "label": c["node"],
                    "op": c["op"],
                    "reason": c["reason"],
                    "behind": None,
                    "mended": mended.get(c["node"]),
                }
                for c in copies
            ]
            rows = [Row(row.cells[:width], row.nodes) for row in _causes(readers)]
            yield Section(f"Waiting for a copy back from the {placement['device']}", columns=columns[:width], rows=rows)
        rows = [Row(row.cells[:width], row.nodes) for row in _causes(placement["cpu_nodes"])]
        yield Section(f"On the CPU ({captions[shown].lower()})", columns=columns[:width], rows=rows)
        unknown_nodes: list[NodeOnCpu] = [
            {**node, "behind": None, "mended": None} for node in placement["unknown_nodes"]
        ]
        rows = [Row(row.cells[:4], row.nodes) for row in _causes(unknown_nodes)]
        yield Section(f"Not known to run on the {placement['device']}", columns=columns[:4], rows=rows)


def _counts(placement: PlacedNodes) -> str:
    counts = [
        plural(len(placement["partitions"]), f"{placement['device']} partition"),
        f"{plural(len(placement['cpu_nodes']), 'node')} on the CPU",
    ]
    if placement["copies_back"] is not None:
        counts.append(f"{plural(len(placement['copies_back']), 'tensor')} copied back")
    if placement["unknown_nodes"]:
        counts.append(f"{len(placement['unknown_nodes']):,} unknown")
    return ", ".join(counts)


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
