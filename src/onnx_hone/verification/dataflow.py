"""Which tensors a model's inputs have a say in."""

from __future__ import annotations

from collections.abc import Container

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import op, reads, subgraphs, walk
from onnx_hone.running.inputs import required_inputs

SELECTIONS = names("Compress NonMaxSuppression NonZero Unique")
_READ_ONLY_SIZES = names("EyeLike Shape Size")
# The values of the inputs from this one on decide the size of the result.
_SIZING_INPUTS = dict.fromkeys((*SELECTIONS, "ConstantOfShape", "If", "Loop", "Range"), 0)
_SIZING_INPUTS |= dict.fromkeys(("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK"), 1)


class Dataflow:
    def __init__(self, model: ir.Model, fixed: Container[str | None] = ()) -> None:
        """`fixed` names the inputs that always get the same value."""
        # Not computed from constants alone.
        self.computed: set[Value] = set(model.graph.inputs) if model.ir_version >= 4 else set(required_inputs(model))
        # Computed from the inputs' values, and not only from their sizes.
        self.varying: set[Value] = {value for value in required_inputs(model) if value.name not in fixed}
        # Of a size that those values decide.
        self.resized: set[Value] = set()
        for node in walk(model.graph):
            self._follow(node)

    def _follow(self, node: Node) -> None:
        read, name = reads(node), op(node)
        made = [*node.outputs, *(value for body in subgraphs(node) for value in body.inputs)]
        if not self.computed.isdisjoint(read) or subgraphs(node):
            self.computed.update(made)
        sizing = node.inputs[_SIZING_INPUTS.get(name, len(node.inputs)) :]
        if not self.resized.isdisjoint(read) or not self.varying.isdisjoint(sizing):
            self.resized.update(made)
        source = self.resized if name in _READ_ONLY_SIZES else self.varying
        if not source.isdisjoint(read[:1] if name == "CastLike" else read):
            self.varying.update(made)
