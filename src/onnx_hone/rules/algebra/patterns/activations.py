"""Recognize spelled-out activation functions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from onnx_ir import Node, Value

from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.nodes import attribute, op, operand
from onnx_hone.rules.algebra.patterns.terms import only, terms_in, terms_of, two
from onnx_hone.rules.algebra.patterns.view import OTHER_FORM, PLAIN, View

_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBIC = 0.044715


@dataclass(frozen=True)
class Gelu:
    x: Value
    approximate: Literal["none", "tanh"]


def gelu(node: Node, view: View = PLAIN) -> Gelu:
    """x/2 * (1 + erf(x / sqrt(2))), or the same with its approximation by tanh. Its anchors are Erf and Tanh."""
    linear, gated = two(terms_of(node, view))
    require(len(linear.values()) == 1, OTHER_FORM)
    x = linear.values()[0]
    curve = next((value for value in gated.values() if value is not x), x)
    sign = math.copysign(1, gated.coefficient)  # Both curves are odd, and erfc(-x) is exported as 1 - erf(-x).
    require(
        linear.is_product(0.5, x) and gated.is_product(sign / 2, x, curve),
        "the curve is not applied as x/2 * (1 + curve)",
    )
    function = view.producer(curve, "Erf", "Tanh")
    argument = terms_in(view.operand(function), view)
    if op(function) == "Erf":
        require(only(argument).is_product(sign * math.sqrt(0.5), x), "the argument of the Erf is not x / sqrt(2)")
        return Gelu(x, "none")
    slope, cubic = two(argument)
    require(
        slope.is_product(sign * _TANH_SLOPE, x) and cubic.is_product(sign * _TANH_SLOPE * _TANH_CUBIC, x, x, x),
        "the argument of the Tanh is not sqrt(2/pi) * (x + 0.044715 x^3)",
    )
    return Gelu(x, "tanh")


def gelu_at(anchor: Node) -> tuple[Node, Gelu]:
    """The Gelu that this node is, or that is spelled out around it, and its last node."""
    if op(anchor) == "Gelu":
        return anchor, Gelu(operand(anchor), attribute(anchor, "approximate"))
    return PLAIN.first_match(anchor, gelu)


def is_gelu(node: Node) -> bool:
    """Whether a Gelu ends here. Where the opset lacks the operator a runtime still fuses it, so it must stay whole."""
    return attempt(gelu, node) is not None


def gated(node: Node, gate_op: str, view: View = PLAIN) -> tuple[Value, Node]:
    """x and the gate of `x * gate(...)`, where nothing else reads the gate."""
    require(op(node) == "Mul", OTHER_FORM)
    for x, gate in view.operand_orders(node):
        if op(gate.producer()) == gate_op and not view.is_shared(gate):
            return x, view.producer(gate, gate_op)
    raise Unproved(f"no operand comes from a {gate_op} that only it reads")
