"""Relu, Clip, and Min or Max with a number."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx_ir import Node, Value

from onnx_hone.analysis.match import broadcasts_into, producer
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, is_constant, is_float, scalar
from onnx_hone.graph.nodes import number, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

CLAMPS = ("Clip", "Max", "Min", "Relu")


class Clamp(NamedTuple):
    x: Value
    low: float
    high: float

    @staticmethod
    def of(node: Node) -> Clamp:
        x = operand(node)
        least, greatest = (-math.inf, math.inf) if is_float(x) else _finite_range(x)
        if op(node) == "Relu":
            return Clamp(x, 0, greatest)
        if op(node) == "Clip":  # A bound that is left out is the last finite number.
            least, greatest = _finite_range(x)
            found = Clamp(x, number(node, "min", least), number(node, "max", greatest))
        else:
            require(len(node.inputs) == 2, "a Min or Max does not have two inputs")
            x, bound = (operand(node, 1), x) if is_constant(x) else (x, operand(node, 1))
            require(broadcasts_into(bound, x), "the bound may broadcast the result to a larger shape")
            found = Clamp(x, scalar(bound), greatest) if op(node) == "Max" else Clamp(x, least, scalar(bound))
        require(found.low <= found.high, "a lower bound is above the upper one, or is NaN")
        return found

    def apply(self, value: float) -> float:
        return min(max(value, self.low), self.high)


@rule(*CLAMPS, exactness=EXACT)
def clamp_chain(node: Node, g: Builder) -> Replacement:
    """Two of Relu, Clip, and Min or Max with a number become one."""
    outer = Clamp.of(node)
    inner = Clamp.of(producer(outer.x, *CLAMPS))
    low, high = outer.apply(inner.low), outer.apply(inner.high)
    if (low, high) == (inner.low, inner.high):
        return outer.x
    if (low, high) == (outer.low, outer.high):
        return g.like(node, *(inner.x if value is outer.x else value for value in node.inputs))
    least, greatest = _finite_range(inner.x)
    return g.Clip(inner.x, min=None if low == least else low, max=None if high == greatest else high)


def _finite_range(value: Value) -> tuple[float, float]:
    kind = dtype(value)
    return (float(kind.min), float(kind.max)) if is_float(value) else (int(kind.min), int(kind.max))
