"""What a Transpose costs: the elements that it moves."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx_ir as ir

from onnx_hone.graph.nodes import attribute, op, walk
from onnx_hone.shapes.dims import Atom, Dim, terms_of
from onnx_hone.shapes.facts import maybe_shape

STAND_IN_SIZE = 64  # For a free dimension.


def element_count(sizes: Sequence[Dim]) -> int:
    return math.prod(size if isinstance(size, int) else max(_estimate(size), 1) for size in sizes)


def _estimate(size: Dim) -> int:
    return sum(factor * math.prod(map(_estimate_atom, atoms)) for atoms, factor in terms_of(size).items())


def _estimate_atom(atom: Atom) -> int:
    return int(min(max(STAND_IN_SIZE, atom.low), atom.high))


def transposed_elements(model: ir.Model) -> tuple[int, int]:
    """How many Transposes a model with fresh facts has, and how many elements they move."""
    transposes = [node for node in walk(model.graph) if op(node) == "Transpose"]
    return len(transposes), sum(map(_moved_by, transposes))


def _moved_by(transpose: ir.Node) -> int:
    sizes = maybe_shape(transpose.outputs[0])
    return STAND_IN_SIZE ** len(attribute(transpose, "perm", ())) if sizes is None else element_count(sizes)
