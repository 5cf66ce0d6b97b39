"""From a level for each place to a type and a scale for each tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.scales import LARGEST_BIAS_CODE
from onnx_hone.analysis.units import data_inputs, data_outputs, keeps_parameters
from onnx_hone.graph.facts import Array, constant, is_constant
from onnx_hone.graph.kinds import PRODUCTS, names
from onnx_hone.graph.nodes import maybe_input, op, operand
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.scheme import Level, Scheme
from onnx_hone.precision.static.activations import Activations
from onnx_hone.precision.static.constants import Constants, int32_bias
from onnx_hone.precision.static.grid import Grid, Stored
from onnx_hone.precision.static.places import NORMS, Place, Places

# Each element of the result is one of the inputs', so a constant among them is rounded as the result is.
_CHOOSING = names("Concat Max Min Where")
_BIAS_ROOM = 2  # For its correction.


@dataclass
class Plan:
    levels: dict[Place, Level]
    results: dict[Value, Grid] = field(default_factory=dict)
    # The inputs that do not arrive as their node needs them: a new constant, or the grid to convert to.
    operands: dict[tuple[Node, int], Grid | Stored] = field(default_factory=dict)
    # The Div nodes whose divisor is never 0 but could round to it, with the divisor's grid.
    guarded: dict[Node, Grid] = field(default_factory=dict)


def data_operands(node: Node) -> Iterator[tuple[int, Value]]:
    """The inputs that need a DQ, with their positions."""
    data = data_inputs(node)
    positions = [index for index, value in enumerate(node.inputs) if value in data]
    return zip(positions, data, strict=False)


def is_bias(node: Node, index: int) -> bool:
    return index == 2 and op(node) in PRODUCTS | NORMS and is_constant(node.inputs[2])


class Planner:
    def __init__(self, places: Places, seen: Calibration, scheme: Scheme, mask_floors: Mapping[Value, float]) -> None:
        self.places, self.calibration, self.scheme = places, seen, scheme
        self.activations = Activations(seen, scheme.symmetric_activations, mask_floors)
        self.constants = Constants(seen, scheme, self._least_weight_scale)
        self._mask_floors = mask_floors

    def plan(self, levels: dict[Place, Level]) -> Plan:
        plan = Plan(levels)
        for place, level in levels.items():
            if level.activations is not None:
                self._plan_activations(place, level, plan)
            if level.weights is not None:
                self._plan_constants(place, level, plan)
        return plan

    def _plan_activations(self, place: Place, level: Level, plan: Plan) -> None:
        for index, value in data_operands(place.node):
            given = plan.results.get(value)
            if index == 1 and (factor := self.factor_grid(place.node, level)):
                plan.operands[place.node, index] = factor
            elif not is_constant(value) and (given is None or given.code_type != level.activations):
                plan.operands[place.node, index] = self._conversion(value, level, plan)
        seen = self.calibration.histograms.get(operand(place.node, 1)) if op(place.node) == "Div" else None
        if seen and seen.low > 0:
            plan.guarded[place.node] = _input_grid(place.node, 1, plan)
        for value in (value for node in (place.node, *place.followers) for value in data_outputs(node)):
            is_moved = keeps_parameters(place.node) and not is_constant(place.node.inputs[0])
            plan.results[value] = (
                _input_grid(place.node, 0, plan) if is_moved else self.result_grid(place, value, level)
            )

    def factor_grid(self, node: Node, level: Level) -> Grid | None:
        """For the second input of a product of two activations, if that has a type of its own."""
        if level.factors is None or op(node) != "MatMul" or any(map(is_constant, node.inputs)):
            return None
        return self.activations.grid(operand(node, 1), level.factors, (node,))

    def _conversion(self, value: Value, level: Level, plan: Plan) -> Grid:
        """Readers of one type share it."""
        assert level.activations is not None
        places = [self.places.of_node.get(reader) for reader in value.consumers()]
        readers = [place.node for place in places if place and plan.levels[place].activations == level.activations]
        return self.activations.grid(value, level.activations, tuple(readers))

    def result_grid(self, place: Place, value: Value, level: Level) -> Grid:
        assert level.activations is not None
        if keeps_parameters(place.node) and is_constant(place.node.inputs[0]):  # A table has rows that no sample read.
            grid = self.constants.operand(place.node, 0, level).grid
            assert grid is not None
            return grid
        return self.activations.grid(self.places.scale_owner(value), level.activations)

    def _plan_constants(self, place: Place, level: Level, plan: Plan) -> None:
        node, product = place.node, self.calibration.products.get(place.node)
        assert level.weights is not None
        for index, value in data_operands(node):
            if product and index == 1:
                plan.operands[node, 1] = self.constants.weight(product, level.weights).stored
            elif is_constant(value) and not is_bias(node, index) and (level.activations or index == 1):
                plan.operands[node, index] = self._operand(node, index, level, plan)
        if product and (bias := product.bias_input):
            shift = self.constants.weight(product, level.weights).bias_shift
            plan.operands[bias] = Stored(constant(operand(*bias)) + shift)
        if node.inputs[2:] and is_bias(node, 2) and level.activations and self.scheme.int32_biases:
            grids = _input_grid(node, 0, plan), _input_grid(node, 1, plan)
            plan.operands[node, 2] = int32_bias(node, _numbers(node, 2, plan), *grids)

    def _operand(self, node: Node, index: int, level: Level, plan: Plan) -> Stored:
        if (node, index) in plan.operands:  # The corrected bias of the MatMul in front.
            assert level.activations is not None
            numbers = _numbers(node, index, plan)
            return Grid.over(numbers, level.activations, self.scheme.symmetric_activations).store(numbers)
        if op(node) in _CHOOSING and node.outputs[0] in plan.results:
            return plan.results[node.outputs[0]].store(constant(node.inputs[index]))
        return self.constants.operand(node, index, level, self.floor(node))

    def floor(self, node: Node) -> float:
        """Of the node's constants, which may be masks."""
        return self._mask_floors.get(node.outputs[0], -math.inf)

    def _least_weight_scale(self, node: Node) -> Array:
        if not self.scheme.int32_biases or not is_constant(maybe_input(node, 2)) or is_constant(node.inputs[0]):
            return np.zeros(1)
        step = self.activations.finest_step(self.places.scale_owner(operand(node)))
        return _BIAS_ROOM * np.abs(constant(node.inputs[2]).ravel()) / step / LARGEST_BIAS_CODE


def _numbers(node: Node, index: int, plan: Plan) -> Array:
    corrected = plan.operands.get((node, index))
    return corrected.array if isinstance(corrected, Stored) else constant(node.inputs[index])


def _input_grid(node: Node, index: int, plan: Plan) -> Grid:
    found = plan.operands.get((node, index)) or plan.results[operand(node, index)]
    grid = found.grid if isinstance(found, Stored) else found
    assert grid is not None
    return grid
