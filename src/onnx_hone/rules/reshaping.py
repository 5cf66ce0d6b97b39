"""Build the nodes that give a tensor another shape, or its axes another order."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape, Symbolic
from onnx_hone.graph.facts import fixed, maybe_shape, rank, shape, static_shape
from onnx_hone.graph.nodes import attribute, operand, opset
from onnx_hone.graph.perms import matrix_swap
from onnx_hone.graph.schemas import GEMM_HAS_ANY_RANK, RESHAPE_HAS_ALLOWZERO
from onnx_hone.rewrite.builder import Builder


def transposed(g: Builder, x: Value, perm: Sequence[int]) -> Value:
    """No node is made for a permutation that moves nothing."""
    return x if list(perm) == sorted(perm) else g.Transpose(x, perm=list(perm))


def gemm_operand(g: Builder, gemm: Node, index: int) -> Value:
    """Its A or B as a MatMul reads it: with the last two axes swapped if the flag says so, and it has two."""
    x = operand(gemm, index)
    if not attribute(gemm, ("transA", "transB")[index], 0):
        return x
    axes = 2 if index or opset(gemm) < GEMM_HAS_ANY_RANK else rank(x)
    return x if axes == 1 else g.Transpose(x, perm=list(matrix_swap(axes)))


def reordered(g: Builder, x: Value, letters: str, wanted: str) -> Value:
    """`x`, whose axes have these letters as in an Einsum, with them in the order wanted."""
    return transposed(g, x, [letters.index(letter) for letter in wanted])


def fixed_reshape(g: Builder, x: Value, sizes: Sequence[int]) -> Value:
    """A Reshape between fixed shapes, unless they are equal."""
    require(all(sizes), "a tensor is empty")
    return x if static_shape(x) == tuple(sizes) else g.Reshape(x, shape=list(sizes))


def reshaped(g: Builder, x: Value, wanted: Shape, nonzero: list[Dim] | None = None) -> Value:
    """The elements of `x` in another shape, by at most one node that reads no computed size."""
    source = maybe_shape(x)
    if source == wanted:
        return x
    if source is not None and (axes := _added_ones(source, wanted)):
        return g.Unsqueeze(x, axes=axes)
    if source is not None and (axes := _added_ones(wanted, source)):
        return g.Squeeze(x, axes=axes)
    if (target := constant_target(source, wanted, nonzero or ())) is not None:
        return g.Reshape(x, shape=target)
    for axis in range(len(source) + 1) if source is not None else ():
        if wanted == (dims.product(shape(x)[:axis]), dims.product(shape(x)[axis:])):
            return g.Flatten(x, axis=axis)
    raise Unproved("no single node with a constant target gives the shape at every size")


def size_list(g: Builder, wanted: Shape, sources: Sequence[Value]) -> Value:
    """A list of int64 with these sizes.

    Free ones are read from the model's inputs, so that layers share them, or else from the `sources`.
    """
    if all(isinstance(size, int) for size in wanted):
        return g.constant(fixed(wanted), DataType.INT64)
    parts = [_size(g, size, [*g.model.graph.inputs, *sources]) for size in wanted]
    return parts[0] if len(parts) == 1 else g.Concat(*parts, axis=0)


def dynamic_reshape(g: Builder, x: Value, wanted: Shape, sources: Sequence[Value]) -> Value:
    """Like `reshaped`, but if need be with a target that is computed at run time."""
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


def _added_ones(short: Shape, long: Shape) -> list[int]:
    """The axes of size 1 without which `long` is `short`, or none if it is not."""
    axes: list[int] = []
    for axis, size in enumerate(long):
        place = axis - len(axes)
        if short[place : place + 1] != (size,):
            axes.append(axis)
    return axes if len(short) + len(axes) == len(long) and all(long[axis] == 1 for axis in axes) else []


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
