"""Carry the rows of a batch through reshapes and indexing."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Value

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import dtype, elements
from onnx_hone.graph.nodes import attribute, ints, op, permutation, positive, positives
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.interface.batch.rows import NEEDS_ONE_ROW, Rows, Tensor
from onnx_hone.interface.batch.site import Site, handles

_FIRST_OPSET_WITH_BATCH_DIMS = 12


@handles("Shape", "Size")
def _shape(site: Site) -> Sequence[Tensor]:
    """They give what they gave, so all arithmetic on sizes stays as it is."""
    x, rows, g = site.input(), site.rows, site.rows.g
    axes = range(x.rank)[attribute(site.node, "start", 0) : attribute(site.node, "end", None)]
    sizes = rows.sizes([rows.size(x, axis) for axis in axes])
    return [Tensor(sizes if op(site.node) == "Shape" else g.ReduceProd(sizes, keepdims=0), site.result.shape)]


@handles("Transpose")
def _transpose(site: Site) -> Sequence[Tensor]:
    x = site.input()
    return site.outputs(rows_at=permutation(site.node).index(x.axis)) if x.rank else [x]


@handles("Unsqueeze")
def _unsqueeze(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    x, count = site.input(), site.result.rank
    assert x.axis is not None
    if not x.rank:
        return [site.rows.unstacked(site.rows.stacked(x, count))]
    added = positives(ints(site.node, "axes"), count)
    return site.outputs(rows_at=[axis for axis in range(count) if axis not in added][x.axis])


@handles("Flatten")
def _flatten(site: Site) -> Sequence[Tensor]:
    x, border = site.input(), attribute(site.node, "axis")
    border += x.rank if border < 0 else 0
    if x.rank and x.axis in (0, border):
        return site.outputs(rows_at=int(x.axis == border))
    if border:
        return site.outputs(site.rows.along(x, 0), rows_at=0)
    return site.outputs(site.rows.stacked(x), rows_at=0, axis=1)


@handles("Reshape")
def _reshape(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    x, after, rows = site.input(), site.result.shape, site.rows
    if not after:
        return [Tensor(rows.reshaped(x.value, [1], 0), after, 0)]
    # The rows stay in one piece wherever the axes in front of them hold as many elements as before.
    outer = dims.product(x.shape[: x.axis])
    places = [axis for axis in range(len(after)) if dims.product(after[:axis]) == outer]
    places = [axis for axis in places if dims.exact_quotient(after[axis], rows.old_batch) is not None]
    sizes = [_asked_size(site, axis) for axis in range(len(after))]
    if not places:
        require(rows.old_batch == 1, NEEDS_ONE_ROW)
        x, places = rows.along(x, 0), [0]
    return [Tensor(rows.reshaped(x.value, sizes, places[0]), after, places[0])]


def _asked_size(site: Site, axis: int) -> int | Value:
    """A size of a Reshape's result, or -1."""
    known, asked, rows = site.result.shape[axis], elements(site.input(1).value)[axis], site.rows
    if isinstance(known, int) or asked == -1:
        return known if isinstance(known, int) else -1
    if asked == 0:
        return rows.size(site.input(), axis)
    require(dims.lower(asked) >= 0, "its sizes are computed, and one of them may be -1")
    return rows.g.Gather(site.input(1).value, rows.sizes([axis]))


@handles("Gather", f"{MICROSOFT}.GatherBlockQuantized")
def _gather(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0, 1] if op(site.node) == "Gather" else [1])
    data, indices, rows = site.input(0), site.input(1), site.rows
    axis = positive(attribute(site.node, "axis", attribute(site.node, "gather_axis", 0)), data.rank)
    if data.axis is None:
        assert indices.axis is not None
        if indices.rank:
            return site.outputs(rows_at=axis + indices.axis)
        return [_rows_to_front(site, site.outputs(rows_at=0)[0].value, axis)]
    if indices.has_rows:
        return [_gather_of_each_row(site, axis)]
    if data.axis != axis:
        return site.outputs(rows_at=data.axis if data.axis < axis else data.axis + indices.rank - 1)
    return site.unstacked_outputs(rows.stacked(data), axis=axis + 1)


def _gather_of_each_row(site: Site, axis: int) -> Tensor:
    rows, g, count = site.rows, site.rows.g, site.input(1).rank
    require(g.opset >= _FIRST_OPSET_WITH_BATCH_DIMS, "each row has indices of its own, which takes --opset 13")
    data, indices = rows.stacked(site.input(0)), _as_int64(rows.stacked(site.input(1)).value, rows)
    picked_first = g.Transpose(data.value, perm=[0, axis + 1, *range(1, axis + 1), *range(axis + 2, data.rank)])
    picked = g.GatherND(picked_first, g.Unsqueeze(indices, axes=[count + 1]), batch_dims=1)
    order = [
        0,
        *range(count + 1, count + 1 + axis),
        *range(1, count + 1),
        *range(count + 1 + axis, site.result.rank + 1),
    ]
    return site.unstacked(g.Transpose(picked, perm=order), site.result)


def _as_int64(value: Value, rows: Rows) -> Value:
    return value if dtype(value) == DataType.INT64 else rows.g.Cast(value, to=DataType.INT64)


def _rows_to_front(site: Site, value: Value, axis: int) -> Tensor:
    """The result, from a tensor that has one more axis, for the rows, at this place."""
    order = [axis, *range(axis), *range(axis + 1, site.result.rank + 1)]
    return site.unstacked(site.rows.g.Transpose(value, perm=order) if axis else value, site.result)


@handles("GatherElements", "ScatterElements")
def _elements(site: Site) -> Sequence[Tensor]:
    rows, first = site.rows, next(x for x in site.present if x.has_rows)
    axis = positive(attribute(site.node, "axis"), first.rank)
    if first.axis is not None and first.axis != axis and len({x.shape[first.axis] for x in site.present}) == 1:
        return site.outputs(*(rows.along(x, first.axis) for x in site.present), rows_at=first.axis)
    return site.unstacked_outputs(*map(rows.stacked, site.present), axis=axis + 1)


@handles("GatherND")
def _gather_nd(site: Site) -> Sequence[Tensor]:
    data, indices, rows = site.input(0), site.input(1), site.rows
    batch_rank = attribute(site.node, "batch_dims", 0)
    if not batch_rank and not data.has_rows and indices.axis is not None and indices.axis < indices.rank - 1:
        return site.outputs(rows_at=indices.axis)
    return site.unstacked_outputs(rows.stacked(data), rows.stacked(indices), batch_dims=batch_rank + 1)


@handles("ScatterND")
def _scatter_nd(site: Site) -> Sequence[Tensor]:
    """Indices speak of the first axes, so the rows go behind the last."""
    if site.input(1).has_rows:
        return _scatter_of_each_row(site)
    rows = site.rows

    def rows_last(x: Tensor) -> Tensor:
        return Tensor(rows.g.Transpose(rows.stacked(x).value, perm=[*range(1, x.rank + 1), 0]), None)

    (result,) = site.outputs(rows_last(site.input(0)), site.input(1), rows_last(site.input(2)), rows_at=0)
    return [_rows_to_front(site, result.value, site.result.rank)]


def _scatter_of_each_row(site: Site) -> Sequence[Tensor]:
    """The number of its row becomes the first coordinate of each index."""
    g, (data, indices, updates) = site.rows.g, map(site.rows.stacked, site.present)
    zero, one = (g.constant(number, DataType.INT64) for number in (0, 1))
    numbers = g.Range(zero, g.Gather(g.Shape(data.value), zero), one)
    first = g.Slice(indices.value, starts=[0], ends=[1], axes=[indices.rank - 1])
    column = g.Expand(g.Unsqueeze(numbers, axes=range(1, indices.rank)), g.Shape(first))
    return site.unstacked_outputs(data, Tensor(g.Concat(column, indices.value, axis=-1), None), updates)


@handles("OneHot")
def _one_hot(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    x, axis = site.input(), positive(attribute(site.node, "axis"), site.result.rank)
    if x.rank and x.axis is not None:
        return site.outputs(rows_at=x.axis + (axis <= x.axis))
    return site.unstacked_outputs(x, axis=axis + 1)
