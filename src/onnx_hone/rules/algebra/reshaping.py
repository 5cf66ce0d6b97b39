"""Reshape to free sizes by a target that all layers share: the leading sizes of a graph input, then constants."""

from __future__ import annotations

from onnx_ir import Value

from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import Unproved
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.facts import fixed, maybe_shape, rank, shape
from onnx_hone.graph.schemas import SHAPE_HAS_BOUNDS
from onnx_hone.rewrite.builder import Builder


def can_reshape(source: Shape, wanted: Shape, g: Builder) -> bool:
    return constant_target(source, wanted) is not None or _supplier(wanted, g) is not None


def reshape(x: Value, wanted: Shape, g: Builder) -> Value:
    """`x` in the wanted shape. Equal targets are computed once for the whole graph, being common subexpressions."""
    if (target := constant_target(shape(x), wanted)) is not None:
        return g.Reshape(x, shape=target)
    supplier, count = _supplier(wanted, g), _count_to_last_free(wanted)
    if supplier is None:
        raise Unproved("no constant Reshape target, and no graph input's sizes, give the shape at every size")
    leading = g.Shape(supplier, end=count if count < rank(supplier) else None)
    return g.Reshape(x, g.Concat(leading, g.constant(fixed(wanted[count:]), leading), axis=0), allowzero=1)


def _supplier(wanted: Shape, g: Builder) -> Value | None:
    """An input whose first sizes are the wanted ones, up to the last that is free."""
    count = _count_to_last_free(wanted)
    if g.opset < SHAPE_HAS_BOUNDS or count in (0, len(wanted)):  # Reshape's `allowzero` is older.
        return None
    return g.memo(
        ("supplier", wanted[:count]),
        lambda: next((v for v in g.model.graph.inputs if (maybe_shape(v) or ())[:count] == wanted[:count]), None),
    )


def _count_to_last_free(sizes: Shape) -> int:
    return max((axis + 1 for axis, size in enumerate(sizes) if not isinstance(size, int)), default=0)
