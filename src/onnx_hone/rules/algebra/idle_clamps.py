"""Clamps that no value reaches."""

from __future__ import annotations

import math

from onnx_ir import Node, Value

from onnx_hone.analysis.match import is_filled_with
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, is_constant
from onnx_hone.graph.kinds import MOVEMENT, names
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.algebra.clamps import CLAMPS, Clamp

# None of these operators makes a NaN of finite numbers, or a number of a NaN. So a clamp behind them hides none.
# The first have bounds of their own, and the others only if all their inputs do.
_BOUNDING = names("Abs Clip Exp HardSigmoid Max Min ReduceL1 ReduceL2 ReduceSumSquare Relu Sigmoid Softmax Tanh")
_PASSING = names("Add Concat Mul Neg ReduceMean ReduceSum Sub")
_DEEPEST = 5


@rule(*CLAMPS, exactness=EXACT)
def idle_clamp(node: Node, g: Builder) -> Replacement:
    """A Relu, Clip, or Min or Max with a number is removed if its input is proved to lie within its bounds."""
    x, low, high = Clamp.of(node)
    unknown: list[Value] = []
    require(not is_constant(x) and _may_have_bounds(x, unknown, _DEEPEST), "nothing near it bounds its input")
    found = Ranges({value: _limits(value) for value in unknown}).of(x)
    require(found.is_within(low, high), "its input is not proved to stay within its bounds")
    return x


def _may_have_bounds(x: Value, unknown: list[Value], depth: int) -> bool:
    """Whether the range analysis is worth asking. Notes the values at which it is to stop, which keeps it cheap."""
    node, name = x.producer(), op(x.producer())
    if is_constant(x) or name in ("ArgMax", "ArgMin"):
        return True
    if node is not None and depth:
        if name in _BOUNDING or _is_square(node):
            for source in inputs(node):
                _may_have_bounds(source, unknown, depth - 1)
            return True
        if name in _PASSING or name in MOVEMENT:
            unknown += inputs(node)[1:] if name in MOVEMENT else []
            sources = inputs(node)[:1] if name in MOVEMENT else inputs(node)
            if all(_may_have_bounds(source, unknown, depth - 1) for source in sources):
                return True
    unknown.append(x)
    return False


def _is_square(node: Node) -> bool:
    if op(node) == "Mul":
        return operand(node, 0) is operand(node, 1)
    return op(node) == "Pow" and is_filled_with(operand(node, 1), 2)


def _limits(x: Value) -> tuple[float, float]:
    kind = dtype(x)
    return (int(kind.min), int(kind.max)) if kind.is_integer() else (-math.inf, math.inf)
