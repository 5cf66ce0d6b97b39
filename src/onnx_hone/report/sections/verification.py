"""How far the results are apart, and which step is at fault."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from onnx_hone.options import FLAGS
from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Culprit, OutputDifference, Report, TensorDifference, Verification
from onnx_hone.report.words import DB_LIMIT, decibels, json_decibels, shape_text
from onnx_hone.rewrite.journal import Step
from onnx_hone.rewrite.passes import Pass
from onnx_hone.wording import plural

if TYPE_CHECKING:
    from onnx_hone.running.compare import Difference
    from onnx_hone.verification.audit import Findings

_MOST_SHAPES = 8
_UNMOVED = "a lossy step ran, but changed no output on the inputs tried"


def difference_section(difference: Difference) -> TensorDifference:
    return {
        "name": difference.name,
        "identical": difference.is_identical,
        "largest_error": min(difference.largest_error, np.finfo(float).max.item()),
        "db": json_decibels(difference.decibels),
        "mismatch": difference.mismatch,
    }


def verification_section(findings: Findings | None, left_out: Sequence[Findings] = ()) -> Verification:
    """`left_out` are the failures of earlier attempts, whose culprits this one did without."""
    section = Verification(
        status="skipped", reason=None, tolerance=None, runs=[], extra_runs=0, outputs=[], own_db=None, steps=None,
        loss_db=None, left_out=[], culprit=None, reference=None,
    )  # fmt: skip
    if findings is None:
        return section
    verdict, outcome, chosen = findings.verdict, findings.verdict.outcome, findings.baseline.chosen
    section["status"], section["reason"], section["steps"] = verdict.status, verdict.reason, verdict.steps
    section["tolerance"] = str(verdict.tolerance) if verdict.tolerance else None
    section["runs"], section["extra_runs"] = chosen.usual.shapes, len(chosen.extra.shapes)
    section["outputs"] = [{**difference_section(d), "equal": d not in outcome.rejected} for d in outcome.outputs]
    section["own_db"] = None if outcome.own_decibels is None else json_decibels(outcome.own_decibels)
    section["loss_db"] = None if verdict.loss is None else json_decibels(verdict.loss)
    section["left_out"] = [_culprit_section(failure.culprit) for failure in left_out if failure.culprit]
    if culprit := findings.culprit:
        section["culprit"] = _culprit_section(culprit)
    if findings.reference:
        before, after = map(json_decibels, findings.reference)
        section["reference"] = {"before_db": before, "after_db": after}
    return section


def left_out_warning(failure: Findings) -> str:
    assert failure.culprit is not None
    name, node = failure.culprit.author.name, failure.culprit.node
    return (
        f"The rule {name} was left out{f', for what it did at node {node!r}' if node else ''}: "
        f"{failure.verdict.reason}. Pass --skip {name} to save the time of finding that out."
    )


def summary(found: Verification) -> str:
    """For the last line. A lossy result is never just "verified"."""
    if found["status"] != "passed":
        return {"failed": "the results differ", "skipped": "verification skipped"}.get(found["status"], "not verified")
    loss = found["loss_db"]
    if loss is None:
        return "verified"
    told = _UNMOVED if loss >= DB_LIMIT else f"lossy: {loss:.1f} dB"
    if reference := found["reference"]:
        before, after = decibels(reference["before_db"]), decibels(reference["after_db"])
        return f"{told}; against the reference {before} -> {after}"
    return told if loss >= DB_LIMIT else f"{told} against the input model"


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
    extra = f" and {plural(found['extra_runs'], 'variation')}" if found["extra_runs"] else ""
    inputs = f"{plural(len(found['runs']), 'input')}{extra}"
    lines = [f"{found['status'].capitalize()} on {inputs}, tolerance: {found['tolerance']}"]
    runs = ([f"{name} {shape_text(sizes)}" for name, sizes in run.items()] for run in found["runs"])
    kinds = list(dict.fromkeys(f"  {', '.join(shapes[:3])}{', ...' if len(shapes) > 3 else ''}" for shapes in runs))
    lines += kinds if len(kinds) <= _MOST_SHAPES else [*kinds[:_MOST_SHAPES], "  ..."]
    if (own := found["own_db"]) is not None and own < DB_LIMIT:
        lines.append(f"Disturbed by as much as rounding would, the original is {own:.1f} dB from itself")
    if found["steps"]:
        lines.append(f"Step by step, from equal values, {found['steps']:,} tensors agree")
    if reference := found["reference"]:
        before, after = decibels(reference["before_db"]), decibels(reference["after_db"])
        lines.append(f"Against the reference: {before} before, {after} after")
    if first := found.get("first_difference"):
        lines.append("The models first part at tensor '{name}', made by node '{node}' ({op})".format_map(first))
    worst_first = sorted(found["outputs"], key=lambda output: (output["equal"], output["db"]))
    rows = [Row([o["name"], f"{o['largest_error']:.3g}", decibels(o["db"]), _judgement(o)]) for o in worst_first]
    yield Section("Verification", lines, ["Output", ">Largest error", ">Signal to noise", "Result"], rows)
    rows = [Row([loss["name"], loss["op"], decibels(loss["db"])]) for loss in found.get("largest_losses", [])]
    if "blame" not in report:  # Which says it better.
        yield Section("Tensors that lose the most", columns=["Tensor", "Operator", ">Signal to noise"], rows=rows)


def _judgement(output: OutputDifference) -> str:
    return "ok" if output["equal"] else output["mismatch"] or "differs"
