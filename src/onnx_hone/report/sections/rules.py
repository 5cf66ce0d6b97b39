"""The rules that fired."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import FiredRule, Report
from onnx_hone.report.words import decibels, json_decibels
from onnx_hone.rewrite.journal import Journal, Step


def rules_section(journal: Journal, costs: dict[str, float]) -> list[FiredRule]:
    by_rule: dict[str, list[Step]] = {}
    for rewrite in journal.rewrites:
        by_rule.setdefault(rewrite.author.name, []).append(rewrite)
    return [
        {
            "name": name,
            "group": rewrites[0].author.group,
            "class": str(rewrites[0].author.exactness),
            "summary": rewrites[0].author.summary,
            "count": len(rewrites),
            "nodes": [str(rewrite.node) for rewrite in rewrites],
            "cost_db": json_decibels(costs[name]) if name in costs else None,
        }
        for name, rewrites in sorted(by_rule.items(), key=lambda item: -len(item[1]))
    ]


def show(report: Report) -> Iterator[Section]:
    rules = report.get("rules", [])
    width = 4 if any(rule["cost_db"] is not None for rule in rules) else 3
    rows = [
        Row([r["name"], r["class"], f"{r['count']:,}", decibels(r["cost_db"])][:width], r["nodes"], r["summary"])
        for r in rules
    ]
    yield Section("Rules", columns=["Rule", "Class", ">Fired", ">Cost"][:width], rows=rows)
