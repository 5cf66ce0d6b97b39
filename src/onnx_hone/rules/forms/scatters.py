"""Scatters to known places. The data and the updates are joined, and a Gather takes each element from the right one."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.facts import Array, constant, dtype, fixed, is_constant, rank, shape, static_shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.attention.sizes import resized
from onnx_hone.rules.structure.ramps import Ramp, coordinates, ramp

_MOST_PLACES = 1 << 24
_MOST_REPEATS = 16
_COMBINING = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}

# For each axis of which only a part is written, the places along it. All their combinations are written.
_Grid = dict[int, Array]


@rule("ScatterND", "ScatterElements", "Scatter", exactness=EXACT, keeps_units=False)
def scatter_to_gather(node: Node, g: Builder) -> Replacement:
    """A ScatterND or ScatterElements with known indices, strided ones too, becomes a Concat and a Gather."""
    x, indices, updates = inputs(node)
    reduction = attribute(node, "reduction", "none")
    require(reduction == "none" or dtype(x) != DataType.BOOL, "it has a reduction of booleans")
    try:
        grid, block = _grid_of_coordinates(x, indices) if op(node) == "ScatterND" else _grid_along_axis(node)
    except Unproved:
        require(is_constant(indices), "its indices are not known, or run along an axis of free size")
        return _assigned_flat(node, reduction, g)
    return _assigned(x, grid, resized(g, updates, block, [updates, x]), reduction, g)


def _grid_of_coordinates(x: Value, indices: Value) -> tuple[_Grid, Shape]:
    """Also the shape of the updates with the axes of the data."""
    columns = coordinates(indices)
    require(0 < len(columns) <= rank(x), "its indices have the wrong number of coordinates")
    moving = [axis for axis, length in enumerate(columns[0].sizes) if length != 1]
    grid, block = {}, list(shape(x))
    for axis, column in enumerate(columns):
        require(column.is_flat or moving, "they do not go through a grid in order")
        along = None if column.is_flat else moving.pop(0)
        block[axis] = 1 if along is None else column.sizes[along]
        if (column.offset, block[axis]) != (0, shape(x)[axis]) or _step(column, along) != 1:
            grid[axis] = _places(column, along, *fixed([shape(x)[axis]]))
    require(not moving, "they repeat a position")
    return grid, tuple(block)


def _grid_along_axis(node: Node) -> tuple[_Grid, Shape]:
    (x, indices, updates), axis = inputs(node), axis_of(node)
    sizes = shape(indices)
    require(
        shape(x) == (*sizes[:axis], shape(x)[axis], *sizes[axis + 1 :]), "they may leave out a part of another axis"
    )
    (length,) = fixed([shape(x)[axis]])
    if (column := attempt(ramp, indices)) is not None:
        return {axis: _places(column, axis, length)}, shape(updates)
    require(constant(indices).size, "there are none")
    rows = np.moveaxis(constant(indices), axis, -1).reshape(-1, *fixed([sizes[axis]]))
    require((rows == rows[0]).all(), "they differ from row to row")
    return {axis: _wrapped(rows[0], length)}, shape(updates)


def _step(column: Ramp, along: int | None) -> int:
    others = (stride for axis, stride in enumerate(column.strides) if axis != along)
    require(all(stride == 0 for stride in others), "one coordinate changes along several axes")
    return 1 if along is None else fixed([column.strides[along]])[0]


def _places(column: Ramp, along: int | None, length: int) -> Array:
    first, count = fixed([column.offset, 1 if along is None else column.sizes[along]])
    require(count <= _MOST_PLACES, "there are too many")
    return _wrapped(first + _step(column, along) * np.arange(count), length)


def _wrapped(places: Array, length: int) -> Array:
    require(((-length <= places) & (places < length)).all(), "an index is out of range")
    return np.where(places < 0, places + length, places).astype(np.int64)


def _assigned_flat(node: Node, reduction: str, g: Builder) -> Value:
    """Indices in any order are places along one axis, once the axes that they index are merged."""
    x, indices, updates = inputs(node)
    places = constant(indices)
    if op(node) == "ScatterND":
        require(places.ndim and 0 < places.shape[-1] <= rank(x), "its indices have the wrong number of coordinates")
        columns = list(np.moveaxis(places, -1, 0))
    else:
        require(places.shape == static_shape(updates) and places.ndim == rank(x), "its inputs differ in shape")
        columns = list(np.indices(places.shape))
        columns[axis_of(node)] = places
    if not places.size:
        return x
    sizes, rest = fixed(shape(x)[: len(columns)]), shape(x)[len(columns) :]
    flat = np.ravel_multi_index(list(map(_wrapped, columns, sizes)), sizes).ravel()
    rows, new = (resized(g, data, (count, *rest), [x]) for data, count in ((x, math.prod(sizes)), (updates, flat.size)))
    return resized(g, _assigned(rows, {0: flat}, new, reduction, g), shape(x), [x])


def _assigned(x: Value, grid: _Grid, updates: Value, reduction: str, g: Builder) -> Value:
    if not grid:
        return updates if reduction == "none" else g.op(_COMBINING[reduction], x, updates)
    (axis, places), *others = grid.items()
    (length,) = fixed([shape(x)[axis]])
    require(length <= _MOST_PLACES, "a table of its places would be too large")
    for chosen in _rounds(places, reduction):
        new = updates if len(chosen) == len(places) else _taken(updates, axis, chosen, g)
        if others or reduction != "none":
            new = _assigned(_taken(x, axis, places[chosen], g), dict(others), new, reduction, g)
        sources = np.arange(length)
        sources[places[chosen]] = length + np.arange(len(chosen))
        x = _taken(g.Concat(x, new, axis=axis), axis, sources, g)
    return x


def _rounds(places: Array, reduction: str) -> list[Array]:
    """The updates in turns, in each of which no place comes twice. Without a reduction the last one wins."""
    if reduction == "none":
        return [np.sort(len(places) - 1 - np.unique(places[::-1], return_index=True)[1])]
    require(reduction in _COMBINING, f"the rule does not know the reduction {reduction}")
    left, rounds = np.arange(len(places)), []
    while left.size:
        firsts = np.sort(np.unique(places[left], return_index=True)[1])
        rounds.append(left[firsts])
        left = np.delete(left, firsts)
        require(len(rounds) <= _MOST_REPEATS, f"it updates one place more than {_MOST_REPEATS} times")
    return rounds


def _taken(x: Value, axis: int, places: Array, g: Builder) -> Value:
    return g.Gather(x, g.constant(places, DataType.INT32), axis=axis)
