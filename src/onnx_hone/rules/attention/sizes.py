"""Compute proved sizes at run time. They are read from the model's inputs if possible, so that layers share them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx_ir import DataType, Value

from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape, Symbolic
from onnx_hone.graph.facts import fixed, maybe_shape, shape
from onnx_hone.graph.schemas import RESHAPE_HAS_ALLOWZERO
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.structure.reshapes import reshaped


def size_list(g: Builder, wanted: Shape, sources: Sequence[Value]) -> Value:
    """A list of int64 with these sizes. The sources have those that the model's inputs do not give."""
    if all(isinstance(size, int) for size in wanted):
        return g.constant(fixed(wanted), DataType.INT64)
    parts = [_size(g, size, [*g.model.graph.inputs, *sources]) for size in wanted]
    return parts[0] if len(parts) == 1 else g.Concat(*parts, axis=0)


def resized(g: Builder, x: Value, wanted: Shape, sources: Sequence[Value]) -> Value:
    """The elements of `x` in another shape, whichever sizes are free."""
    if (plain := attempt(reshaped, g, x, wanted)) is not None:
        return plain
    require(g.opset >= RESHAPE_HAS_ALLOWZERO, "a Reshape to its free sizes needs opset 14")
    return g.Reshape(x, size_list(g, wanted, sources), allowzero=1)


def expanded(g: Builder, x: Value, wanted: Shape, sources: Sequence[Value]) -> Value:
    """`x` broadcast to a shape."""
    if shape(x) == wanted:
        return x
    present = (1,) * (len(wanted) - len(shape(x))) + shape(x)
    missing = tuple(1 if size == given else size for size, given in zip(wanted, present, strict=True))
    return g.Expand(x, size_list(g, missing, sources))


def _size(g: Builder, size: Dim, sources: Sequence[Value]) -> Value:
    if isinstance(size, int):
        return g.constant([size], DataType.INT64)
    is_of_inputs = all(atom.kind == "name" for atom in dims.atoms_in(size))
    if not is_of_inputs and (whole := attempt(_read, g, size, sources)) is not None:
        return whole
    terms = []
    for atoms, factor in dims.terms_of(size).items():
        factors = [_read(g, Symbolic({(atom,): 1}), sources) for atom in atoms]
        number = [] if factors and factor == 1 else [g.constant([factor], DataType.INT64)]
        terms.append(functools.reduce(g.Mul, [*factors, *number]))
    return functools.reduce(g.Add, terms)


def _read(g: Builder, size: Dim, sources: Sequence[Value]) -> Value:
    for source in sources:
        if size in (maybe_shape(source) or ()):
            return g.Gather(g.Shape(source), indices=[shape(source).index(size)], axis=0)
    raise Unproved("no tensor has one of its sizes")
