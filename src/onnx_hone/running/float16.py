"""Make ONNX Runtime's CPU compute float16 as a GPU does, and find the first node that overflows.

It runs most float16 nodes in float32 and drops the Casts between them, which hides both rounding and overflow.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Graph, Node, Value

from onnx_hone.graph.facts import SMALL_BYTES, facts, is_float
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import inputs, label, op, subgraphs, values, walk
from onnx_hone.running.splicing import WITH_BODIES, Splicer, inline_functions

OVERFLOW_OUTPUT = "onnx_hone.overflow"
_FLOAT32_MAX = np.finfo(np.float32).max


@dataclass(frozen=True)
class Overflow:
    """A node that made infinity or NaN of finite operands."""

    node: str
    op: str

    def __str__(self) -> str:
        return f"node '{self.node}' ({self.op})"


def has_float16(model: ir.Model) -> bool:
    if any(map(_is_float16, values(model.graph))):
        return True
    inside = (node for function in model.functions.values() for node in walk(function) if op(node) == "Cast")
    return any(node.attributes["to"].value == DataType.FLOAT16 for node in inside)


def round_every_tensor(model: ir.Model) -> list[Overflow]:
    """Also adds OVERFLOW_OUTPUT: the index of the first overflow in the list returned, or else its length."""
    inline_functions(model)
    rounding = _Rounding(model)
    watched = [Overflow(label(node), op(node)) for node in rounding.numbers]
    first = rounding.watch(model.graph)
    first.name = OVERFLOW_OUTPUT
    model.graph.outputs.append(first)
    return 2 * watched


def _is_float16(value: Value) -> bool:
    return is_float(value) and value.dtype == DataType.FLOAT16


def _computes_float16(node: Node) -> bool:
    return op(node) != "Constant" and op(node) not in CONTROL_FLOW and any(map(_is_float16, node.outputs))


class _Rounding:
    """A float32 sum of float16 numbers is finite if they all are, so one sum for each tensor tells of an overflow.

    A node is known by its number. One that gives only -inf is numbered after all others: masks do that and no harm.
    """

    def __init__(self, model: ir.Model) -> None:
        self.numbers = {node: number for number, node in enumerate(filter(_computes_float16, walk(model.graph)))}
        self._s = s = Splicer(model)
        self._flat, self._zero = s.constant([-1], np.int64), s.constant([0])
        self._most, self._least = s.constant(_FLOAT32_MAX), s.constant(-_FLOAT32_MAX)
        self._count, self._none = s.constant(len(self.numbers)), s.constant([2 * len(self.numbers)])
        self._sums: dict[Value, Value] = {}

    def watch(self, graph: Graph) -> Value:
        """Round the graph's tensors. Returns the least number of a node that overflowed, as a float32 [1]."""
        s, found, numbers, before, after = self._s, [self._none], [], [], []
        for node in list(graph):
            if op(node) in WITH_BODIES and any(inner in self.numbers for inner in walk([node])):
                found.append(self._watch_bodies(node))
            elif op(node) == "SequenceMap":  # It returns only sequences, so it is rounded but not watched.
                self.watch(*subgraphs(node))
            elif node in self.numbers:
                operands = [self._sum(value) for value in inputs(node) if _may_be_infinite(value)]
                results = [self._sum(self._rounded(v)) for v in node.outputs if v.name and _is_float16(v)]
                s.go_to(graph, graph[-1])
                numbers.append(self.numbers[node])
                before.append(self._total(operands))
                after.append(self._total(results))
        s.go_to(graph, graph[-1] if len(graph) else None)
        if numbers:
            found.append(self._overflows(numbers, s.op("Concat", *before, axis=0), s.op("Concat", *after, axis=0)))
        first = s.op("ReduceMin", s.op("Concat", *found, axis=0))
        first.type, first.shape = ir.TensorType(DataType.FLOAT), ir.Shape([1])
        return first

    def _rounded(self, value: Value) -> Value:
        """ONNX Runtime widens a lone float16 node between two that it has widened, but not a pair."""
        return self._s.interpose(value, lambda raw: self._s.op("Identity", self._s.op("Identity", raw)))

    def _sum(self, value: Value) -> Value:
        if value not in self._sums:
            s = self._s
            s.go_behind(value)
            self._sums[value] = s.op("ReduceSum", s.op("Cast", s.op("Reshape", value, self._flat), to=DataType.FLOAT))
        return self._sums[value]

    def _total(self, sums: list[Value]) -> Value:
        return self._s.op("Sum", *sums) if len(sums) > 1 else sums[0] if sums else self._zero

    def _overflows(self, numbers: list[int], before: Value, after: Value) -> Value:
        s = self._s

        def is_finite(sums: Value) -> Value:
            return s.op("Less", s.op("Abs", sums), self._most)

        def times(flags: Value, factor: Value) -> Value:
            return s.op("Mul", s.op("Cast", flags, to=DataType.FLOAT), factor)

        is_not_the_cause = s.op("Or", is_finite(after), s.op("Not", is_finite(before)))
        penalty = s.op("Add", times(s.op("Less", after, self._least), self._count), times(is_not_the_cause, self._none))
        return s.op("Add", s.constant(numbers), penalty)

    def _watch_bodies(self, node: Node) -> Value:
        for body in subgraphs(node):
            body.outputs.append(self.watch(body))
        return self._s.op("Reshape", self._s.added_output(node), self._flat)


def _may_be_infinite(value: Value) -> bool:
    """Weights are taken to be finite."""
    tensor = facts(value).tensor
    return is_float(value) if tensor is None else is_float(value) and tensor.nbytes <= SMALL_BYTES
