"""Gathers and triangles of fixed size, as constant tables."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, scalar, static_shape
from onnx_hone.graph.nodes import attribute, axis_of, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import reshaped_input, reshaped_output
from onnx_hone.rewrite.rule import EXACT, Replacement, rule


@rule("GatherND", exactness=EXACT, keeps_units=False)
def flatten_gather_nd(node: Node, g: Builder) -> Replacement:
    """A GatherND with constant indices becomes a Gather from the flattened tensor."""
    indices, batch_rank = constant(operand(node, 1)), attribute(node, "batch_dims", 0)
    sizes = static_shape(operand(node))
    require(indices.size, "it has no indices")
    require(indices.shape[:batch_rank] == sizes[:batch_rank], "its indices differ from its data in their batch sizes")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    return _gathered(node, [*batches, *np.moveaxis(indices, -1, 0)], g)


@rule("GatherElements", exactness=EXACT, keeps_units=False)
def flatten_gather_elements(node: Node, g: Builder) -> Replacement:
    """A GatherElements with constant indices becomes a Gather from the flattened tensor."""
    indices = constant(operand(node, 1))
    require(indices.size, "it has no indices")
    require(indices.ndim == len(static_shape(operand(node))), "its indices differ from its data in rank")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis_of(node)] = indices
    return _gathered(node, coordinates, g)


def _gathered(node: Node, coordinates: list[Array], g: Builder) -> Replacement:
    """The slices of the node's first input at these coordinates along its first axes."""
    sizes, count = static_shape(operand(node)), len(coordinates)
    require(count <= len(sizes), "its indices have too many coordinates")
    require(math.prod(sizes[:count]) <= DataType.INT32.max, "its data has too many elements for int32 indices")
    require(
        all(((-size <= place) & (place < size)).all() for place, size in zip(coordinates, sizes, strict=False)),
        "an index is out of range",
    )
    flat = np.ravel_multi_index(coordinates, sizes[:count], mode="wrap").ravel()
    rows = [math.prod(sizes[:count]), *([math.prod(sizes[count:])] if sizes[count:] else [])]
    picked = g.Gather(reshaped_input(g, operand(node), rows), g.constant(flat, DataType.INT32))
    return reshaped_output(g, picked, node.outputs[0])


@rule("Trilu", exactness=EXACT, keeps_units=False)
def trilu_to_where(node: Node, g: Builder) -> Replacement:
    """A Trilu becomes a Where, or an And, with a constant triangle."""
    x, diagonal = operand(node), maybe_input(node, 1)
    require(not is_constant(x), "its input is a constant, which folds")
    *_, rows, columns = static_shape(x)
    offset = 0 if diagonal is None else max(-rows, min(scalar(diagonal), columns))
    require(rows and columns, "its input is empty")
    require(g.can_afford(rows * columns), "the triangle would make the file too large")
    kept = ~np.tri(rows, columns, offset - 1, bool) if attribute(node, "upper") else np.tri(rows, columns, offset, bool)
    if dtype(x) == DataType.BOOL:
        return g.And(x, g.constant(kept))
    return g.Where(g.constant(kept), x, g.constant(0, x))
