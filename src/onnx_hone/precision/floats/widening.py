"""Keep in float32 the nodes whose rounding costs the most, until the result is accurate enough."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from onnx_ir import Node

from onnx_hone.graph.facts import FLOAT16_MAX, Array, is_constant
from onnx_hone.graph.nodes import inputs, walk
from onnx_hone.precision.accuracy import worst
from onnx_hone.precision.floats.borders import count_of, is_heavy
from onnx_hone.precision.floats.convert import convert
from onnx_hone.precision.floats.plan import Plan
from onnx_hone.precision.goal import Border, Choice, Problem, meet_goal
from onnx_hone.precision.intake import copy_of
from onnx_hone.precision.observing.trace import backwards
from onnx_hone.precision.study import Judge, Study, spread
from onnx_hone.precision.summary import Loss
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import LOSSY

_USUAL_DB = 40  # What real samples are held to without --min-db.
_USABLE_DB = 20  # Below it, no share of the work is too much to leave in float32.
_MOST_TRACED, _MOST_MEASURED = 4, 8
_MULTIPLY_ADDS_PER_ELEMENT = 64  # So many take about as long on a GPU as moving one element.


def widen(plan: Plan, study: Study, g: Editor) -> list[Loss]:
    """Adds to `plan.kept`. Returns what the nodes in float16 are estimated to cost, if the plan fell short."""
    goal = _USUAL_DB if g.options.min_db is None else g.options.min_db
    with study.judge() as judge:
        first = _measured(plan, study, judge, goal, g)
        if first >= goal:
            return []
        # A place is a node of the main graph, with all that is in its subgraphs.
        places = {top: free for top in g.model.graph if (free := [node for node in walk([top]) if plan.is_free(node)])}
        losses = [loss for loss in _losses(study, g) if loss.node in places]

        def widened(choice: Choice) -> Plan:
            nodes = (node for inner, level in zip(places.values(), choice, strict=True) if level for node in inner)
            return plan.keeping(nodes, f"rounding it would leave less than {goal:g} dB")

        def measure(choice: Choice) -> float:
            return _measured(widened(choice), study, judge, goal, g) if any(choice) else first

        best = widened(meet_goal(_problem(places, losses, plan), goal, measure)) if places else plan
    if g.options.min_db is None and first >= _USABLE_DB and 2 * plan.work(best.chosen()) < plan.work(plan.chosen()):
        g.journal.warn(f"Reaching {goal} dB would leave most of the work in float32. --min-db {goal} asks for that.")
    else:
        plan.kept.update(best.kept)
    return [loss for loss in losses if any(map(plan.is_free, places[loss.node]))]


def _measured(plan: Plan, study: Study, judge: Judge, goal: float, g: Editor) -> float:
    model = copy_of(g.model)
    twins = dict(zip(walk(g.model.graph), walk(model.graph), strict=True))
    chosen = {twins[node]: plan.slots[node] for node in plan.chosen()}

    def write(copy: Editor) -> None:
        convert(chosen, copy)

    Editor(model, g.options, target=g.target).run(Pass("trial", "", write, LOSSY))
    least = math.inf
    # Only a goal that was asked for must hold on the held-out samples, so only then do they have a say.
    for indices in (spread(study.calibration, _MOST_MEASURED), [] if g.options.min_db is None else study.held_out):
        if least >= goal and (found := worst(judge.accuracy(model, indices, "Trying float16"))):
            least = min(least, found.cautious_decibels)
    return least


def _losses(study: Study, g: Editor) -> Iterator[Loss]:
    """A product's weights are taken to add as much noise as rounding its result does."""
    graph, rng = g.model.graph, np.random.default_rng(0)
    at_inputs, at_outputs = defaultdict[Node, float](float), defaultdict[Node, float](float)
    indices = spread(study.calibration, _MOST_TRACED)
    for index, run in study.recordings(g.model, indices, "Estimating what each node costs"):
        for step in backwards(graph, run, study.seeds(graph, index, run, rng), rng):
            node = step.node
            read = [(node.inputs[at], gradient) for at, gradient in step.inputs.items()]
            made = [pair for pair in zip(node.outputs, step.outputs, strict=True) if pair[1] is not None]
            at_inputs[node] += sum(_noise(run[x], gradient) for x, gradient in read if x in run)
            at_outputs[node] += sum(
                _noise(run[y], gradient) for y, gradient in made if y in run and gradient is not None
            )
    for node in at_outputs:
        yield Loss(node, "activations", "float16", (at_inputs[node] + at_outputs[node]) / len(indices))
        if is_heavy(node) and any(map(is_constant, inputs(node))):
            yield Loss(node, "weights", "float16", at_outputs[node] / len(indices))


def _noise(array: Array, gradient: Array) -> float:
    fitting = np.clip(np.nan_to_num(array), -FLOAT16_MAX, FLOAT16_MAX)
    return float(np.square((fitting.astype(np.float16) - fitting) * gradient, dtype=np.float64).sum())


def _problem(places: Mapping[Node, list[Node]], losses: list[Loss], plan: Plan) -> Problem:
    """The levels are float16 and float32. A cost is in elements of float16 moved."""
    numbers = {top: number for number, top in enumerate(places)}
    moved = [1 + sum(count_of(node.outputs[0], plan.counts) for node in inner) for inner in places.values()]
    costs = np.add(moved, [plan.work(inner) / _MULTIPLY_ADDS_PER_ELEMENT for inner in places.values()])
    noises = np.zeros((len(places), 2))
    for loss in losses:
        noises[numbers[loss.node], 0] += loss.noise
    noises[:, 0] += noises.max() * 1e-6 or 1  # A place without an estimate is widened last, and not never.
    borders = [
        Border(numbers[source], numbers[top], count_of(value, plan.counts) * (1 - np.eye(2)), np.zeros((2, 2)))
        for top in places
        for value in inputs(top)
        if (source := value.producer()) is not None and source in numbers
    ]
    return Problem(np.outer(costs, [1, 2]), noises, borders)
