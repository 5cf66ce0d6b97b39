"""Calibrate, give each place its level, and write the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from onnx_ir import DataType, Node

from onnx_hone.analysis.units import is_float_operator
from onnx_hone.graph.nodes import label, op
from onnx_hone.io.publish import scratch_folder
from onnx_hone.precision import summary
from onnx_hone.precision.goal import Choice
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.scheme import FLOAT, Level, Scheme
from onnx_hone.precision.search import search
from onnx_hone.precision.static.estimates import Estimates
from onnx_hone.precision.static.exempt import beyond_float16, exemptions
from onnx_hone.precision.static.masks import mask_floors
from onnx_hone.precision.static.places import Place, Places
from onnx_hone.precision.static.plan import Plan, Planner
from onnx_hone.precision.static.write import hide_misread_units, hold_in_float, write_plan
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor

_ON_THE_CPU = (
    "To get these figures on ONNX Runtime's CPU, set session.disable_quant_qdq to 1. Its own integer kernels round "
    "more, and saturate on x86 without VNNI. --target ort-cpu quantizes for them."
)


def quantize(g: Editor, study: Study, scheme: Scheme) -> None:
    graph = g.model.graph
    with scratch_folder() as folder:
        calibration = Calibration(g.model, study, folder)
        floors = mask_floors(calibration)
        exempt = exemptions(g.model, calibration, scheme, kept_in_float(g, study.model), floors)
        overflowing = beyond_float16(graph, calibration) if scheme.floats_have_16_bits else set()
        planner = Planner(Places(graph, scheme, exempt, overflowing), calibration, scheme, floors)
        estimates = Estimates(planner)
        for done, place in enumerate(places := planner.places.all):
            g.journal.progress(f"Rounding weights: operator {done + 1} of {len(places)}")
            estimates.weight_noise(place, place.levels[0])
        estimates.widen_unequal_concats()
        choice = (0,) * len(places)
        if g.options.min_db is not None and places:
            choice = _search(g, study, planner, estimates, g.options.min_db)
        levels = _levels(planner, choice)
        plan = planner.plan(levels)
        losses = list(_losses(estimates, levels))
    if not plan.operands and g.options.min_db is None:
        g.journal.warn(f"--precision {g.options.precision} found nothing to quantize.")
    if any(place.has_weight and level.weights == DataType.INT8 for place, level in levels.items()):
        g.journal.hints.append(_ON_THE_CPU)
    _warn_of_idle_tensors(g, calibration, plan)
    if unsafe := [place.node for place, level in levels.items() if not level.activations and place.node in overflowing]:
        g.journal.warn(
            f"Node '{label(unsafe[0])}' stays in float, and on the samples its values exceed the device's float16. The "
            "figures are the CPU's and do not show that. Scale those values down in the float model."
        )
    g.journal.details["precision"] = {
        "levels": _shares(estimates, levels),
        "costliest": summary.costliest(losses),
        "weights_share": summary.weights_share(losses),
        "in_float": _in_float(exempt, planner, plan),
    }
    write_plan(g, plan, list(graph))
    widened = [place.node for place, level in levels.items() if level is FLOAT and place.has_weight]
    hold_in_float(g, {*widened, *filter(is_float_operator, exempt)})
    if scheme.is_portable:
        hide_misread_units(g)


def _warn_of_idle_tensors(g: Editor, calibration: Calibration, plan: Plan) -> None:
    rounded = {*plan.results, *(node.inputs[index] for node, index in plan.operands)}
    idle = [value for value, seen in calibration.histograms.items() if seen.is_idle and value in rounded]
    if idle:
        g.journal.warn(
            f"'{idle[0].name}' is 0 on every sample, so its range is a guess. If it may be anything else, add samples "
            "in which it is, such as padded texts, or states from the middle of a stream."
        )


def _levels(planner: Planner, choice: Choice) -> dict[Place, Level]:
    return {place: place.levels[number] for place, number in zip(planner.places.all, choice, strict=True)}


def _search(g: Editor, study: Study, planner: Planner, estimates: Estimates, goal: float) -> Choice:
    def write(copy: Editor, choice: Choice) -> None:
        write_plan(copy, planner.plan(_levels(planner, choice)), list(g.model.graph))

    g.journal.progress("Estimating what each place costs")
    return search(g, study, estimates.problem(), goal, write)


def _losses(estimates: Estimates, levels: Mapping[Place, Level]) -> Iterator[summary.Loss]:
    """A conversion counts for the place that needs it."""
    noises = {place: estimates.activation_noise(place, level) for place, level in levels.items()}
    for source, value, reader in estimates.borders():
        if levels[source].activations != levels[reader].activations:
            noises[reader] += estimates.conversion_noise(reader, value, levels[reader])
    for place, level in levels.items():
        yield summary.Loss(place.node, "weights", level.name, estimates.weight_noise(place, level))
        yield summary.Loss(place.node, "activations", level.name, noises[place])


def _shares(estimates: Estimates, levels: Mapping[Place, Level]) -> list[dict[str, Any]]:
    found = []
    work = {place: estimates.multiply_adds(place) for place in levels}
    weights = {place: estimates.stored_numbers(place) * place.has_weight for place in levels}
    for level in sorted(set(levels.values()), key=lambda level: level.cost):
        own = [place for place in levels if levels[place] == level]
        found.append({
            "name": level.name,
            "operators": sum(1 + len(place.followers) for place in own),
            "work": round(sum(work[place] for place in own) / (sum(work.values()) or 1), 4),
            "weights": round(sum(weights[place] for place in own) / (sum(weights.values()) or 1), 4),
        })  # fmt: skip
    return found


def _in_float(exempt: Mapping[Node, str], planner: Planner, plan: Plan) -> list[dict[str, Any]]:
    reasons = dict(exempt)
    for place in planner.places.all:
        is_decided = op(place.node) == "IsNaN" and place.node.inputs[0] in plan.results  # A rule will remove it.
        if place.levels[0].weights is None and place.node not in reasons and not is_decided:
            reasons[place.node] = place.reason or "the target does not run it in these integers"
    return [{"node": label(node), "op": op(node), "reason": reason} for node, reason in reasons.items()]
