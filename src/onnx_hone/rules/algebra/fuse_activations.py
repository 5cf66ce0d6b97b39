"""Spelled-out activation functions become one operator.

Swish and Softplus stay spelled out: ONNX Runtime runs those operators slower than their parts.
"""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import broadcasts_into, is_filled_with, made_by, operands_where, producer, sole_producer
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import is_read_only_by
from onnx_hone.graph.facts import dtype, is_float, rank, scalar, shape
from onnx_hone.graph.nodes import attribute, op, operand, opset, reduced_axes
from onnx_hone.graph.schemas import SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.clamps import Clamp
from onnx_hone.rules.algebra.patterns.activations import gated, gelu
from onnx_hone.rules.algebra.patterns.terms import Term, only, terms_in, terms_of
from onnx_hone.rules.algebra.patterns.view import PLAIN, View

_LARGEST_OFFSET = 8  # (x - 1e6) * a is precise, while a * x - a * 1e6 loses the digits that cancel.


@rule("Erf", "Tanh", exactness=ROUNDING, level=2)
def fuse_gelu(anchor: Node, g: Builder) -> Replacement:
    """x/2 * (1 + erf(x / sqrt(2))), or its approximation by tanh  ->  Gelu"""
    last, found = PLAIN.first_match(anchor, gelu)
    require(
        dtype(found.x) != DataType.DOUBLE, "it works on doubles, and Gelu's constants have the precision of float32"
    )
    return {last.outputs[0]: g.Gelu(found.x, approximate=found.approximate)}


@rule("Clip", exactness=ROUNDING, level=2)
def fuse_hard_sigmoid(anchor: Node, g: Builder) -> Replacement:
    """Clip(x + 3, 0, 6) / 6, or Clip(a * x + b, 0, 1)  ->  HardSigmoid"""
    clamp = Clamp.of(anchor)
    require(is_float(clamp.x), "it does not work on floats")
    require(clamp.low == 0 and 0 < clamp.high < dtype(clamp.x).max, "it does not clip from 0 to a positive bound")
    x, slope, offset = _line(clamp.x)
    alpha, beta = _attribute(slope / clamp.high, x), _attribute(offset / clamp.high, x)
    require(abs(beta) <= _LARGEST_OFFSET, "the offset is so large that HardSigmoid would lose digits")
    if clamp.high == 1:
        require(x is not clamp.x, "no scale or shift comes before it")
        return g.HardSigmoid(x, alpha=alpha, beta=beta)

    def other_factors(node: Node, view: View) -> list[Value]:
        """The division by the height may come after the product with x."""
        term = only(terms_of(node, view))
        others = [value for value in term.values() if value is not anchor.outputs[0]]
        require(
            len(others) <= 1 and term.is_product(1 / clamp.high, anchor.outputs[0], *others),
            "the result is not divided by the Clip's upper bound",
        )
        return others

    last, others = PLAIN.first_match(anchor, other_factors)
    gate = g.HardSigmoid(x, alpha=alpha, beta=beta)
    return {last.outputs[0]: g.Mul(others[0], gate) if others else gate}


@rule("Mul", exactness=ROUNDING, level=2)
def fuse_hard_swish(node: Node, g: Builder) -> Replacement:
    """x * HardSigmoid(x)  ->  HardSwish"""
    x, gate = gated(node, "HardSigmoid")
    slope = Term(attribute(gate, "alpha"), max(float(DataType.FLOAT.eps), float(dtype(x).eps)))
    require(operand(gate) is x, "the HardSigmoid reads another tensor")
    require(
        slope.is_about(1 / 6) and attribute(gate, "beta") == 0.5, "the HardSigmoid's alpha and beta are not 1/6 and 1/2"
    )
    return g.HardSwish(x)


@rule("Mul", exactness=ROUNDING, level=2)
def fuse_mish(node: Node, g: Builder) -> Replacement:
    """x * Tanh(Softplus(x))  ->  Mish"""
    x, gate = gated(node, "Tanh")
    require(operand(sole_producer(operand(gate), "Softplus")) is x, "the Softplus reads another tensor")
    return g.Mish(x)


@rule("Max", "Where", exactness=EXACT, level=2)
def fuse_leaky_relu(node: Node, g: Builder) -> Replacement:
    """Max(x, a * x) for a between 0 and 1, or Where(x > 0, x, a * x)  ->  LeakyRelu"""
    require(len(node.inputs) == (2 if op(node) == "Max" else 3), "it does not choose between two tensors")
    require(is_float(node.outputs[0]), "it does not work on floats")
    x, leak = operand(node, -2), operand(node, -1)
    if op(node) == "Where":
        test = sole_producer(operand(node), "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
        x, leak = (leak, x) if op(test).startswith("Less") else (x, leak)
        require(
            operand(test) is x and is_filled_with(operand(test, 1), 0) and broadcasts_into(operand(test, 1), x),
            "its condition does not compare the chosen tensor with 0",
        )
    elif (scaling := made_by(x, "Mul")) and leak in scaling.inputs:
        x, leak = leak, x
    source, slope = operands_where(
        sole_producer(leak, "Mul"), lambda value: PLAIN.number(value) is not None, "a constant number"
    )
    alpha = scalar(slope)
    require(source is x, "the Mul reads another tensor")
    require(broadcasts_into(slope, x), "the slope may broadcast the result to a larger shape")
    require(0 < alpha <= 1 or op(node) == "Where", "the slope is not between 0 and 1")
    return g.LeakyRelu(x, alpha=_attribute(alpha, x))


@rule("Div", exactness=ROUNDING, level=2)
def fuse_softmax(node: Node, g: Builder) -> Replacement:
    """exp(x) / sum(exp(x)), with the maximum taken off first or an x that is proved small  ->  Softmax"""
    total = sole_producer(operand(node, 1), "ReduceSum")
    require(operand(total) is operand(node), "it does not divide a tensor by its own sum")
    require(is_read_only_by(operand(node), node, total), "other nodes read the exponentials")
    return _softmax("Softmax", total, g)


@rule("Sub", exactness=ROUNDING, level=2)
def fuse_log_softmax(node: Node, g: Builder) -> Replacement:
    """x - log(sum(exp(x))), with the maximum taken off first or an x that is proved small  ->  LogSoftmax

    Log(Softmax(x)) stays: it is -infinity where the Softmax underflows, and LogSoftmax is not.
    """
    total = sole_producer(operand(sole_producer(operand(node, 1), "Log")), "ReduceSum")
    require(operand(sole_producer(operand(total), "Exp")) is operand(node), "the Exp reads another tensor")
    return _softmax("LogSoftmax", total, g)


def _softmax(op_type: str, total: Node, g: Builder) -> Value:
    """The operator over the input of the Exp that `total` sums."""
    x, axes = operand(producer(operand(total), "Exp")), reduced_axes(total)
    require(attribute(total, "keepdims") == 1, "the ReduceSum drops its axis")
    require(len(axes) == 1, "the ReduceSum works over several axes")
    require(
        opset(total) >= SOFTMAX_HAS_ONE_AXIS or axes[0] == rank(x) - 1,
        "before opset 13 a Softmax can only take the last axis by itself",
    )
    shift = made_by(x, "Sub")
    peak = made_by(operand(shift, 1), "ReduceMax") if shift else None
    is_peak = shift and peak and operand(peak) is operand(shift) and reduced_axes(peak) == axes
    if shift and peak and is_peak and attribute(peak, "keepdims") == 1:
        return g.op(op_type, operand(shift), axis=axes[0])
    # The operator takes the maximum off, and so gives numbers where these nodes give infinity or NaN.
    known, count = g.memo("ranges", Ranges).of(x), min(dims.upper(shape(x)[axes[0]]), dims.LARGEST_SIZE)
    least, greatest = math.log(dtype(x).tiny), math.log(float(dtype(x).max) / max(count, 1))
    require(known.is_within(least, greatest), "its Exp may overflow or underflow, and that of the operator does not")
    return g.op(op_type, x, axis=axes[0])


def _line(value: Value) -> tuple[Value, float, float]:
    """The x, slope and offset of `slope * x + offset`, which at the least is 1 * value + 0."""
    *offsets, last = attempt(terms_in, value, PLAIN) or [Term()]
    if len(offsets) > 1 or any(term.factors for term in offsets) or len(last.factors) != 1 or not last.values():
        return value, 1, 0
    return last.values()[0], last.coefficient, sum(term.coefficient for term in offsets)


def _attribute(number: float, x: Value) -> float:
    """The number as a float32 attribute, which must keep it to the precision of x."""
    with np.errstate(all="ignore"):
        kept = float(np.float32(number))
    require(
        abs(kept - number) <= float(dtype(x).eps) * abs(number),
        "a constant would lose precision as a float32 attribute",
    )
    return kept
