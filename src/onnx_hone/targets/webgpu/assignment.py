"""Predict where ONNX Runtime puts each node, and which tensors it then copies back from the GPU.

This follows `GetCapability` of the provider, `GetCpuPreferredNodes` and `MemcpyTransformer`.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph.facts import is_constant, maybe_shape
from onnx_hone.graph.nodes import inputs, label, op, subgraphs, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.targets.placement import CopyBack, CpuNode, Placement, place, running_nodes
from onnx_hone.targets.webgpu.kernels import is_cpu_input, missing_kernel

DEVICE = "GPU"
PREFERRED = "it computes with sizes, which ONNX Runtime keeps on the CPU"
_MOST_SMALL_ELEMENTS = 100


class Assignment:
    def __init__(self, model: ir.Model) -> None:
        self.reasons: dict[Node, str] = {}  # For the nodes on the CPU.
        self.copies: dict[Value, CopyBack] = {}
        self._on_gpu: dict[Value, bool] = {}
        self._from_sizes: set[Value] = set()  # What the CPU makes, directly or not, of the Shape of a GPU's tensor.
        self._running = dict.fromkeys(running_nodes(model))
        self._folded = {value for node in model.graph if node not in self._running for value in node.outputs}
        self._assign(self._running)

    def is_on_gpu(self, value: Value) -> bool:
        """An input of the model is fed from the CPU. A value that is newer than the assignment is judged by itself."""
        if value in self._on_gpu or value in self._folded:
            return self._on_gpu.get(value, False)
        node = value.producer()
        return node is not None and op(node) not in ("Constant", "Shape") and missing_kernel(node) is None

    def waits(self, node: Node) -> bool:
        """Whether the node needs a copy back because it has no kernel."""
        return any(map(self.is_on_gpu, inputs(node))) and missing_kernel(node) is not None

    def _assign(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if op(node) == "Constant":
                continue
            reason = missing_kernel(node) or (PREFERRED if self._prefers_cpu(node) else None)
            for index, value in enumerate(node.inputs):
                if reason or is_cpu_input(node, index):
                    self._need_on_cpu(value, node, reason or "its kernel reads this argument on the CPU")
            self._on_gpu.update(dict.fromkeys(node.outputs, reason is None and op(node) != "Shape"))
            if reason is not None:
                self.reasons[node] = reason
            if op(node) == "Shape" if reason is None else not self._from_sizes.isdisjoint(node.inputs):
                self._from_sizes.update(node.outputs)
            for body in subgraphs(node):
                self._assign(body)
                for value in body.outputs if reason else ():
                    self._need_on_cpu(value, node, reason or "")

    def _need_on_cpu(self, value: Value | None, reader: Node, reason: str) -> None:
        if value is not None and self._on_gpu.get(value):
            self.copies.setdefault(value, CopyBack(value.name or "", CpuNode(label(reader), reader.op_type, reason)))

    def _prefers_cpu(self, node: Node) -> bool:
        def is_at_hand(index: int, value: Value | None) -> bool:
            if value is None or value.dtype == DataType.FLOAT16:
                return False
            if is_constant(value) or value in self._folded:
                sizes = [size for size in maybe_shape(value) or () if isinstance(size, int)]
                return math.prod(sizes) <= _MOST_SMALL_ELEMENTS
            return value.is_graph_input() or (value in self._from_sizes and not is_cpu_input(node, index))

        is_candidate = not self._from_sizes.isdisjoint(node.inputs)
        return is_candidate and all(is_at_hand(index, value) for index, value in enumerate(node.inputs))


def assignment(g: Builder) -> Assignment:
    """For rules, which share one for each sweep."""
    return g.memo("webgpu assignment", lambda: Assignment(g.model))


def predict(model: ir.Model) -> Placement:
    found = Assignment(model)
    nodes = [node for node in walk(model.graph) if node in found.reasons]
    return dataclasses.replace(
        place(model, found.reasons.get),
        cpu_nodes=tuple(CpuNode(label(node), node.op_type, found.reasons[node]) for node in nodes),
        device=DEVICE,
        copies_back=tuple(found.copies.values()),
    )
