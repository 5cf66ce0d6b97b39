"""Several operators that only reorder the rows of one tensor become a Gather, which copies each row once."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.shapes.windows import index_range
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.edges import is_read_only_by
from onnx_hone.graph.facts import Array, constant, fixed, is_constant, rank, shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, inputs, op, operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import reshaped
from onnx_hone.rules.structure.slices import constant_windows

_MOVES = RESHAPES | {"Concat", "Gather", "Slice", "Split", "Transpose"}
_MOST_NODES = 16
_SHORTEST_ROW = 16  # With shorter rows, looking up an index for each costs more than the copies that are saved.
_MOST_ROWS = 1 << 14


@rule("Concat", "Transpose", *RESHAPES, exactness=EXACT, level=2)
def shuffle_to_gather(node: Node, g: Builder) -> Replacement:
    """Slices, Concats and the like that reorder whole rows of one tensor, as a roll does, become a Gather."""
    require(len(node.inputs) <= _MOST_NODES, "it has too many inputs")
    require(rank(node.outputs[0]) >= 2, "its result has fewer than 2 axes")
    for x, moves in reversed(list(_moves_from_one_tensor(node))):
        if len(moves) > 1 and any(op(move) in ("Concat", "Gather") for move in moves):
            with contextlib.suppress(Unproved):
                return _as_gather(x, moves, g)
    raise Unproved("it does not end a run of nodes that reorder long rows of one tensor, which a Gather would shorten")


def _as_gather(x: Value, moves: list[Node], g: Builder) -> Value:
    result = moves[0].outputs[0]
    require(rank(x) >= 2, "the tensor has fewer than 2 axes")
    batch, width = _batch([x, *(value for move in moves for value in move.outputs)]), fixed(shape(x)[1:])[-1]
    require(width >= _SHORTEST_ROW, "the rows are too short for a Gather to pay")
    layout = _layout(x, batch, width)
    count = math.prod(layout)
    require(0 < count <= _MOST_ROWS, "there are no rows, or too many")
    rows = {x: np.arange(count).reshape(layout)}
    for move in reversed(moves):
        arrays = _moved(move, [rows[value] for value in _data(move)], batch, width)
        rows.update(zip(move.outputs, arrays, strict=True))
    indices = rows[result]
    indices = indices[0, ..., 0] if indices.shape[0] == indices.shape[-1] == 1 else indices.ravel()
    table, gathered = (batch, count, width), (batch, *indices.shape, width)
    require(1 + (shape(x) != table) + (shape(result) != gathered) < len(moves), "a Gather would save no node")
    require(g.can_afford(4 * indices.size), "the indices would make the file too large")
    return reshaped(g, g.Gather(reshaped(g, x, table), g.constant(indices, DataType.INT32), axis=1), shape(result))


def _data(node: Node) -> list[Value]:
    return inputs(node) if op(node) == "Concat" else [operand(node)]


def _moves_from_one_tensor(last: Node) -> Iterator[tuple[Value, list[Node]]]:
    """Each tensor from which moves that serve nothing else lead to this one, and those moves, the last one first."""
    moves, frontier = [last], dict.fromkeys(_data(last))
    while len(moves) <= _MOST_NODES:
        if len(frontier) == 1:
            yield next(iter(frontier)), list(moves)
        earlier = next((n for value in frontier if (n := value.producer()) and _serves_only(n, moves)), None)
        if earlier is None:
            break
        moves.append(earlier)
        frontier = dict.fromkeys([*(value for value in frontier if value.producer() is not earlier), *_data(earlier)])


def _serves_only(node: Node, readers: list[Node]) -> bool:
    if op(node) not in _MOVES or max(len(node.inputs), len(node.outputs)) > _MOST_NODES:
        return False
    is_constant_move = op(node) != "Gather" or is_constant(node.inputs[1])
    return is_constant_move and all(is_read_only_by(value, *readers) for value in node.outputs)


def _batch(values: list[Value]) -> Dim:
    """The largest size of which the first axis of each value can be a multiple."""
    require(all(map(rank, values)), "one of the tensors is a scalar")
    factors = [math.gcd(*dims.terms_of(shape(value)[0]).values()) for value in values]
    require(all(factors), "one of the tensors is empty")
    return dims.floor_divide(shape(values[0])[0], factors[0] // math.gcd(*factors))


def _layout(value: Value, batch: Dim, width: int) -> tuple[int, ...]:
    """The value's shape counted in rows, for one item of the batch."""
    require(rank(value) >= 2, "one of the tensors has fewer than 2 axes")
    items, (*grid, last) = dims.exact_quotient(shape(value)[0], batch), fixed(shape(value)[1:])
    require(last % width == 0, "a node cuts through rows")
    if not isinstance(items, int):
        raise Unproved("a first axis is no fixed multiple of the batch")
    return items, *grid, last // width


def _moved(move: Node, data: list[Array], batch: Dim, width: int) -> list[Array]:
    """The number of the row that lands in each place of the node's outputs. It must keep rows whole and items apart."""
    layouts, first = [_layout(value, batch, width) for value in move.outputs], data[0]
    inner = range(1, first.ndim - 1)
    match op(move):
        case "Transpose":
            perm = permutation(move)
            require(perm[0] == 0 and perm[-1] == first.ndim - 1, "a Transpose moves the first or the last axis")
            return [first.transpose(perm)]
        case "Concat":
            require(axis_of(move) > 0, "a Concat joins along the batch")
            return [np.concatenate(data, axis_of(move))]
        case "Split":
            axis = axis_of(move)
            require(axis > 0, "a Split cuts the batch")
            return np.split(first, np.cumsum([layout[axis] for layout in layouts[:-1]], dtype=int), axis)
        case "Gather":
            axis, indices = axis_of(move), constant(operand(move, 1))
            require(axis in inner, "a Gather works on the first or the last axis")
            require(((-first.shape[axis] <= indices) & (indices < first.shape[axis])).all(), "an index is out of range")
            return [first.take(indices, axis)]
        case "Slice":
            for axis, window in constant_windows(move).items():
                require(axis in inner, "a Slice cuts the first or the last axis")
                first = first.take(np.array(index_range(first.shape[axis], *window), int), axis)
            return [first]
    require(first.size == math.prod(layouts[0]), "a reshape mixes items of the batch")
    return [first.reshape(layouts[0])]
