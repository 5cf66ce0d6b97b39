"""What a target that strips Q/DQ pairs did with each."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Report


def show(report: Report) -> Iterator[Section]:
    groups: dict[tuple[int, bool, str], list[str]] = {}
    for pair in report.get("pairs", []):
        groups.setdefault((pair["rule"], pair["kept"], pair["reason"]), []).append(
            f"{pair['tensor']} -> {pair['reader']}"
        )
    rows = [
        Row([f"{rule}. {reason}", "kept" if kept else "removed", f"{len(places):,}"], places)
        for (rule, kept, reason), places in sorted(groups.items())
    ]
    yield Section("Q/DQ pairs", columns=["Rule", "Pairs", ">Count"], rows=rows)
