"""How far the results are apart, and which step is at fault."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from onnx_hone.options import FLAGS
from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Culprit, OutputDifference, Report, TensorDifference, Verification
from onnx_hone.report.words import decibels, json_decibels, plural, shape_text
from onnx_hone.rewrite.journal import Step
from onnx_hone.rewrite.passes import Pass

if TYPE_CHECKING:
    from onnx_hone.running.compare import Difference
    from onnx_hone.verification.audit import Findings


def difference_section(difference: Difference) -> TensorDifference:
    return {
        "name": difference.name,
        "identical": difference.is_identical,
        "largest_error": min(difference.largest_error, np.finfo(float).max.item()),
        "db": json_decibels(difference.decibels),
        "mismatch": difference.mismatch,
    }


def verification_section(findings: Findings | None) -> Verification:
    section = Verification(
        status="skipped", reason=None, tolerance=None, runs=[], outputs=[], steps=None, culprit=None, reference=None
    )
    if findings is None:
        return section
    verdict = findings.verdict
    section["status"], section["reason"], section["steps"] = verdict.status, verdict.reason, verdict.steps
    section["tolerance"] = str(verdict.tolerance) if verdict.tolerance else None
    for trial in findings.trials:
        section["runs"].append({name: list(getattr(data, "shape", ())) for name, data in trial.items()})
    section["outputs"] = [{**difference_section(d), "equal": d not in verdict.rejected} for d in verdict.outputs]
    if culprit := findings.culprit:
        section["culprit"] = _culprit_section(culprit)
    if findings.reference:
        before, after = map(json_decibels, findings.reference)
        section["reference"] = {"before_db": before, "after_db": after}
    return section


def _culprit_section(step: Step) -> Culprit:
    """The `flag` avoids the step. That of a flag's own pass is the flag to leave out."""
    author = step.author
    own = [FLAGS[name].name for name in author.options] if isinstance(author, Pass) else []
    return {"rule": author.name, "node": step.node, "op": step.op, "flag": " or ".join(own) or f"--skip {author.name}"}


def verification_failures(section: Verification, strict: bool, min_db: float | None) -> list[str]:
    if section["status"] == "failed":
        blame = _blame(section["culprit"]) if section["culprit"] else ""
        return [f"The results differ: {section['reason']}{blame}"]
    if section["status"] == "not verified" and (strict or min_db is not None):
        return [f"Not verified, which {'--strict' if strict else '--min-db'} does not accept: {section['reason']}"]
    return []


def _blame(culprit: Culprit) -> str:
    advice = "Pass {flag}" if culprit["flag"].startswith("--skip") else "Leave out {flag}"
    cause = (
        "The rule {rule} first changes it, at node '{node}' ({op})" if culprit["node"] else "The pass {rule} changes it"
    )
    return f". {cause}. {advice}".format_map(culprit)


def show(report: Report) -> Iterator[Section]:
    if "verification" not in report:
        return
    found = report["verification"]
    if found["status"] in ("skipped", "not verified"):
        yield Section("Verification", [f"Not verified: {found['reason'] or '--no-verify was passed'}"])
        return
    lines = [
        f"{found['status'].capitalize()} on {plural(len(found['runs']), 'input')}, tolerance: {found['tolerance']}"
    ]
    runs = ([f"{name} {shape_text(sizes)}" for name, sizes in run.items()] for run in found["runs"])
    lines += dict.fromkeys(f"  {', '.join(shapes[:3])}{', ...' if len(shapes) > 3 else ''}" for shapes in runs)
    if found["steps"]:
        lines.append(f"The model amplifies rounding, so it was compared step by step: {found['steps']:,} tensors agree")
    if reference := found["reference"]:
        before, after = decibels(reference["before_db"]), decibels(reference["after_db"])
        lines.append(f"Against the reference: {before} before, {after} after")
    if first := found.get("first_difference"):
        lines.append("The models first part at tensor '{name}', made by node '{node}' ({op})".format_map(first))
    worst_first = sorted(found["outputs"], key=lambda output: (output["equal"], output["db"]))
    rows = [Row([o["name"], f"{o['largest_error']:.3g}", decibels(o["db"]), _judgement(o)]) for o in worst_first]
    yield Section("Verification", lines, ["Output", ">Largest error", ">Signal to noise", "Result"], rows)
    rows = [Row([loss["name"], loss["op"], decibels(loss["db"])]) for loss in found.get("largest_losses", [])]
    yield Section("Tensors that lose the most", columns=["Tensor", "Operator", ">Signal to noise"], rows=rows)


def _judgement(output: OutputDifference) -> str:
    return "ok" if output["equal"] else output["mismatch"] or "differs"
