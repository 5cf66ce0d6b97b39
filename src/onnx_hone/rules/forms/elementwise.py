"""Elementwise operators in terms of others."""

from __future__ import annotations

import functools
import math

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into
from onnx_hone.errors import require
from onnx_hone.graph.facts import INDEX_TYPES, dtype, is_float, scalar
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule

_HIGHEST_POWER = 8


@rule("Neg", "Relu", "Sign", exactness=EXACT)
def spell_out_integer_sign(node: Node, g: Builder) -> Replacement:
    """Neg, Relu and Sign of integers become Sub, Max and Min."""
    x = operand(node)
    require(dtype(x) in INDEX_TYPES, "it does not work on int32 or int64")
    if op(node) == "Sign":
        return g.Min(g.Max(x, g.constant(-1, x)), g.constant(1, x))
    return g.Sub(g.constant(0, x), x) if op(node) == "Neg" else g.Max(x, g.constant(0, x))


@rule("Celu", "Softsign", exactness=ROUNDING, keeps_units=False)
def spell_out_activation(node: Node, g: Builder) -> Replacement:
    """Celu and Softsign become the operators that define them."""
    x = operand(node)
    if op(node) == "Softsign":
        return g.Div(x, g.Add(g.Abs(x), g.constant(1, x)))
    alpha = attribute(node, "alpha")
    require(alpha > 0, "its alpha is not positive")
    return g.Elu(x) if alpha == 1 else g.Mul(g.Elu(g.Div(x, g.constant(alpha, x))), g.constant(alpha, x))


@rule("Clip", exactness=EXACT, keeps_units=False)
def clip_to_max_and_min(node: Node, g: Builder) -> Replacement:
    """A Clip becomes a Max and a Min."""
    x, kind = operand(node), dtype(operand(node))
    for index, (name, clamp, last) in enumerate((("min", g.Max, kind.min), ("max", g.Min, kind.max)), 1):
        bound = maybe_input(node, index)
        if bound is None and is_float(x):  # A bound that is left out is the last finite number.
            given = attribute(node, name) if name in node.attributes else last
            bound = g.constant(float(given), x)
        require(bound is None or broadcasts_into(bound, x), "a bound may have more axes than its input")
        x = x if bound is None else clamp(x, bound)
    return x


@rule("Neg", "Sub", "Reciprocal", "IsNaN", exactness=EXACT, keeps_units=False)
def other_arithmetic(node: Node, g: Builder) -> Replacement:
    """-x -> x * -1, a - b -> a + -b, Reciprocal(x) -> 1 / x, and IsNaN(x) -> Not(x == x)"""
    x = operand(node)
    match op(node):
        case "Neg":
            return g.Mul(x, g.constant(-1, x))
        case "Sub":
            return g.Add(x, g.Neg(operand(node, 1)))
        case "Reciprocal":
            return g.Div(g.constant(1, x), x)
        case _:
            return g.Not(g.Equal(x, x))


@rule("And", "Or", "Xor", exactness=EXACT, keeps_units=False)
def other_logic(node: Node, g: Builder) -> Replacement:
    """And and Or become each other, between Nots, and Xor becomes Not(a == b)."""
    if op(node) == "Xor":
        return g.Not(g.Equal(*inputs(node)))
    return g.Not(g.op("And" if op(node) == "Or" else "Or", *map(g.Not, inputs(node))))


@rule("IsInf", exactness=EXACT, keeps_units=False)
def infinity_to_comparison(node: Node, g: Builder) -> Replacement:
    """IsInf becomes a comparison with the largest finite number."""
    x, negative, positive = operand(node), attribute(node, "detect_negative"), attribute(node, "detect_positive")
    require(is_float(x), "it works on 8-bit floats")
    largest = float(dtype(x).max) if negative or positive else math.inf
    return g.Greater(g.Abs(x) if negative and positive else g.Neg(x) if negative else x, g.constant(largest, x))


@rule("Sign", exactness=EXACT, keeps_units=False)
def sign_to_wheres(node: Node, g: Builder) -> Replacement:
    """The Sign of floats becomes two comparisons and two Wheres. A zero and a NaN stay as they are."""
    x = operand(node)
    require(is_float(x), "it does not work on floats")
    zero, one, minus_one = (g.constant(number, x) for number in (0, 1, -1))
    return g.Where(g.Greater(x, zero), one, g.Where(g.Less(x, zero), minus_one, x))


@rule("Round", exactness=EXACT, keeps_units=False)
def round_to_floors(node: Node, g: Builder) -> Replacement:
    """Round becomes Floors and Wheres, with halves going to the even neighbour."""
    x = operand(node)
    below, half = g.Floor(x), g.constant(0.5, x)
    # Only for -0.5 < x < 0 is this rounded, maybe to 0.5, and the even neighbour is then the right one.
    rest, halved = g.Sub(x, below), g.Mul(below, half)
    tie = g.Where(g.Less(g.Floor(halved), halved), g.Ceil(x), below)
    return g.Where(g.Greater(rest, half), g.Ceil(x), g.Where(g.Less(rest, half), below, tie))


@rule("Mod", exactness=EXACT, keeps_units=False)
def mod_to_division(node: Node, g: Builder) -> Replacement:
    """A Mod of integers becomes a - a / b * b, corrected to the sign of b where it needs that."""
    a, b = inputs(node)
    require(dtype(a) in INDEX_TYPES, "it does not work on int32 or int64")
    rest, zero = g.Sub(a, g.Mul(g.Div(a, b), b)), g.constant(0, a)
    if attribute(node, "fmod"):
        return rest
    has_other_sign = g.Less(g.Where(g.Less(b, zero), g.Sub(zero, rest), rest), zero)
    return g.Where(has_other_sign, g.Add(rest, b), rest)


@rule("Sum", "Mean", exactness=ROUNDING, keeps_units=False)
def sum_to_adds(node: Node, g: Builder) -> Replacement:
    """A Sum becomes Adds, and a Mean those and a Div."""
    total = functools.reduce(g.Add, inputs(node))
    return total if op(node) == "Sum" else g.Div(total, g.constant(len(node.inputs), total))


@rule("Pow", exactness=ROUNDING, keeps_units=False)
def power_to_products(node: Node, g: Builder) -> Replacement:
    """A float to a whole power from 1 to 8 becomes Muls."""
    x, exponent = operand(node), scalar(operand(node, 1))
    require(is_float(x), "its base is not a float")
    require(exponent in range(1, _HIGHEST_POWER + 1), f"its exponent is not a whole number from 1 to {_HIGHEST_POWER}")
    require(broadcasts_into(operand(node, 1), x), "its exponent may broadcast the result to a larger shape")
    return functools.reduce(g.Mul, [x] * int(exponent))


@rule("Softplus", exactness=ROUNDING, keeps_units=False)
def spell_out_softplus(node: Node, g: Builder) -> Replacement:
    """Softplus becomes Relu(x) + Log(1 + Exp(-|x|)), which neither overflows nor ends in 0."""
    x = operand(node)
    small = g.Exp(g.Neg(g.Abs(x)))
    # 1 + e absorbs a small e. Up to where the two are equally good, e / (1 + e / 2) stands in for its logarithm.
    border, one, half = (g.constant(number, x) for number in (math.cbrt(6 * float(dtype(x).eps)), 1, 0.5))
    near_zero = g.Div(small, g.Add(g.Mul(small, half), one))
    return g.Add(g.Relu(x), g.Where(g.Less(small, border), near_zero, g.Log(g.Add(small, one))))


@rule("DynamicQuantizeLinear", exactness=ROUNDING, keeps_units=False)
def spell_out_dynamic_quantization(node: Node, g: Builder) -> Replacement:
    """DynamicQuantizeLinear becomes a ReduceMin, a ReduceMax and a Q. As in ONNX Runtime, zeros get the scale 1."""
    x = operand(node)
    zero, one, last = (g.constant(number, x) for number in (0, 1, DataType.UINT8.max))
    low, high = g.Min(g.ReduceMin(x, keepdims=0), zero), g.Max(g.ReduceMax(x, keepdims=0), zero)
    scale = g.Where(g.Equal(low, high), one, g.Div(g.Sub(high, low), last))
    zero_point = g.QuantizeLinear(g.Neg(low), scale)
    return [g.QuantizeLinear(x, scale, zero_point), scale, zero_point]
