"""What a Transpose costs: the elements that it moves."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.graph.estimates import SizeEstimates
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import attribute, op, walk

STAND_IN_SIZE = 64  # For a free dimension.


def typical_sizes() -> SizeEstimates:
    return SizeEstimates(stand_in=STAND_IN_SIZE)


def transposed_elements(model: ir.Model) -> tuple[int, int]:
    """How many Transposes a model has, and how many elements they move."""
    transposes = [node for node in walk(model.graph) if op(node) == "Transpose"]
    return len(transposes), sum(map(_moved_by, transposes))


def _moved_by(transpose: ir.Node) -> int:
    sizes = maybe_shape(transpose.outputs[0])
    return STAND_IN_SIZE ** len(attribute(transpose, "perm", ())) if sizes is None else typical_sizes().elements(sizes)
