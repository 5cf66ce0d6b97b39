"""Booleans, comparisons and Where."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into, fill, is_filled_with, operands_where, producer, sole_producer
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.nodes import op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_OPPOSITES = {"Less": "GreaterOrEqual", "LessOrEqual": "Greater", "Greater": "LessOrEqual", "GreaterOrEqual": "Less"}


@rule("And", "Or", exactness=EXACT)
def decided_logic(node: Node, g: Builder) -> Replacement:
    """x and false  ->  false, x or true  ->  true, x and x  ->  x"""
    if operand(node, 0) is operand(node, 1):
        return operand(node)
    x, decisive = operands_where(
        node, lambda value: is_filled_with(value, op(node) == "Or"), "a constant that decides the result"
    )
    require(broadcasts_into(x, decisive), "the other operand may broadcast the result to a larger shape")
    return decisive


@rule("Not", exactness=EXACT)
def not_into_comparison(node: Node, g: Builder) -> Replacement:
    """not (a < b)  ->  a >= b, and the like, for integers. With a NaN both comparisons are false."""
    comparison = sole_producer(operand(node), *_OPPOSITES)
    require(dtype(operand(comparison)).is_integer(), "it compares floats, and with a NaN both comparisons are false")
    return g.op(_OPPOSITES[op(comparison)], *comparison.inputs)


@rule("Where", exactness=EXACT)
def not_into_where(node: Node, g: Builder) -> Replacement:
    """Where(not c, a, b)  ->  Where(c, b, a)"""
    return g.like(node, operand(producer(operand(node), "Not")), operand(node, 2), operand(node, 1))


@rule("Where", exactness=EXACT)
def decided_where(node: Node, g: Builder) -> Replacement:
    """A Where with a known condition, or with equal branches, is the branch that it takes."""
    condition, yes, no = operand(node, 0), operand(node, 1), operand(node, 2)
    require(yes is no or fill(condition) is not None, "its condition is not known, and its branches differ")
    taken, other = (yes, no) if fill(condition) else (no, yes)
    require(
        broadcasts_into(condition, taken) and broadcasts_into(other, taken),
        "the condition or the other branch may broadcast the result to a larger shape",
    )
    return taken


@rule("Equal", exactness=EXACT)
def compare_boolean(node: Node, g: Builder) -> Replacement:
    """Cast(b) == 1  ->  b, and Cast(b) == 0  ->  not b, for booleans b."""
    cast, number = operands_where(node, lambda value: fill(value) in (0, 1), "a constant 0 or 1")
    flags = operand(producer(cast, "Cast"))
    require(dtype(flags) == DataType.BOOL, "the Cast does not read booleans")
    require(broadcasts_into(number, flags), "the number may broadcast the result to a larger shape")
    return flags if fill(number) else g.Not(flags)
