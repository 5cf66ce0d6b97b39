"""Arithmetic that changes nothing, or that a simpler operator does."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into, is_filled_with, made_by, operands_where, producer
from onnx_hone.errors import require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import dtype, is_float
from onnx_hone.graph.nodes import op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}


@rule(*_NEUTRAL, exactness=EXACT)
def neutral_operand(node: Node, g: Builder) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1, x ^ 1, x and true, x or false  ->  x"""
    x, neutral = operands_where(node, lambda value: is_filled_with(value, _NEUTRAL[op(node)]))
    return x if broadcasts_into(neutral, x) else None


@rule("Max", "Mean", "Min", "Sum", exactness=EXACT)
def single_operand(node: Node, g: Builder) -> Replacement:
    """The sum, mean, minimum or maximum of one tensor is that tensor."""
    return operand(node) if len(node.inputs) == 1 else None


@rule("BitwiseNot", "Neg", "Not", exactness=EXACT)
def double_negation(node: Node, g: Builder) -> Replacement:
    """-(-x), not not x  ->  x"""
    return operand(producer(operand(node), op(node)))


@rule("Abs", "Ceil", "Floor", "Round", "Sign", exactness=EXACT)
def idempotent_function(node: Node, g: Builder) -> Replacement:
    """Abs, Ceil, Floor, Round or Sign of its own result goes."""
    return operand(node) if made_by(operand(node), op(node)) else None


@rule("Add", "Sub", exactness=EXACT)
def negated_operand(node: Node, g: Builder) -> Replacement:
    """a + (-b)  ->  a - b, and a - (-b)  ->  a + b"""
    a, negated = operands_where(node, lambda value: made_by(value, "Neg", alone=True))
    return g.op("Sub" if op(node) == "Add" else "Add", a, operand(producer(negated, "Neg")))


@rule("Pow", exactness=ROUNDING)
def square(node: Node, g: Builder) -> Replacement:
    """x ^ 2  ->  x * x, which is faster.

    Runtimes know a spelled-out normalization by its Pow, so that one stays.
    """
    x, exponent = operand(node, 0), operand(node, 1)
    require(is_float(x) and is_filled_with(exponent, 2) and broadcasts_into(exponent, x))
    return None if op(sole_reader(node.outputs[0])) == "ReduceMean" else g.Mul(x, x)


@rule("Mul", exactness=EXACT)
def repeated_mask(node: Node, g: Builder) -> Replacement:
    """(x * mask) * mask  ->  x * mask, where the mask is cast from booleans."""
    masked, mask = operands_where(node, lambda value: dtype(operand(producer(value, "Cast"))) == DataType.BOOL)
    return masked if mask in producer(masked, "Mul").inputs else None
