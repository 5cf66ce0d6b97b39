"""The report's section on precision, as JSON values. docs/report.md says what each key means."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from typing import Any, NamedTuple

from onnx_ir import Node

from onnx_hone.graph.nodes import label, op
from onnx_hone.precision.accuracy import Accuracy, decibels, worst
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor

_MOST_PLACES = 12
_DB_LIMIT = 999.0  # JSON has no infinity.
_POOR_DB = 15


class Loss(NamedTuple):
    node: Node
    kind: str  # "weights" or "activations"
    level: str
    noise: float


def costliest(losses: Iterable[Loss]) -> list[dict[str, Any]]:
    """Ranked by what restoring each alone would gain."""
    losses = [loss for loss in losses if loss.noise > 0]
    total = sum(loss.noise for loss in losses)
    return [
        {
            "node": label(loss.node),
            "op": op(loss.node),
            "kind": loss.kind,
            "level": loss.level,
            "share": round(loss.noise / total, 4),
            "gain_db": _json(decibels(total, max(total - loss.noise, 0))),
        }
        for loss in heapq.nlargest(_MOST_PLACES, losses, key=lambda loss: loss.noise)
    ]


def weights_share(losses: Iterable[Loss]) -> float:
    """Of the noise."""
    pairs = [(loss.noise, loss.noise * (loss.kind == "weights")) for loss in losses]
    return round(sum(own for _, own in pairs) / (sum(noise for noise, _ in pairs) or 1), 4)


def complete(g: Editor, study: Study | None) -> None:
    """Give the section every key. Without a study nothing is measured."""
    counts = dict.fromkeys(("calibration_samples", "held_out_samples", "weights_share"), 0)
    lists: dict[str, Any] = {key: [] for key in ("levels", "in_float", "costliest", "outputs")}
    unknown = dict.fromkeys(("padding_input", "goal_db", "db"))
    known = g.journal.details.get("precision", {})
    g.journal.details["precision"] = {
        "name": g.options.precision,
        "made_up": True,
        **unknown,
        **counts,
        **lists,
    } | known
    if study is not None:
        measure_result(g, study)


def measure_result(g: Editor, study: Study) -> None:
    """Measure the model as it is now on the held-out samples, and add that to the section."""
    with study.judge() as judge:
        found = judge.accuracy(g.model, study.held_out or study.calibration, "Measuring the result")
    least = worst(found)
    g.journal.details.setdefault("precision", {}).update(
        name=g.options.precision,
        calibration_samples=len(study.calibration),
        held_out_samples=len(study.held_out),
        made_up=not g.options.samples,
        padding_input=study.padding and study.padding.input,
        goal_db=g.options.min_db and _json(g.options.min_db),
        db=least and _json(least.decibels),
        outputs=[_output(accuracy) for accuracy in found],
    )
    if least is not None and least.decibels < _POOR_DB and g.options.min_db is None:
        g.journal.warn(
            f"The output '{least.part.name}' has only {least.decibels:.1f} dB. "
            "Pass --min-db 25 to widen the places that cost the most."
        )


def _output(accuracy: Accuracy) -> dict[str, Any]:
    return {
        "name": accuracy.part.name,
        "db": _json(accuracy.decibels) if accuracy.has_signal else None,
        "cosine": accuracy.cosine and round(accuracy.cosine, 6),
        "agreement": accuracy.agreement and round(accuracy.agreement, 4),
    }


def _json(value: float) -> float:
    return round(min(max(value, -_DB_LIMIT), _DB_LIMIT), 2)
