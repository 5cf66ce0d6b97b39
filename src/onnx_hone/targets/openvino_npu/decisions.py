"""Which Q/DQ pairs stay: the first of seven rules decides. They are adapted from ONNX Runtime's `qdq_stripping.cc`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, is_constant
from onnx_hone.graph.nodes import DQ, Q, inputs, label, op, operand

PRODUCTS = ("Conv", "MatMul")
# No other reader has a say in a decision.
DECIDING_READERS = (*PRODUCTS, "Add", "Div", "Mul")
# On a Q: the type that it converted from, before that pair was stripped. A later run judges it alike.
CONVERTS_KEY = "onnx_hone.converts_from"
_FURTHEST_BACK = 6


class Decision(NamedTuple):
    kept: bool
    rule: int
    reason: str

    def to_json(self, tensor: Value, reader: Node | None) -> dict[str, Any]:
        return {
            "tensor": tensor.name,
            "reader": "(graph output)" if reader is None else label(reader),
            **self._asdict(),
        }


@dataclass(frozen=True)
class QdqPair:
    q: Node
    dq: Node
    quantization: Quantization

    @staticmethod
    def making(value: Value | None) -> QdqPair:
        """The Q and the DQ with equal parameters that make the value from one of its own type."""
        dq = producer(value, DQ)
        q = producer(dq.inputs[0], Q)
        quantization = Quantization.of(dq)
        require(
            replace(Quantization.of(q), extras=quantization.extras) == quantization,
            "the Q and the DQ differ in scale or zero point",
        )
        require(dtype(q.inputs[0]) == dtype(value), "the pair changes the float type")
        return QdqPair(q, dq, quantization)

    @property
    def source(self) -> Value:
        return operand(self.q)

    @property
    def readers(self) -> list[Node | None]:
        """None stands for the graph's outputs."""
        value = self.dq.outputs[0]
        return [*value.consumers(), *[None] * value.is_graph_output()]

    def to_json(self, decisions: Mapping[Node | None, Decision]) -> list[dict[str, Any]]:
        return [decision.to_json(self.source, reader) for reader, decision in decisions.items()]

    def decide(self, reader: Node | None, quantized_io: bool) -> Decision:
        """Whether the pair stays for this reader."""
        before, after, bits = op(self.source.producer()), op(reader), self.quantization.code_type.bitwidth
        operands = [] if reader is None or after not in DECIDING_READERS else inputs(reader)
        if _is_stored(self.source):
            return Decision(True, 1, "it quantizes a constant")
        if self.q.outputs[0].is_graph_output():
            return Decision(True, 1, "its Q makes a graph output")
        if quantized_io and (self.source.is_graph_input() or self.dq.outputs[0].is_graph_output()):
            return Decision(True, 1, "--quantized-io needs it")
        if bits == 16:
            return Decision(False, 2, "it has 16 bits")
        if after in PRODUCTS and is_from_softmax(self.source):
            return Decision(False, 3, f"it leads from a Softmax to a {after}")
        if self._converts():
            return Decision(True, 4, "it converts another quantized type to 8 bits")
        if after in PRODUCTS and not any(map(is_from_softmax, operands)):
            return Decision(True, 5, f"it feeds a {after}")
        has_constant = any(map(_is_stored, operands))
        if after == "Add" and not has_constant:
            return Decision(True, 5, "it feeds an Add without a constant")
        if before in PRODUCTS and after not in PRODUCTS and has_constant:
            return Decision(False, 6, f"it leads from a {before} to {_with_article(after)} with a constant")
        if before in (*PRODUCTS, "Add"):
            return Decision(True, 6, f"it follows {_with_article(before)}")
        return Decision(False, 7, "no operator next to it gains from 8 bits")

    def _converts(self) -> bool:
        earlier = made_by(self.source, DQ)
        return CONVERTS_KEY in self.q.metadata_props or (earlier is not None and converts(earlier, self.q))


def converts(dq: Node, q: Node) -> bool:
    """Whether the Q makes 8-bit codes of the DQ's codes of another type."""
    return dtype(q.outputs[0]).bitwidth == 8 and dtype(q.outputs[0]) != dtype(dq.inputs[0])


def _origin(value: Value, *passed: str) -> Value:
    for _ in range(_FURTHEST_BACK):
        node = made_by(value, *passed)
        if node is None:
            break
        value = operand(node)
    return value


def _is_stored(value: Value) -> bool:
    return is_constant(_origin(value, Q, DQ))


def is_from_softmax(value: Value) -> bool:
    """Through pairs, and through the clamps that stripped ones leave."""
    return made_by(_origin(value, Q, DQ, "Clip", "Relu", "Min", "Max"), "Softmax") is not None


def _with_article(name: str) -> str:
    return f"an {name}" if name == "Add" else f"a {name}"
