"""Index tensors whose elements rise evenly along each axis, as exporters build them from Range, Add and Expand."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.facts import Array, constant, dtype, elements, fixed, is_constant, rank, shape, size
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, inputs, op, operand

_DEEPEST = 8
_MOST_INDICES = 1 << 22


@dataclass(frozen=True)
class Ramp:
    """The element at a position is `offset` plus each coordinate times its stride. An axis of size 1 has stride 0."""

    sizes: Shape
    offset: Dim
    strides: Shape

    def __add__(self, other: Ramp) -> Ramp:
        strides = tuple(a + b for a, b in zip(self.strides, other.strides, strict=True))
        return Ramp(self.sizes, self.offset + other.offset, strides)

    def __mul__(self, factor: Dim) -> Ramp:
        return Ramp(self.sizes, self.offset * factor, tuple(stride * factor for stride in self.strides))

    @property
    def is_flat(self) -> bool:
        return all(stride == 0 for stride in self.strides)

    @property
    def is_never_negative(self) -> bool:
        return all(dims.lower(term) >= 0 for term in (self.offset, *self.strides))

    def counts_up_to(self, count: Dim) -> bool:
        """Whether the elements are 0, 1, 2 and so on, `count` of them."""
        wanted = [0 if length == 1 else dims.product(self.sizes[axis + 1 :]) for axis, length in enumerate(self.sizes)]
        return self.offset == 0 and list(self.strides) == wanted and dims.product(self.sizes) == count

    def broadcast(self, sizes: Shape) -> Ramp:
        added = len(sizes) - len(self.sizes)
        # A free size may be 1 and be stretched, unless it is known to be the result's.
        require(
            all(step == 0 or a == b for step, a, b in zip(self.strides, self.sizes, sizes[added:], strict=True)),
            "the indices may be broadcast along an axis on which they rise",
        )
        return Ramp(sizes, self.offset, (0,) * added + self.strides)

    def reshaped(self, sizes: Shape) -> Ramp:
        kept = [(length, stride) for length, stride in zip(self.sizes, self.strides, strict=True) if length != 1]
        require(
            [length for length, _ in kept] == [length for length in sizes if length != 1],
            "a reshape merges or splits axes of the indices",
        )
        return Ramp(sizes, self.offset, tuple(0 if length == 1 else kept.pop(0)[1] for length in sizes))


def ramp(value: Value, depth: int = _DEEPEST) -> Ramp:
    """The ramp that an integer tensor is."""
    sizes = shape(value)
    if is_constant(value):
        return _ramp_of_array(_indices(value))
    require(depth, "the indices take too many steps to compute")
    require(dtype(value) == DataType.INT64, "the indices are not int64")
    if size(value) == 1:
        return Ramp(sizes, elements(value).item(), (0,) * len(sizes))
    node = producer(value, "Add", "Expand", "Mul", "Range", *RESHAPES)
    if op(node) == "Range":
        return Ramp(sizes, elements(operand(node, 0)).item(), (elements(operand(node, 2)).item(),))
    first = ramp(operand(node), depth - 1)
    if op(node) in RESHAPES:
        return first.reshaped(sizes)
    if op(node) == "Expand":
        return first.broadcast(sizes)
    a, b = first.broadcast(sizes), ramp(operand(node, 1), depth - 1).broadcast(sizes)
    if op(node) == "Add":
        return a + b
    require(a.is_flat or b.is_flat, "the indices are a product of two tensors that both vary")
    return b * a.offset if a.is_flat else a * b.offset


def coordinates(indices: Value) -> list[Ramp]:
    """A ramp for each coordinate in the last axis of the indices of a GatherND or ScatterND."""
    require(rank(indices), "the indices are a scalar")
    if is_constant(indices):
        return [_ramp_of_array(column) for column in np.moveaxis(_indices(indices), -1, 0)]
    return [ramp(column).reshaped(shape(indices)[:-1]) for column in coordinate_columns(indices)]


def coordinate_columns(indices: Value) -> list[Value]:
    """The tensors that are joined along the last axis of such indices, one for each coordinate."""
    concat = made_by(indices, "Concat")
    columns = inputs(concat) if concat is not None and axis_of(concat) == rank(indices) - 1 else [indices]
    sizes = shape(indices)[:-1]
    require(
        all(shape(column) == (*sizes, 1) for column in columns), "the coordinates of the indices cannot be told apart"
    )
    return columns


def flat_positions(indices: Value, sizes: Shape) -> Ramp:
    """The ramp of the places that such indices mean in a flattened tensor of these sizes."""
    strides = [dims.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    if is_constant(indices):
        array = _indices(indices)
        require(array.shape[-1] == len(sizes), "the indices have the wrong number of coordinates")
        require(array.min() >= 0, "an index is negative")
        return _ramp_of_array(np.asarray(array @ fixed(strides)))
    columns = coordinates(indices)
    require(len(columns) == len(sizes), "the indices have the wrong number of coordinates")
    require(all(column.is_never_negative for column in columns), "an index may be negative")
    return functools.reduce(operator.add, map(operator.mul, columns, strides))


def _indices(value: Value) -> Array:
    require(dtype(value).is_integer(), "the indices are not integers")
    require(0 < dims.lower(size(value)) <= _MOST_INDICES, "there are no indices, or too many")
    return constant(value).astype(np.int64)


def _ramp_of_array(array: Array) -> Ramp:
    offset, strides = int(array.flat[0]), []
    for axis, length in enumerate(array.shape):
        steps = np.diff(array, axis=axis)
        strides.append(int(steps.flat[0]) if length > 1 else 0)
        require((steps == strides[-1]).all(), "the indices are not evenly spaced")
    return Ramp(array.shape, offset, tuple(strides))
