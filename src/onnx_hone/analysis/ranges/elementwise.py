"""Ranges of arithmetic and of activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.ranges.handlers import Operands, bounds
from onnx_hone.analysis.ranges.interval import Range, hull
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, is_float
from onnx_hone.graph.nodes import attribute, op

# How many roundings a runtime's approximation of a function may be off. Those of float32 serve for doubles too.
_APPROXIMATION = 32
# ONNX Runtime's Sigmoid and Tanh exceed 1 in the last bits.
_OVERSHOOT = 1 + 4 * float(DataType.FLOAT.eps)
_UNIT, _SIGNED_UNIT, _POSITIVE = Range(0, 1), Range(-1, 1), Range(0)


def _sigmoid(x: float) -> float:
    return float(1 / (1 + np.exp(-x)))


def _gated(gate: Callable[[float], float]) -> Callable[[float], float]:
    """x * gate(x), with its limit at minus infinity."""
    return lambda x: x * gate(x) if x > -math.inf else 0


@dataclass(frozen=True)
class _Curve:
    """A function that is monotonic between its turning points."""

    function: Callable[..., Any]
    image: Range = field(default_factory=Range)
    domain: Range = field(default_factory=Range)
    turns: Sequence[float] = ()
    attributes: Sequence[str] = ()
    is_gated: bool = False  # It multiplies x by what may be 0, so its error grows with x.


_GELU = _Curve(_gated(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2), Range(-0.1701), turns=[-0.75179], is_gated=True)
_TANH_GELU = _Curve(
    _gated(lambda x: _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))),
    Range(-0.1701), turns=[-0.75246], is_gated=True,
)  # fmt: skip
_CURVES = {
    "Acos": _Curve(np.arccos, _POSITIVE, _SIGNED_UNIT),
    "Acosh": _Curve(np.arccosh, _POSITIVE, Range(1)),
    "Asin": _Curve(np.arcsin, domain=_SIGNED_UNIT),
    "Asinh": _Curve(np.arcsinh),
    "Atan": _Curve(np.arctan),
    "Atanh": _Curve(np.arctanh, domain=_SIGNED_UNIT),
    "Celu": _Curve(lambda x, alpha: x if x > 0 else alpha * np.expm1(x / alpha), attributes=["alpha"]),
    "Cosh": _Curve(np.cosh, _POSITIVE, turns=[0]),
    "Elu": _Curve(lambda x, alpha: x if x > 0 else alpha * np.expm1(x), turns=[0], attributes=["alpha"]),
    "Erf": _Curve(math.erf, _SIGNED_UNIT),
    "Exp": _Curve(np.exp, _POSITIVE),
    "Gelu": _GELU,
    "HardSigmoid": _Curve(lambda x, a, b: np.clip(a * x + b, 0, 1), _UNIT, attributes=["alpha", "beta"]),
    "HardSwish": _Curve(_gated(lambda x: min(max(x / 6 + 0.5, 0), 1)), Range(-0.376), turns=[-1.5], is_gated=True),
    "Log": _Curve(np.log, domain=_POSITIVE),
    "Mish": _Curve(_gated(lambda x: np.tanh(np.logaddexp(0, x))), Range(-0.309), turns=[-1.19243], is_gated=True),
    "Selu": _Curve(lambda x, a, g: g * (x if x > 0 else a * np.expm1(x)), turns=[0], attributes=["alpha", "gamma"]),
    "Sigmoid": _Curve(_sigmoid, Range(0, _OVERSHOOT)),
    "Sinh": _Curve(np.sinh),
    "Softplus": _Curve(lambda x: np.logaddexp(0, x), _POSITIVE),
    "Softsign": _Curve(lambda x: x / (1 + abs(x)) if math.isfinite(x) else np.sign(x), _SIGNED_UNIT, is_gated=True),
    "Tanh": _Curve(np.tanh, Range(-_OVERSHOOT, _OVERSHOOT)),
    "com.microsoft.Gelu": _GELU,
}
_STEPS: dict[str, Callable[[float], Any]] = {"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Sign": np.sign}


@bounds(*_CURVES)
def _curve(node: Node, x: Operands) -> Range:
    curve = _TANH_GELU if attribute(node, "approximate", "") == "tanh" else _CURVES[op(node)]
    arguments = [attribute(node, name) for name in curve.attributes]
    inside = x[0].clamped(*curve.domain)
    points = [*inside, *(turn for turn in curve.turns if turn in inside)]
    found = hull(float(curve.function(np.float64(point), *arguments)) for point in points)
    # Approximations have an absolute error too, as where they subtract from 1.
    floor = max([1, *map(abs, arguments)])
    is_undefined = not x[0].is_within(*curve.domain) or (curve.is_gated and not inside.is_bounded)
    return _approximated(found, x, floor).clamped(*curve.image).or_nan(is_undefined)


def _approximated(exact: Range, x: Operands, floor: float = 0) -> Range:
    share = max(_APPROXIMATION * float(DataType.FLOAT.eps), 4 * x.rounding)
    below, above = (share * (abs(end) + floor) if math.isfinite(end) else 0 for end in exact)
    return Range(exact.low - below, exact.high + above, exact.may_be_nan)


@bounds("Sin", "Cos")
def _wave(node: Node, x: Operands) -> Range:
    if x[0].magnitude > 2 * math.pi:
        return _SIGNED_UNIT.or_nan(not x[0].is_bounded)
    points = [*x[0], *(turn for quarter in range(-4, 5) if (turn := quarter * math.pi / 2) in x[0])]
    return _approximated(hull(map(math.sin if op(node) == "Sin" else math.cos, points)), x, 1).clamped(-1, 1)


@bounds(*_STEPS)
def _step(node: Node, x: Operands) -> Range:
    return hull(float(_STEPS[op(node)](float(end))) for end in x[0])


@bounds("Sqrt")
def _root(node: Node, x: Operands) -> Range:
    return _approximated(hull(map(math.sqrt, x[0].clamped(0, math.inf))), x).or_nan(x[0].low < 0)


@bounds("Reciprocal")
def _reciprocal(node: Node, x: Operands) -> Range:
    return _approximated(Range(1, 1) / x[0], x)


@bounds("Neg", "Abs")
def _sign(node: Node, x: Operands) -> Range:
    return -x[0] if op(node) == "Neg" else abs(x[0])


@bounds("Relu")
def _relu(node: Node, x: Operands) -> Range:
    return x[0].clamped(0, math.inf)


@bounds("LeakyRelu", "PRelu")
def _leaky_relu(node: Node, x: Operands) -> Range:
    slope = x[1] if op(node) == "PRelu" else hull([attribute(node, "alpha")])
    return x[0].clamped(0, math.inf) | x[0].clamped(-math.inf, 0) * slope


@bounds("ThresholdedRelu")
def _thresholded_relu(node: Node, x: Operands) -> Range:
    return x[0].clamped(attribute(node, "alpha"), math.inf) | Range(0, 0)


@bounds("Clip")
def _clip(node: Node, x: Operands) -> Range:
    floor = x.get("min", attribute(node, "min", -math.inf))
    ceiling = x.get("max", attribute(node, "max", math.inf))
    low, high = (min(max(ends[0], ends[1]), ends[2]) for ends in zip(x[0], floor, ceiling, strict=True))
    return Range(low, high)


@bounds("Max", "Min")
def _extreme(node: Node, x: Operands) -> Range:
    low, high = map(max if op(node) == "Max" else min, zip(*x.all(), strict=True))
    return Range(low, high)


@bounds("Add", "Sum", "Mean")
def _sum(node: Node, x: Operands) -> Range:
    terms = x.all()
    total = functools.reduce(lambda a, b: (a + b).stored_as(x.type), terms)
    return _approximated(total / hull([len(terms)]), x) if op(node) == "Mean" else total


@bounds("Sub")
def _difference(node: Node, x: Operands) -> Range:
    return x[0] - x[1]


@bounds("Mul")
def _product(node: Node, x: Operands) -> Range:
    return x[0].squared() if node.inputs[0] is node.inputs[1] else x[0] * x[1]


@bounds("Div")
def _quotient(node: Node, x: Operands) -> Range:
    if x.type.is_floating_point():
        return x[0] / x[1]
    require(x[0].is_bounded and x[1].is_bounded, "the type of an operand is unknown")
    # No run divides integers by 0.
    divisors = [int(divisor) for divisor in (*x[1], -1, 1) if divisor and divisor in x[1]]
    require(divisors, "the divisor is 0")
    return hull(math.trunc(Fraction(int(end), divisor)) for end in x[0] for divisor in divisors)


@bounds("Mod")
def _remainder(node: Node, x: Operands) -> Range:
    largest = x[1].magnitude if x.type.is_floating_point() else max(x[1].magnitude - 1, 0)
    if attribute(node, "fmod"):  # It has the sign of the dividend, and otherwise that of the divisor.
        is_undefined = x.type.is_floating_point() and (0 in x[1] or not x[0].is_bounded)
        return (x[0] | Range(0, 0)).clamped(-largest, largest).or_nan(is_undefined)
    return (x[1] | Range(0, 0)).clamped(-largest, largest)


@bounds("Pow")
def _power(node: Node, x: Operands) -> Range:
    base, exponent = x[0], x[1]
    require(is_float(node.inputs[0]), "runtimes raise integers to a power in floats of several widths")
    is_whole = exponent.width == 0 and float(exponent.low).is_integer()
    sizes = hull(float(np.power(np.float64(size), np.float64(power))) for size in abs(base) for power in exponent)
    if base.low > 0 or (is_whole and exponent.low % 2 == 0):
        return _approximated(sizes, x)
    if is_whole and (exponent.low > 0 or base.high < 0):
        return _approximated(hull(float(np.power(np.float64(end), exponent.low)) for end in base), x)
    # An odd power keeps the sign, even that of a zero.
    may_be_odd = is_whole or exponent.width > 0
    is_signed = may_be_odd and (base.low < 0 or exponent.low < 0)
    return _approximated(sizes | -sizes if is_signed else sizes, x).or_nan(base.low < 0 and not is_whole)


@bounds("Cast", "CastLike")
def _cast(node: Node, x: Operands) -> Range:
    require(x.type != DataType.BOOL and dtype(node.inputs[0]) != DataType.STRING, "nothing is known but the type")
    return x[0]


@bounds("Softmax", "Hardmax")
def _softmax(node: Node, x: Operands) -> Range:
    return _UNIT.or_nan(not x[0].is_bounded)
