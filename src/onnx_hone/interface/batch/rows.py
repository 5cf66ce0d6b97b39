"""A tensor that holds the rows of a batch, and the ways to move them to another axis.

The rows lie one after another along one axis, so a tensor that had the sizes [12, 64] for one row may now have
[batch * 12, 64]. An operator that treats the places along that axis alike needs no change at all. For any other, the
rows first move to an axis of their own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.analysis.match import fill
from onnx_hone.analysis.quantization import real_constant
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.facts import fixed
from onnx_hone.graph.schemas import RESHAPE_HAS_ALLOWZERO
from onnx_hone.rewrite.builder import Builder

MIXES_ROWS = "it works along the batch axis, so each row's result would depend on the others"
NEEDS_ONE_ROW = "it does not keep the rows of the old batch apart. Export the model with a batch of 1"


class Tensor(NamedTuple):
    value: Value
    known_shape: Shape | None  # What it was at the old batch size.
    axis: int | None = None  # Along which the rows lie, or None if all rows share it. That of a scalar is a new axis 0.

    @property
    def shape(self) -> Shape:
        if self.known_shape is None:
            raise Unproved(f"the rank of '{self.value.name}' is not known")
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def has_rows(self) -> bool:
        return self.axis is not None


class Rows:
    def __init__(self, g: Builder, old_batch: int, new_batch: Value) -> None:
        """`new_batch` is a list of one int64."""
        self.g, self.old_batch, self._new_batch = g, old_batch, new_batch

    def is_batch_axis(self, x: Tensor, axis: int | None = None) -> bool:
        """Whether nothing but the batch lies along the rows' axis, or would along this one."""
        axis = x.axis if axis is None else axis
        return axis is not None and x.rank > axis and x.shape[axis] == self.old_batch

    def along(self, x: Tensor, axis: int) -> Tensor:
        """With its rows along this axis. A tensor that they share is repeated for each."""
        if x.axis == axis:
            return x
        if x.has_rows:
            return self.unstacked(self.stacked(x), axis)
        repeats = self.sizes([self._new_batch if index == axis else 1 for index in range(x.rank)])
        return Tensor(self.g.Tile(self.one_row(x, axis), repeats), x.shape, axis)

    def one_row(self, shared: Tensor, axis: int) -> Value:
        """The part for one row, of a tensor that the exporter has repeated for each row of the old batch."""
        if self.old_batch == 1:
            return shared.value
        size, old = shared.shape[axis], self.old_batch
        require(isinstance(size, int) and not size % old, MIXES_ROWS)
        if fill(shared.value) is None:
            require(_repeats(shared.value, axis, old), f"its input '{shared.value.name}' differs from row to row")
        return self.g.Slice(shared.value, starts=[0], ends=[fixed([size])[0] // old], axes=[axis])

    def stacked(self, x: Tensor, rank: int | None = None) -> Tensor:
        """With a new first axis for the rows, and behind it further axes of size 1 until a row has this rank."""
        require(self.old_batch == 1, NEEDS_ONE_ROW)
        g, added = self.g, max((rank or 0) - x.rank, 0)
        if x.axis is None:
            value = self.along(Tensor(g.Unsqueeze(x.value, axes=[0]), (1, *x.shape)), 0).value
        elif not x.rank:
            value = x.value
        else:
            if x.shape[x.axis] == 1:
                value = g.Unsqueeze(x.value, axes=[x.axis + 1])
            else:
                sizes = [self.size(x, axis) for axis in range(x.rank)]
                value = self.reshaped(x.value, [*sizes[: x.axis], 1, *sizes[x.axis :]], x.axis)
            if x.axis:
                value = g.Transpose(value, perm=[x.axis, *range(x.axis), *range(x.axis + 1, x.rank + 1)])
        value = g.Unsqueeze(value, axes=range(1, added + 1)) if added else value
        return Tensor(value, (1, *[1] * added, *x.shape), 0)

    def unstacked(self, x: Tensor, axis: int | None = None) -> Tensor:
        """The reverse of `stacked`. Unless told otherwise, the rows join the first axis."""
        g, axis, shape = self.g, axis or 0, x.shape[1:]
        if not shape:
            return Tensor(x.value, shape, 0)
        value = g.Transpose(x.value, perm=[*range(1, axis + 1), 0, *range(axis + 1, x.rank)]) if axis else x.value
        if shape[axis] == 1:
            return Tensor(g.Squeeze(value, axes=[axis + 1]), shape, axis)
        return Tensor(self.reshaped(value, [self.size(x, index) for index in range(1, x.rank)], axis), shape, axis)

    def size(self, x: Tensor, axis: int) -> int | Value:
        """What the tensor's size was at the old batch size, as a number or as a list of one."""
        if isinstance(known := x.shape[axis], int):
            return known
        size = self.g.Gather(self.g.Shape(x.value), self.sizes([axis]))
        return size if axis != x.axis else self._times(self.g.Div(size, self._new_batch), self.old_batch)

    def grown(self, size: int | Value) -> Value:
        """What an old size becomes if the rows lie along its axis."""
        if isinstance(size, int):
            return self._times(self._new_batch, size // self.old_batch)
        one_row = size if self.old_batch == 1 else self.g.Div(size, self.sizes([self.old_batch]))
        return self.g.Mul(one_row, self._new_batch)

    def reshaped(self, value: Value, sizes: Sequence[int | Value], axis: int) -> Value:
        """In these old sizes, with the rows along this axis. One of them may be -1."""
        sizes = list(sizes)
        free = [index for index, size in enumerate(sizes) if not isinstance(size, int) or size <= 0]
        if not free:
            sizes[axis] = -1
        elif sizes[axis] != -1:
            sizes[axis] = self.grown(sizes[axis])
        if len(free) == 1 and self.g.opset < RESHAPE_HAS_ALLOWZERO:
            sizes[free[0]] = -1  # It may be 0, which there means the input's size on that axis.
        may_be_empty = not all(isinstance(size, int) and size for size in sizes) and -1 not in sizes
        allowzero = 1 if may_be_empty and self.g.opset >= RESHAPE_HAS_ALLOWZERO else None
        return self.g.Reshape(value, self.sizes(sizes), allowzero=allowzero)

    def sizes(self, parts: Sequence[int | Value]) -> Value:
        """One list of int64."""
        if all(isinstance(part, int) for part in parts):
            return self.g.constant(parts, DataType.INT64)
        lists = [self.sizes([part]) if isinstance(part, int) else part for part in parts]
        return self.g.Concat(*lists, axis=0) if len(lists) > 1 else lists[0]

    def _times(self, size: Value, factor: Dim) -> Value:
        return size if factor == 1 else self.g.Mul(size, self.g.constant([factor], DataType.INT64))


def _repeats(value: Value, axis: int, count: int) -> bool:
    numbers = attempt(real_constant, value)
    if numbers is None:
        return False
    first, *others = np.split(numbers, count, axis)
    return all(np.array_equal(first, other) for other in others)
