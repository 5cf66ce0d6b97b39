"""What each place costs, and how much noise it adds, at each level."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from onnx_ir import Value

from onnx_hone.analysis.units import data_outputs
from onnx_hone.graph.facts import is_constant, static_shape
from onnx_hone.graph.kinds import PRODUCTS
from onnx_hone.graph.nodes import op, operand
from onnx_hone.precision.goal import Border, Problem
from onnx_hone.precision.scheme import Level
from onnx_hone.precision.static.places import Place
from onnx_hone.precision.static.plan import Planner, data_operands, is_bias

# Costs are in multiply-adds of 8 bits. An NPU does many of those in the time that it takes to move one number.
_PER_ELEMENT = 8
_PER_WEIGHT = 8
_PER_OPERATOR = 10_000
# A Concat is widened if it has this many times the noise of its parts, and this share of that of all the rest.
_LOSS_IN_CONCAT, _SHARE_OF_CONCAT = 16, 0.1


class Estimates:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._seen = planner, planner.calibration

    def weight_noise(self, place: Place, level: Level) -> float:
        """Of its weight, its table or its other constants."""
        node, constants = place.node, self._planner.constants
        if level.weights is None:
            return 0
        if node in self._seen.products:
            return constants.weight(self._seen.products[node], level.weights).noises[node]
        if _is_lookup(place):
            return self._result_noise(place, level)
        floor, powers = self._planner.floor(node), self._seen.constant_powers
        indices = [index for index, _ in data_operands(node) if (node, index) in powers and not is_bias(node, index)]
        indices = [index for index in indices if op(node) not in ("Concat", "Where") and level.activations]
        return sum(constants.noise(node, i, constants.operand(node, i, level, floor), floor) for i in indices)

    def activation_noise(self, place: Place, level: Level) -> float:
        """Of its results, and of the inputs that it takes from outside of any place."""
        outside = [value for value in _computed_inputs(place) if self._planner.places.of_value(value) is None]
        own = 0 if _is_lookup(place) else self._result_noise(place, level)
        if factor := self._planner.factor_grid(place.node, level):
            own += self._planner.activations.noise(operand(place.node, 1), factor, (place.node,))
        return own + sum(self.conversion_noise(place, value, level) for value in outside)

    def _result_noise(self, place: Place, level: Level) -> float:
        if level.activations is None:
            return 0
        planner, results = self._planner, data_outputs(place.node)
        grids = {planner.places.scale_owner(value): planner.result_grid(place, value, level) for value in results}
        return sum(planner.activations.noise(value, grid) for value, grid in grids.items())

    def conversion_noise(self, reader: Place, value: Value, level: Level) -> float:
        if level.activations is None:
            return 0
        activations, readers = self._planner.activations, (reader.node,)
        return activations.noise(value, activations.grid(value, level.activations, readers), readers)

    def borders(self) -> Iterator[tuple[Place, Value, Place]]:
        """Each value that one place makes and another reads."""
        for reader in self._planner.places.all:
            for value in _computed_inputs(reader):
                if source := self._planner.places.of_value(value):
                    yield source, value, reader

    def multiply_adds(self, place: Place) -> float:
        node = place.node
        if op(node) not in PRODUCTS:
            return 0
        a, b, result = (self._size(value) for value in (*node.inputs[:2], node.outputs[0]))
        if node in self._seen.products:
            return result * self._seen.products[node].depth
        if op(node) == "ConvTranspose":
            return a * b / static_shape(node.inputs[1])[0] if place.has_weight else a * b
        return result * self._seen.depths.get(node, 1)

    def stored_numbers(self, place: Place) -> int:
        """In its weight or its table."""
        is_stored = place.has_weight or _is_lookup(place)
        return int(self._size(place.node.inputs[place.has_weight])) if is_stored else 0

    def _size(self, value: Value | None) -> float:
        if is_constant(value):
            return math.prod(static_shape(value))
        return self._seen.histograms[value].size if value is not None and value in self._seen.histograms else 0

    def _cost(self, place: Place, level: Level) -> float:
        elements = sum(self._size(value) for node in (place.node, *place.followers) for value in node.outputs)
        weights = self.stored_numbers(place) if place.has_weight else 0
        return level.cost * (
            _PER_OPERATOR + self.multiply_adds(place) + _PER_ELEMENT * elements + _PER_WEIGHT * weights
        )

    def problem(self) -> Problem:
        places = self._planner.places.all
        numbers = {place: number for number, place in enumerate(places)}
        costs = [[self._cost(place, level) for level in place.levels] for place in places]
        noises = [[self.weight_noise(p, level) + self.activation_noise(p, level) for level in p.levels] for p in places]
        borders = []
        for source, value, reader in self.borders():
            pairs = itertools.product(source.levels, reader.levels)
            converts = np.reshape([a.activations != b.activations for a, b in pairs], (len(source.levels), -1))
            noise = [self.conversion_noise(reader, value, level) for level in reader.levels]
            cost = _PER_OPERATOR + _PER_ELEMENT * self._size(value)
            borders.append(Border(numbers[source], numbers[reader], converts * cost, converts * np.array(noise)))
        return Problem(np.array(costs), np.array(noises), borders)

    def widen_unequal_concats(self) -> None:
        """A Concat has one scale, which a part with small values may not survive. It then starts at a wider level."""
        places = self._planner.places
        noises = {p: self.weight_noise(p, p.levels[0]) + self.activation_noise(p, p.levels[0]) for p in places.all}
        rest = sum(noise for place, noise in noises.items() if op(place.node) != "Concat")
        for place in (place for place in places.all if op(place.node) == "Concat"):
            parts = [(places.of_value(value), value) for value in _computed_inputs(place)]
            given = sum(self.conversion_noise(place, value, (source or place).levels[0]) for source, value in parts)
            limit = max(_LOSS_IN_CONCAT * given, _SHARE_OF_CONCAT * rest)
            first = next(
                (level for level in place.levels if self._result_noise(place, level) <= limit), place.levels[-1]
            )
            start = place.levels.index(first)
            place.levels[:start] = [first] * start
            place.reason = "its parts have very different ranges" if start else None


def _is_lookup(place: Place) -> bool:
    return op(place.node).startswith("Gather") and is_constant(place.node.inputs[0])


def _computed_inputs(place: Place) -> list[Value]:
    return list(dict.fromkeys(value for _, value in data_operands(place.node) if not is_constant(value)))
