"""Convs, and the operators between them, as static node units. Each is priced by the time of its CPU kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.facts import is_float
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.precision.cpu import costs
from onnx_hone.precision.cpu.pools import hold_pools_in_float
from onnx_hone.precision.goal import Choice, Problem
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.scheme import FLOAT, Level, Scheme
from onnx_hone.precision.static.estimates import Estimates
from onnx_hone.precision.static.places import Place, Places
from onnx_hone.precision.static.plan import Planner
from onnx_hone.precision.static.write import hide_misread_units, hold_in_float, write_plan
from onnx_hone.precision.summary import Loss
from onnx_hone.rewrite.editor import Editor


def convs_in_front_of_named_axes(graph: ir.Graph) -> Iterator[Node]:
    """The last Convs before each Resize that still has `axes`. The layout of their codes would reach it."""
    wanted: set[Value] = set()
    for node in reversed(graph):
        is_wanted = not wanted.isdisjoint(node.outputs)
        if is_wanted and op(node) == "Conv":
            yield node
        elif is_wanted or (op(node) == "Resize" and "axes" in node.attributes):
            wanted.update(filter(is_float, inputs(node)))


class Units:
    def __init__(self, graph: ir.Graph, seen: Calibration, scheme: Scheme, exempt: Mapping[Node, str]) -> None:
        self._planner = Planner(Places(graph, scheme, exempt), seen, scheme, {})
        self._seen, self._estimates, self._nodes = seen, Estimates(self._planner), list(graph)
        self.places = self._planner.places.all

    def problem(self) -> Problem:
        problem = self._estimates.problem()
        times = [[self._time(place, level) for level in place.levels] for place in self.places]
        borders = []
        for border, (_, value, _) in zip(problem.borders, self._estimates.borders(), strict=True):
            if border.costs.any():
                time = costs.NODE + costs.CHANGE_LAYOUT * self._seen.histograms[value].size
                borders.append(dataclasses.replace(border, costs=(border.costs > 0) * time))
        return Problem(np.reshape(times, (-1, 2)), problem.noises.reshape(-1, 2), borders)

    def _time(self, place: Place, level: Level) -> float:
        histograms, product = self._seen.histograms, self._seen.products.get(place.node)
        results = sum(histograms[value].size for value in place.node.outputs if value in histograms)
        if product is None:
            return costs.NODE + results * (costs.ELEMENTWISE if level is FLOAT else costs.ON_CODES)
        # A matrix product is no unit, and has its time in its form.
        return costs.product_time(product, results / product.outputs, level is not FLOAT) * (len(product.shape) > 2)

    def levels(self, choice: Choice) -> dict[Place, Level]:
        return {place: place.levels[number] for place, number in zip(self.places, choice, strict=True)}

    def losses(self, choice: Choice) -> Iterator[Loss]:
        for place, level in self.levels(choice).items():
            yield Loss(place.node, "weights", level.name, self._estimates.weight_noise(place, level))
            yield Loss(place.node, "activations", level.name, self._estimates.activation_noise(place, level))

    def write(self, g: Editor, choice: Choice) -> None:
        write_plan(g, self._planner.plan(self.levels(choice)), self._nodes)

    def hold_the_rest_in_float(self, g: Editor, choice: Choice) -> None:
        levels = self.levels(choice)
        hold_in_float(g, {place.node for place in levels if levels[place] is FLOAT and place.has_weight})
        hide_misread_units(g)
        hold_pools_in_float(g)
