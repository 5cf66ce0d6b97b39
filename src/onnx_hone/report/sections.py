"""Turn what a run found into the JSON values of the report. docs/report.md describes them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_hone.options import FLAGS, Options
from onnx_hone.pipeline import catalog
from onnx_hone.report import Report
from onnx_hone.report.words import DB_LIMIT
from onnx_hone.rewrite.journal import Journal, Step
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import Rule
from onnx_hone.version import __version__

if TYPE_CHECKING:
    from onnx_hone.running.compare import Difference
    from onnx_hone.targets.placement import Placement
    from onnx_hone.verification.audit import Findings


FORMAT = 1


def new_report(command: str, journal: Journal, failures: Sequence[str], **sections: Any) -> Report:
    return {
        "format": FORMAT,
        "version": __version__,
        "command": command,
        "ok": not failures,
        "failures": list(failures),
        "warnings": [*journal.warnings, *journal.failures],
        "hints": journal.hints,
        "changes": journal.changes,
        **sections,
        **journal.details,
    }


def decibels(value: float) -> float:
    return -DB_LIMIT if math.isnan(value) else round(min(max(value, -DB_LIMIT), DB_LIMIT), 2)


def rules_section(journal: Journal, costs: dict[str, float]) -> list[Report]:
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
            "nodes": [rewrite.node for rewrite in rewrites],
            "cost_db": decibels(costs[name]) if name in costs else None,
        }
        for name, rewrites in sorted(by_rule.items(), key=lambda item: -len(item[1]))
    ]


def placement_section(before: Placement | None, after: Placement | None, compiled: Placement | None) -> Report:
    placements = {"before": before, "after": after, "compiled": compiled}
    return {when: placement.to_json() if placement else None for when, placement in placements.items()}


def difference_section(difference: Difference) -> Report:
    return {
        "name": difference.name,
        "identical": difference.is_identical,
        "largest_error": min(difference.largest_error, np.finfo(float).max.item()),
        "db": decibels(difference.decibels),
        "mismatch": difference.mismatch,
    }


def verification_section(findings: Findings | None) -> Report:
    section: Report = {"status": "skipped", "reason": None, "tolerance": None, "runs": [], "outputs": []}
    section |= {"steps": None, "culprit": None, "reference": None}
    if findings is None:
        return section
    verdict = findings.verdict
    section |= {
        "status": verdict.status,
        "reason": verdict.reason,
        "tolerance": verdict.tolerance and str(verdict.tolerance),
    }
    for trial in findings.trials:
        section["runs"].append({name: list(getattr(data, "shape", ())) for name, data in trial.items()})
    section["outputs"] = [difference_section(d) | {"equal": d not in verdict.rejected} for d in verdict.outputs]
    section["steps"] = verdict.steps
    if culprit := findings.culprit:
        section["culprit"] = _culprit_section(culprit)
    if findings.reference:
        section["reference"] = dict(zip(("before_db", "after_db"), map(decibels, findings.reference), strict=True))
    return section


def _culprit_section(step: Step) -> Report:
    """The `flag` avoids the step. That of a flag's own pass is the flag to leave out."""
    author = step.author
    own = [FLAGS[name].name for name in author.options] if isinstance(author, Pass) else []
    return {"rule": author.name, "node": step.node, "op": step.op, "flag": " or ".join(own) or f"--skip {author.name}"}


def _blame(culprit: Report) -> str:
    advice = "Pass {flag}" if culprit["flag"].startswith("--skip") else "Leave out {flag}"
    cause = (
        "The rule {rule} first changes it, at node '{node}' ({op})" if culprit["node"] else "The pass {rule} changes it"
    )
    return f". {cause}. {advice}".format_map(culprit)


def why_section(journal: Journal, options: Options) -> list[Report]:
    fired = Counter(step.author.name for step in journal.steps)
    return [
        {
            "rule": rule.name,
            "operators": sorted(rule.ops) if isinstance(rule, Rule) else [],
            "idle": catalog.why_idle(rule, options),
            "fired": fired[rule.name],
            "declined": [asdict(decline) for decline in journal.declines[rule.name].values()],
        }
        for rule in catalog.rules_named(options.why, options)
    ]


def verification_failures(section: Report, strict: bool, min_db: float | None) -> list[str]:
    if section["status"] == "failed":
        blame = _blame(section["culprit"]) if section["culprit"] else ""
        return [f"The results differ: {section['reason']}{blame}"]
    if section["status"] == "not verified" and (strict or min_db is not None):
        return [f"Not verified, which {'--strict' if strict else '--min-db'} does not accept: {section['reason']}"]
    return []
