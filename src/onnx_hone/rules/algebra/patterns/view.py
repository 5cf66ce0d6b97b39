"""How a recognizer reads the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from onnx_ir import Node, Value

from onnx_hone.analysis.match import fill
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import dtype, is_constant, is_float, size
from onnx_hone.graph.nodes import op, operand

T = TypeVar("T")

OTHER_FORM = "the nodes around it do not spell out the operator"

_LONGEST_TAIL = 6
_TAIL_OPS = frozenset(("Add", "Clip", "Div", "Expand", "Max", "Mul", "Pow", "Reciprocal", "Sqrt", "Sub"))


class View:
    """A float graph as it stands. A view that looks through Q and DQ overrides the first seven methods."""

    def source(self, value: Value) -> Value:
        """The value that this one stands for. Its producer does the arithmetic, and equal sources are equal values."""
        return value

    def is_shared(self, source: Value) -> bool:
        """Whether more than one input or graph output needs the source."""
        return use_count(source) > 1

    def reader(self, source: Value) -> Node | None:
        """The one node that computes on the source."""
        return sole_reader(source)

    def is_constant(self, source: Value) -> bool:
        return is_constant(source)

    def number(self, source: Value) -> float | None:
        """The element of a constant that has only one."""
        return fill(source) if is_constant(source) and size(source) == 1 else None

    def error(self, source: Value) -> float:
        """How far, as a share of itself, that number may lie from the one that was meant."""
        return float(dtype(source).eps) if is_float(source) else 0.0

    def equals(self, source: Value, number: float) -> bool:
        """Whether it is a number that needs no rounding, such as an exponent."""
        return self.number(source) == number

    def operand(self, node: Node, index: int = 0) -> Value:
        return self.source(operand(node, index))

    def operand_orders(self, node: Node) -> Iterator[tuple[Value, Value]]:
        """The inputs of a commutative node, both ways round."""
        require(len(node.inputs) == 2, OTHER_FORM)
        a, b = self.operand(node, 0), self.operand(node, 1)
        yield from ((a, b), (b, a))

    def producer(self, source: Value, *ops: str) -> Node:
        node = source.producer()
        if node is None or op(node) not in ops:
            raise Unproved(OTHER_FORM)
        return node

    def first_match(self, anchor: Node, recognize: Callable[[Node, View], T]) -> tuple[Node, T]:
        """The first node, from the anchor on through sole readers, that ends a pattern, and what was recognized.

        An anchor such as Erf is rare, so starting there is much cheaper than trying each Mul. If none matches, the
        reason is the last one that says more than `OTHER_FORM`, since that is of the nearest miss.
        """
        node: Node | None = anchor
        reason = OTHER_FORM
        for _ in range(_LONGEST_TAIL):
            if node is None or node.graph is not anchor.graph or (node is not anchor and op(node) not in _TAIL_OPS):
                break
            try:
                return node, recognize(node, self)
            except Unproved as miss:
                reason = reason if str(miss) == OTHER_FORM else str(miss)
            node = self.reader(node.outputs[0])
        raise Unproved(reason)


PLAIN = View()
