"""Scatters to known places. The data and the updates are joined, and a Gather takes each element from the right one."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.facts import Array, constant, dtype, fixed, is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import attribute, axis_of, inputs, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import dynamic_reshape
from onnx_hone.rules.structure.ramps import coordinate_columns, ramp

_MOST_PLACES = 1 << 24
_MOST_REPEATS = 16
_COMBINING = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}

# For each axis of which only a part is written, the places along it. All their combinations are written.
_Places: TypeAlias = Array | Value
_Grid: TypeAlias = dict[int, _Places]


@rule("ScatterND", "ScatterElements", "Scatter", exactness=EXACT, keeps_units=False)
def scatter_to_gather(node: Node, g: Builder) -> Replacement:
    """A scatter with constant indices, or with a list of them for each axis, becomes a Concat and a Gather."""
    x, indices, updates = inputs(node)
    reduction = attribute(node, "reduction", "none")
    require(reduction == "none" or dtype(x) != DataType.BOOL, "it has a reduction of booleans")
    try:
        grid, block = _grid_of_coordinates(x, indices, g) if op(node) == "ScatterND" else _grid_along_axis(node, g)
    except Unproved:
        require(is_constant(indices), "its indices are computed, and are not all combinations of a list for each axis")
        return _assigned_flat(node, reduction, g)
    return _assigned(x, grid, dynamic_reshape(g, updates, block, [updates, x, indices]), reduction, g)


def _grid_of_coordinates(x: Value, indices: Value, g: Builder) -> tuple[_Grid, Shape]:
    """Also the shape of the updates with the axes of the data."""
    require(rank(indices), "its indices are a scalar")
    if is_constant(indices):
        columns = [g.constant(column[..., None]) for column in np.moveaxis(constant(indices), -1, 0)]
    else:
        columns = coordinate_columns(indices)
    require(0 < len(columns) <= rank(x), "its indices have the wrong number of coordinates")
    moving = _long_axes(columns[0])
    grid, block = {}, list(shape(x))
    for axis, column in enumerate(columns):
        along, places = _line(column, shape(x)[axis], g)
        require(along is None or (moving and moving.pop(0) == along), "they do not go through a grid in order")
        block[axis] = 1 if along is None else shape(column)[along]
        if places is not None:
            grid[axis] = places
    require(not moving, "they repeat a position")
    return grid, tuple(block)


def _grid_along_axis(node: Node, g: Builder) -> tuple[_Grid, Shape]:
    (x, indices, updates), axis = inputs(node), axis_of(node)
    sizes, length = shape(indices), shape(x)[axis]
    require(shape(x) == (*sizes[:axis], length, *sizes[axis + 1 :]), "they may leave out a part of another axis")
    if is_constant(indices):
        require(constant(indices).size, "there are none")
        rows = np.moveaxis(constant(indices), axis, -1).reshape(-1, *fixed([sizes[axis]]))
        require((rows == rows[0]).all(), "they differ from row to row")
        return {axis: rows[0]}, shape(updates)
    along, places = _line(indices, length, g)
    require(along == axis or (along is None and sizes[axis] == 1), "they may differ from row to row")
    return {} if places is None else {axis: places}, shape(updates)


def _line(column: Value, length: Dim, g: Builder) -> tuple[int | None, _Places | None]:
    """The one axis along which indices change, if any, and their list. That is None if it counts up to `length`."""
    if (run := attempt(ramp, column)) is not None:
        rising = [axis for axis, stride in enumerate(run.strides) if stride != 0]
        require(len(rising) <= 1, "one coordinate changes along several axes")
        along, step, count = next(((axis, run.strides[axis], run.sizes[axis]) for axis in rising), (None, 1, 1))
        if (run.offset, step, count) == (0, 1, length):
            return along, None
        if isinstance(run.offset, int) and isinstance(step, int) and isinstance(count, int):
            require(count <= _MOST_PLACES, "there are too many")
            return along, run.offset + step * np.arange(count)
    along, source = _unbroadcast(column)
    if is_constant(source):
        return along, constant(source).ravel()
    return along, g.Cast(g.Reshape(source, shape=[-1]), to=DataType.INT64)


def _unbroadcast(indices: Value) -> tuple[int | None, Value]:
    """The one axis along which they change, if any, and the tensor that has each of them once."""
    long_axes = _long_axes(indices)
    if maker := made_by(indices, "Expand", *RESHAPES):
        source = operand(maker)
        if op(maker) == "Expand":
            moved = {axis: axis + rank(indices) - rank(source) for axis in _long_axes(source)}
        else:
            moved = dict(zip(_long_axes(source), long_axes, strict=False))
        if list(moved) == _long_axes(source) and all(shape(source)[a] == shape(indices)[b] for a, b in moved.items()):
            found = attempt(_unbroadcast, source) if op(maker) == "Expand" or len(moved) == len(long_axes) else None
            if found is not None:
                return None if found[0] is None else moved[found[0]], found[1]
    require(len(long_axes) <= 1, "one coordinate may change along several axes")
    return next(iter(long_axes), None), indices


def _long_axes(x: Value) -> list[int]:
    return [axis for axis, length in enumerate(shape(x)) if length != 1]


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
    rows = dynamic_reshape(g, x, (math.prod(sizes), *rest), [x])
    new = dynamic_reshape(g, updates, (flat.size, *rest), [x])
    return dynamic_reshape(g, _assigned(rows, {0: flat}, new, reduction, g), shape(x), [x])


def _assigned(x: Value, grid: _Grid, updates: Value, reduction: str, g: Builder) -> Value:
    if not grid:
        return updates if reduction == "none" else g.op(_COMBINING[reduction], x, updates)
    (axis, places), *others = grid.items()
    length = shape(x)[axis]
    if isinstance(places, Value) or not isinstance(length, int):
        require(reduction == "none", "it has a reduction, and its indices are computed or lie on an axis of free size")
        listed = places if isinstance(places, Value) else g.constant(places, DataType.INT64)
        new = _assigned(g.Gather(x, listed, axis=axis), dict(others), updates, reduction, g) if others else updates
        return g.Gather(g.Concat(x, new, axis=axis), _computed_sources(x, axis, listed, g), axis=axis)
    require(length <= _MOST_PLACES, "a table of its places would be too large")
    places = _wrapped(places, length)
    for chosen in _rounds(places, reduction):
        new = updates if len(chosen) == len(places) else _taken(updates, axis, chosen, g)
        if others or reduction != "none":
            new = _assigned(_taken(x, axis, places[chosen], g), dict(others), new, reduction, g)
        sources = np.arange(length)
        sources[places[chosen]] = length + np.arange(len(chosen))
        x = _taken(g.Concat(x, new, axis=axis), axis, sources, g)
    return x


def _computed_sources(x: Value, axis: int, places: Value, g: Builder) -> Value:
    """For each place along the axis: itself, or its last update, counted on from the axis's end."""
    comparisons = dims.lower(shape(x)[axis]) * dims.lower(shape(places)[0])
    require(comparisons <= _MOST_PLACES, "comparing each index with each place would take too much memory")
    length, count = (g.Gather(g.Shape(value), indices=at, axis=0) for value, at in ((x, axis), (places, 0)))
    zero, one = (g.constant(number, length) for number in (0, 1))
    own = g.Unsqueeze(g.Range(zero, length, one), axes=[0])
    updates = g.Unsqueeze(g.Range(length, g.Add(length, count), one), axes=[1])
    wrapped = g.Unsqueeze(g.Where(g.Less(places, zero), g.Add(places, length), places), axes=[1])
    table = g.Concat(own, g.Where(g.Equal(wrapped, own), updates, own), axis=0)
    return g.ReduceMax(g.Cast(table, to=DataType.INT32), axes=[0], keepdims=0)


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
