"""Two steps of arithmetic that can be one."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.match import (
    broadcasts_into,
    is_filled_with,
    made_by,
    operand_orders,
    sole_producer,
    with_constant,
)
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, is_float, static_shape
from onnx_hone.graph.nodes import op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.numbers import finite, is_moderate, product, quotient, stored, total
from onnx_hone.rules.algebra.patterns.activations import is_gelu


@rule("Mul", exactness=ROUNDING)
def div_mul(node: Node, g: Builder) -> Replacement:
    """(1 / a) * b  ->  b / a"""
    require(is_float(node.outputs[0]), "it works on integers, where 1 / a truncates")
    for inverse, b in operand_orders(node):
        if reciprocal := made_by(inverse, "Reciprocal", alone=True):
            return g.Div(b, operand(reciprocal))
        if div := made_by(inverse, "Div", alone=True):
            one, a = operand(div, 0), operand(div, 1)
            if is_filled_with(one, 1) and broadcasts_into(one, a, b):
                return g.Div(b, a)
    raise Unproved("no operand is a reciprocal that only it reads")


@rule("Mul", "Div", exactness=ROUNDING)
def mul_chain(node: Node, g: Builder) -> Replacement:
    """Two multiplications or divisions by constants become one."""
    middle, b = with_constant(node)
    inner = sole_producer(middle, "Mul", "Div")
    x, a = with_constant(inner)
    _require_no_growth(a, b)
    if dtype(x).is_integer():  # Products wrap round alike in any order, but quotients truncate.
        require(op(node) == op(inner) == "Mul", "quotients of integers truncate")
        return g.Mul(x, g.constant(np.multiply(constant(a), constant(b))))
    first, second = finite(a), finite(b)
    require(is_moderate(first, x), "the first constant is too large or too small to combine")
    require(first.all() and second.all(), "a constant holds a 0")
    require(not is_gelu(inner), "the first node ends a Gelu, which runtimes fuse only as it is")
    combine = product if op(node) == op(inner) else quotient
    return g.like(inner, x, stored(combine(first, second, x), x, g))


@rule("Add", "Sub", exactness=ROUNDING)
def add_chain(node: Node, g: Builder) -> Replacement:
    """Two additions or subtractions of constants become one."""
    middle, outer_sign, b, b_sign = _signed(node)
    x, inner_sign, a, a_sign = _signed(sole_producer(middle, "Add", "Sub"))
    _require_no_growth(a, b)
    if dtype(x).is_integer():
        first, second = (np.asarray(constant(value), object) for value in (a, b))
        addend = g.constant(np.asarray(outer_sign * a_sign * first + b_sign * second, object), x)
    else:
        first, second = outer_sign * a_sign * finite(a), b_sign * finite(b)
        combined = total(first, second, x)
        require(not _cancels(first, combined, x), "large constants cancel, which is a way to round")
        addend = stored(combined, x, g)
    return g.Add(x, addend) if outer_sign == inner_sign else g.Sub(addend, x)


def _signed(node: Node) -> tuple[Value, int, Value, int]:
    """The x and the constant of a sum or difference, each followed by its sign."""
    if op(node) == "Sub" and is_constant(operand(node)):
        return operand(node, 1), -1, operand(node), 1
    x, addend = with_constant(node)
    return x, 1, addend, -1 if op(node) == "Sub" else 1


def _cancels(first: Array, combined: Array, like: Value) -> bool:
    """As in (x + 2^23) - 2^23, which rounds on purpose. A third of the digits may go."""
    return bool((np.abs(first) * float(dtype(like).eps) ** (1 / 3) > np.maximum(np.abs(combined), 1)).any())


def _require_no_growth(a: Value, b: Value) -> None:
    shapes = static_shape(a), static_shape(b)
    require(
        all(m == n or 1 in (m, n) for m, n in zip(*map(reversed, shapes), strict=False)),
        "the constants do not broadcast with each other",
    )
    require(is_cheap_to_change(a) and is_cheap_to_change(b), "other nodes read one of the constants")
    require(
        math.prod(np.broadcast_shapes(*shapes)) <= max(map(math.prod, shapes)),
        "the combined constant would be larger than either",
    )
