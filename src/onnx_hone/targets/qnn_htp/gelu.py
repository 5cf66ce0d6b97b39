"""The HTP has Gelu but no Erf."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, is_float
from onnx_hone.graph.nodes import inputs, maybe_input, op, operand
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import bounds, input_grid, output_grid
from onnx_hone.rewrite.rule import LOSSY, ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.patterns.activations import gelu
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.targets.qnn_htp.chains import QUANTIZED, Chain, clamp_before, has_own_range

_FIRST_OPSET_WITH_GELU = 20
# How far the chain may stray from Gelu by its clamps, as a share of its result, or of 1 where that is small.
_TOLERANCE = 0.02
_SAMPLES = 257
_MAGNIFIED = "a division or a logarithm would magnify the error of another formula"
_USUAL_RANGE = (-8.0, 8.0)
_erf = np.vectorize(math.erf, otypes=[float])
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Div": np.divide, "Erf": _erf, "Mul": np.multiply, "Neg": np.negative, "Reciprocal": np.reciprocal,
    "Pow": lambda base, exponent: base ** (np.round(2 * exponent) / 2), "Sqrt": np.sqrt, "Sub": np.subtract,
    "Tanh": np.tanh,
}  # fmt: skip


@rule("Erf", "Tanh", exactness=LOSSY, keeps_units=False)
def fuse_quantized_gelu(anchor: Node, g: Builder) -> Replacement:
    """The quantized operators that spell out a Gelu, with erf or with tanh, become one quantized Gelu."""
    last, found = QUANTIZED.first_match(anchor, gelu)
    chain = Chain.between(found.x, last)
    require(chain.is_quantized, "the operators are not quantized")
    require(_clamps_are_idle(chain, last), "a Q among them clamps, so they do not compute a Gelu")
    return {last.outputs[0]: _gelu(chain.x, found.approximate, g)}


@rule("Erf", exactness=ROUNDING)
def fuse_microsoft_gelu(anchor: Node, g: Builder) -> Replacement:
    """A spelled-out float Gelu becomes one operator, which is com.microsoft's below opset 20."""
    last, found = PLAIN.first_match(anchor, gelu)
    return {last.outputs[0]: _gelu(found.x, "none", g)}


@rule(f"{MICROSOFT}.BiasGelu", f"{MICROSOFT}.FastGelu", exactness=LOSSY, keeps_units=False)
def plain_gelu(node: Node, g: Builder) -> Replacement:
    """FastGelu and BiasGelu become a Gelu, behind an Add if they have a bias."""
    x, bias = operand(node), maybe_input(node, 1)
    if node.op_type == "FastGelu" and g.opset < _FIRST_OPSET_WITH_GELU:
        require(not comes_near_a_pole(node.outputs[0]), _MAGNIFIED)
    return _gelu(x if bias is None else g.Add(x, bias), "tanh" if node.op_type == "FastGelu" else "none", g)


@rule("Erf", exactness=LOSSY, keeps_units=False)
def erf_to_tanh(node: Node, g: Builder) -> Replacement:
    """An Erf outside of a Gelu becomes tanh(1.128 x + 0.101 x^3), which is within 0.0004 of it."""
    x, slope = operand(node), 2 / math.sqrt(math.pi)
    require(is_float(x), "it does not work on floats")
    require(not comes_near_a_pole(node.outputs[0]), _MAGNIFIED)
    factor = g.Add(g.Mul(g.Mul(x, x), g.constant(2 * 0.044715 * slope, x)), g.constant(slope, x))
    return g.Tanh(g.Mul(x, factor))


def _gelu(x: Value, approximate: str, g: Builder) -> Value:
    """Below opset 20 the HTP has only the form with erf, which is within 0.0005 of that with tanh."""
    if g.opset >= _FIRST_OPSET_WITH_GELU:
        return g.Gelu(x, approximate=approximate)
    return g.Gelu(x, domain=MICROSOFT)


def _clamps_are_idle(chain: Chain, last: Node) -> bool:
    """A Q may stand for a Relu or Clip that the quantizer has dropped, so the chain is tried with its clamps."""
    before, after = input_grid(chain.x), output_grid(last.outputs[0])
    low, high = bounds(before) if before else _USUAL_RANGE
    floor, ceiling = bounds(after) if after else (-math.inf, math.inf)
    source = QUANTIZED.source(chain.x)
    if not has_own_range(source):  # Above, the result's Q saturates as well.
        high = min(high, ceiling)
    x = np.append(np.linspace(low, high, _SAMPLES), np.linspace(*_USUAL_RANGE, _SAMPLES).clip(low, high))

    def evaluate(value: Value) -> Array:
        found = QUANTIZED.source(value)
        node = found.producer()
        if found is source or node is None or QUANTIZED.is_constant(found):
            result = x if found is source else np.asarray(QUANTIZED.number(found))
        else:
            result = _FUNCTIONS[op(node)](*map(evaluate, inputs(node)))
        return np.clip(result, *clamp_before(value))

    wanted = np.clip(x / 2 * (1 + _erf(x / math.sqrt(2))), floor, ceiling)
    with np.errstate(all="ignore"):
        error = np.clip(evaluate(last.outputs[0]), floor, ceiling) - wanted
    # The ends of each range were rounded to whole steps.
    steps = sum(float(grid.scale.item()) for grid in (before, after) if grid is not None)
    allowed = np.minimum(_TOLERANCE * np.maximum(wanted, 1) + steps, _TOLERANCE * np.abs(wanted).max())
    return bool((np.abs(error) <= allowed).all())
