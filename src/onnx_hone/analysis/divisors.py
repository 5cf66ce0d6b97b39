"""Tell where a division or a logarithm magnifies a small error without bound."""

from __future__ import annotations

import itertools

from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.graph.kinds import ELEMENTWISE, MOVEMENT
from onnx_hone.graph.nodes import DQ, Q, op, operand

_MOST_READERS = 32
_NEAR_ZERO = 1 / 16  # Of the operand's largest magnitude, or of 1.


def divisor(node: Node) -> Value | None:
    """The operand by which the node may divide."""
    if op(node) == "Pow":
        return operand(node) if Ranges.nearby(operand(node, 1)).low < 0 else None
    return operand(node, 1) if op(node) == "Div" else operand(node) if op(node) == "Reciprocal" else None


def operand_with_pole(node: Node) -> Value | None:
    """The operand at whose 0 the result may be infinite: a divisor, or that of a Log."""
    return operand(node) if op(node) == "Log" else divisor(node)


def comes_near_a_pole(value: Value) -> bool:
    """Whether its elements, with no sum in between, become such operands, and may be as small as a rule's error."""
    uses = list(value.uses())
    for reader, index in itertools.islice(uses, _MOST_READERS):
        gap = _gap_to_pole(reader, operand(reader, index))
        if gap is not None and gap.low < min(gap.high, 1) * _NEAR_ZERO:
            return True
        if op(reader) in ELEMENTWISE or op(reader) in MOVEMENT or op(reader) in (Q, DQ):
            uses += reader.outputs[0].uses()
    return False


def _gap_to_pole(reader: Node, x: Value) -> Range | None:
    if op(reader) == "Atanh":
        return abs(Range(1, 1) + -abs(Ranges.nearby(x)))
    return abs(Ranges.nearby(x)) if operand_with_pole(reader) is x else None
