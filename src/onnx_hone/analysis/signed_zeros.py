"""Tell where -0 and 0 are not the same: -0 + 0 is 0, so 1 / (x + 0) is infinity where 1 / x is minus infinity."""

from __future__ import annotations

import math

from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.divisors import divisor
from onnx_hone.analysis.match import fill
from onnx_hone.graph.facts import is_constant, is_float
from onnx_hone.graph.kinds import CONTROL_FLOW, MOVEMENT, names
from onnx_hone.graph.nodes import op

# Their result may be a zero whose sign follows from that of an operand.
_PASS_THE_SIGN_ON = MOVEMENT | names("""
    Add Asin Asinh Atan Atanh Cast CastLike Ceil Clip Concat Div Erf Floor LeakyRelu Max Min Mul Neg Pad Pow PRelu Round
    ScatterElements ScatterND Sin Sinh Softsign Sqrt Sub Sum Tan Tanh Where
""")


def sign_of_zero_matters(value: Value, main: Graph, cleared: set[Value]) -> bool:
    """Whether a zero in the value may become a divisor. `cleared` collects the values for which it cannot."""
    pending, reached = [value], set()
    while pending:
        value = pending.pop()
        if value in reached or value in cleared or not is_float(value):
            continue
        reached.add(value)
        if value.is_graph_output() and value.graph is not main:  # It is not followed out of a subgraph, or into one.
            return True
        for reader in value.consumers():
            if divisor(reader) is value or op(reader) in CONTROL_FLOW:
                return True
            if op(reader) in _PASS_THE_SIGN_ON and not _clears_the_sign(reader):
                pending.extend(reader.outputs)
    cleared |= reached
    return False


def _clears_the_sign(node: Node) -> bool:
    """Whether it adds a number other than -0, as an epsilon is. Such a sum is never -0."""
    numbers = [fill(value) for value in node.inputs if is_constant(value)] if op(node) == "Add" else []
    return any(number is not None and (number != 0 or math.copysign(1, number) > 0) for number in numbers)
