"""Which nodes could be float16, which must not and why, and so which will."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnx_ir import Graph, Node, Value

from onnx_hone.graph.facts import is_constant, maybe_shape, static_shape
from onnx_hone.graph.nodes import inputs, label, op, operand, walk
from onnx_hone.precision.floats.borders import HEAVY, choose, count_of
from onnx_hone.precision.floats.slots import Slots, is_float32


@dataclass(frozen=True)
class Plan:
    graph: Graph
    slots: Mapping[Node, Slots]
    kept: dict[Node, str]
    counts: Mapping[Value, int]

    def is_free(self, node: Node) -> bool:
        return node in self.slots and node not in self.kept

    def keeping(self, nodes: Iterable[Node], reason: str) -> Plan:
        return replace(self, kept=dict.fromkeys(nodes, reason) | self.kept)

    def chosen(self) -> list[Node]:
        return choose(self.graph, self.slots, self.kept, self.counts)

    def work(self, nodes: Iterable[Node]) -> int:
        return sum(multiply_adds(node, self.counts) for node in nodes)

    def to_json(self, chosen: list[Node]) -> dict[str, Any]:
        """For the report's section on precision."""
        halved = set(chosen)
        left = [node for node in walk(self.graph) if node not in halved and (node in self.slots or node in self.kept)]
        work, weights = self.work([*chosen, *left]) or 1, _weights(chosen) + _weights(left) or 1
        levels = [
            {
                "name": name,
                "operators": len(nodes),
                "work": round(self.work(nodes) / work, 4),
                "weights": round(_weights(nodes) / weights, 4),
            }
            for name, nodes in (("float16", chosen), ("float32", left))
            if nodes
        ]
        reasons = {node: self.kept.get(node, "in float16 it would need more Casts") for node in left}
        in_float = [{"node": label(node), "op": op(node), "reason": reason} for node, reason in reasons.items()]
        return {"levels": levels, "in_float": in_float}


def multiply_adds(node: Node, counts: Mapping[Value, int]) -> int:
    """About how many it takes. `counts` has the sizes of the tensors that a run has shown."""
    return count_of(node.outputs[0], counts) * _depth(node) if node.op_type in HEAVY else 0


def _depth(node: Node) -> int:
    """How many terms each element of its result sums."""
    is_convolution = "Conv" in node.op_type
    sizes = maybe_shape(operand(node, int(is_convolution))) or ()
    return math.prod(size for size in (sizes[1:] if is_convolution else sizes[-1:]) if isinstance(size, int))


def _weights(nodes: list[Node]) -> int:
    read = {value for node in nodes for value in inputs(node) if is_float32(value) and is_constant(value)}
    return sum(math.prod(static_shape(value)) for value in read)
