"""Tell where a division magnifies a small error without bound."""

from __future__ import annotations

import itertools

from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import real_constant
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import attempt
from onnx_hone.graph.kinds import ELEMENTWISE, MOVEMENT
from onnx_hone.graph.nodes import DQ, Q, op, operand

_MOST_READERS = 32
_NEAR_ZERO = 1 / 64  # Of the divisor's largest magnitude, or of 1.


def is_inverted_near_zero(value: Value) -> bool:
    """Whether its elements, with no sum in between, become divisors that may be as small as a lossy rule's error."""
    uses = list(value.uses())
    for reader, index in itertools.islice(uses, _MOST_READERS):
        is_negative_power = op(reader) == "Pow" and index == 0 and min(attempt(_exponents, reader) or [0]) < 0
        if is_negative_power or (op(reader), index) in (("Div", 1), ("Reciprocal", 0)):
            reach = abs(Ranges().of(operand(reader, index)))
            if reach.low < min(reach.high, 1) * _NEAR_ZERO:
                return True
        if op(reader) in ELEMENTWISE or op(reader) in MOVEMENT or op(reader) in (Q, DQ):
            uses += reader.outputs[0].uses()
    return False


def _exponents(power: Node) -> list[float]:
    return real_constant(operand(power, 1)).ravel().tolist()
