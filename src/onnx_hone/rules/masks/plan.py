"""Work back from each Softmax to how far out its hidden entries need to lie."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Range
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.rules.masks.span_arithmetic import Span
from onnx_hone.rules.masks.spans import followed_inputs


@dataclass(frozen=True)
class Plan:
    spans: dict[Value, Span]
    softmaxes: list[Node]
    # For each value that carries hidden entries, how far out they must lie. In the order of `spans`.
    levels: dict[Value, float]

    @functools.cached_property
    def _places(self) -> dict[Value, Range]:
        return _places(self.levels, self.spans)

    def needed_range(self, value: Value) -> Range:
        """Hidden entries beyond their level may saturate, unless a row of nothing else needs the scores in them."""
        span, level = self.spans[value], self.levels[value]
        needed = span.visible | Range(level, level)
        return needed | self._places[value] if span.has_scores and self._places[value].is_bounded else needed

    def cutoff(self, value: Value) -> float:
        """A number between the hidden entries and the visible ones."""
        least = self.spans[value].visible.low
        return (self.levels[value] + (least if math.isfinite(least) else 0)) / 2


def make_plan(spans: dict[Value, Span], wanted: dict[Node, float]) -> Plan:
    """`wanted` says for each Softmax, and each test for zero, where the hidden entries of its input must lie."""
    levels: dict[Value, float] = {}

    def ask(value: Value, level: float) -> None:
        if spans[value].hidden:
            levels[value] = max(level, levels.get(value, 0.0), key=abs)

    for sink, level in wanted.items():
        for value in inputs(sink):
            ask(value, level)
    for value in reversed(spans):
        node = value.producer()
        if value in levels and node is not None and not is_constant(value):
            for source, level in _asked_of_inputs(node, levels[value], spans):
                ask(source, level)
    softmaxes = [node for node in wanted if op(node) == "Softmax"]
    return Plan(spans, softmaxes, {value: levels[value] for value in spans if value in levels})


def _asked_of_inputs(node: Node, level: float, spans: dict[Value, Span]) -> Iterator[tuple[Value, float]]:
    sources, name = followed_inputs(node), op(node)
    for index, source in enumerate(sources):
        other = spans[sources[index - 1]]
        if name in ("Add", "Sub"):
            low, high = -other.visible if (name, index) == ("Sub", 0) else other.visible
            against = high if level < 0 else low
            rest = level - (against if math.isfinite(against) else 0)
            yield source, -rest if (name, index) == ("Sub", 1) else rest
        elif name == "Mul":
            yield source, level / (other.factor or 1)
        elif name == "Div":
            yield source, level * other.factor
        else:
            yield source, -level if name == "Neg" else level


def _places(levels: dict[Value, float], spans: dict[Value, Span]) -> dict[Value, Range]:
    """Where the entries that one mask hides will lie."""
    places: dict[Value, Range] = {}
    for value, level in levels.items():
        node = value.producer()
        sources = [] if node is None or is_constant(value) else followed_inputs(node)
        found = [
            _moved(op(node), index, places[source], spans[sources[index - 1]])
            for index, source in enumerate(sources)
            if source in places
        ]
        places[value] = functools.reduce(operator.or_, found) if found else Range(level, level)
    return places


def _moved(name: str, index: int, place: Range, other: Span) -> Range:
    match name:
        case "Add":
            return place + other.visible
        case "Sub":
            return other.visible - place if index else place - other.visible
        case "Mul" | "Div":
            factor = Range(other.factor, other.factor)
            return place * factor if name == "Mul" else place / factor
    return -place if name == "Neg" else place
