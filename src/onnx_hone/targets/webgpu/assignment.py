"""Predict where ONNX Runtime puts each node, and which tensors it then copies back from the GPU.

This follows `GetCapability` of the provider and `MemcpyTransformer`. The provider is asked again after the change of
layout, and then also takes the arithmetic on sizes that `GetCpuPreferredNodes` had left to the CPU.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.nodes import inputs, label, op, subgraphs, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.targets.placement import CopyBack, CpuNode, Placement, place, running_nodes
from onnx_hone.targets.webgpu.kernels import is_cpu_input, missing_kernel

DEVICE = "GPU"


class Assignment:
    def __init__(self, model: ir.Model) -> None:
        self.reasons: dict[Node, str] = {}  # For the nodes on the CPU.
        self.copies: dict[Value, CopyBack] = {}
        self._on_gpu: dict[Value, bool] = {}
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
            reason = missing_kernel(node)
            for index, value in enumerate(node.inputs):
                if reason or is_cpu_input(node, index):
                    self._need_on_cpu(value, node, reason or "its kernel reads this argument on the CPU")
            self._on_gpu.update(dict.fromkeys(node.outputs, reason is None and op(node) != "Shape"))
            if reason is not None:
                self.reasons[node] = reason
            for body in subgraphs(node):
                self._assign(body)
                for value in body.outputs if reason else ():
                    self._need_on_cpu(value, node, reason or "")

    def _need_on_cpu(self, value: Value | None, reader: Node, reason: str) -> None:
        if value is not None and self._on_gpu.get(value):
            self.copies.setdefault(value, CopyBack(value.name or "", CpuNode(label(reader), reader.op_type, reason)))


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
