"""Arithmetic that changes nothing, or that a simpler operator does."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into, is_filled_with, made_by, operands_where, producer
from onnx_hone.analysis.signed_zeros import sign_of_zero_matters
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import dtype, is_float
from onnx_hone.graph.nodes import op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": True, "Or": False, "Xor": False}


@rule(*_NEUTRAL, exactness=EXACT)
def neutral_operand(node: Node, g: Builder) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1, x ^ 1, x and true, x or false  ->  x"""
    x, neutral = operands_where(
        node, lambda value: is_filled_with(value, _NEUTRAL[op(node)]), "a constant that changes nothing"
    )
    require(broadcasts_into(neutral, x), "the constant may broadcast the result to a larger shape")
    require_same_zeros(node, g)
    require(op(node) != "Pow" or dtype(x) != DataType.INT64, "a power of int64 is rounded to a double on the way")
    return x


def require_same_zeros(node: Node, g: Builder) -> None:
    """Adding 0 turns -0 into 0, which a later division can tell apart."""
    if op(node) in ("Add", "Sub"):
        matters = sign_of_zero_matters(node.outputs[0], g.model.graph, g.memo("unsigned zeros", set))
        require(not matters, "it may turn -0 into 0, and its result may become a divisor")


@rule("Max", "Mean", "Min", "Sum", exactness=EXACT)
def single_operand(node: Node, g: Builder) -> Replacement:
    """The sum, mean, minimum or maximum of one tensor is that tensor."""
    require(len(node.inputs) == 1, "it has several inputs")
    return operand(node)


@rule("BitwiseNot", "Neg", "Not", exactness=EXACT)
def double_negation(node: Node, g: Builder) -> Replacement:
    """-(-x), not not x  ->  x"""
    return operand(producer(operand(node), op(node)))


@rule("Abs", "Ceil", "Floor", "Round", "Sign", exactness=EXACT)
def idempotent_function(node: Node, g: Builder) -> Replacement:
    """Abs(Abs(x))  ->  Abs(x), and the same for Ceil, Floor, Round and Sign."""
    require(made_by(operand(node), op(node)), "its input does not come from the same operator")
    return operand(node)


@rule("Add", "Sub", exactness=EXACT)
def negated_operand(node: Node, g: Builder) -> Replacement:
    """a + (-b)  ->  a - b, and a - (-b)  ->  a + b"""
    a, negated = operands_where(node, lambda value: made_by(value, "Neg", alone=True), "from a Neg that only it reads")
    return g.op("Sub" if op(node) == "Add" else "Add", a, operand(producer(negated, "Neg")))


@rule("Pow", exactness=ROUNDING)
def square(node: Node, g: Builder) -> Replacement:
    """x ^ 2  ->  x * x, which is faster.

    Runtimes know a spelled-out normalization by its Pow, so that one stays.
    """
    x, exponent = operand(node, 0), operand(node, 1)
    require(is_float(x), "it does not work on floats")
    require(is_filled_with(exponent, 2), "its exponent is not 2")
    require(broadcasts_into(exponent, x), "its exponent may broadcast the result to a larger shape")
    if op(sole_reader(node.outputs[0])) == "ReduceMean":
        raise Unproved("a ReduceMean reads it, and runtimes know a normalization by its Pow")
    return g.Mul(x, x)


@rule("Mul", exactness=EXACT)
def repeated_mask(node: Node, g: Builder) -> Replacement:
    """(x * mask) * mask  ->  x * mask, where the mask is cast from booleans."""
    masked, mask = operands_where(
        node, lambda value: dtype(operand(producer(value, "Cast"))) == DataType.BOOL, "cast from booleans"
    )
    require(mask in producer(masked, "Mul").inputs, "the earlier Mul does not read the same mask")
    return masked
