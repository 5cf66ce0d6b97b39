"""Run an operator on fewer axes, between Reshapes. Those of neighbouring operators then cancel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import fixed, maybe_shape, rank, static_shape
from onnx_hone.graph.kinds import BROADCASTING, ELEMENTWISE, REDUCTIONS
from onnx_hone.graph.nodes import (
    inputs,
    ints,
    number,
    op,
    operand,
    opset,
    padding,
    permutation,
    positive,
    reduced_axes,
    windows,
)
from onnx_hone.graph.schemas import SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import input_grid, on_grid, reshaped_input, reshaped_output
from onnx_hone.rewrite.rule import Replacement

Groups = list[list[int]]

_SOFTMAXES = ("Hardmax", "LogSoftmax", "Softmax")
_ALONG_ONE_AXIS = ("ArgMax", "ArgMin", "Concat", "CumSum", "Gather", "LpNormalization", "Split", "TopK", *_SOFTMAXES)
# An Identity that is left only names a graph output, and would come back in place of its Reshapes.
_ELEMENTWISE = (ELEMENTWISE - {"Identity"}) | {"com.microsoft.Gelu"}
LOWERED = frozenset(
    (*_ELEMENTWISE, *REDUCTIONS, *_ALONG_ONE_AXIS, "Expand", "MatMul", "Pad", "Slice", "Tile", "Transpose")
)


def highest_rank(node: Node) -> int:
    return max((len(maybe_shape(value) or ()) for value in (*node.inputs, *node.outputs)), default=0)


def lowered(node: Node, g: Builder, limit: int) -> Replacement:
    """The node's results, computed on tensors of at most this rank."""
    require(highest_rank(node) > limit, "its tensors have few enough axes")
    name = op(node)
    if name == "Transpose":
        return reshaped_output(g, _transposed(node, g, limit), node.outputs[0])
    if name in _ELEMENTWISE or name == "MatMul":
        results = _broadcast(node, g)
    else:
        results = _expanded(node, g) if name == "Expand" else _along_axes(node, g)
    made = results[0].producer()
    require(made is not None and highest_rank(made) <= limit, "too few of its axes can be merged")
    pairs = zip(results, node.outputs, strict=True)
    return [reshaped_output(g, new, old) if use_count(old) else None for new, old in pairs]


def _groups(keys: Sequence[Hashable]) -> Groups:
    """The runs of neighbouring axes with equal keys. An axis whose key is None is left out."""
    axes = [axis for axis, key in enumerate(keys) if key is not None]
    return [list(run) for _, run in itertools.groupby(axes, keys.__getitem__)]


def _merged(sizes: Sequence[int], groups: Groups) -> list[int]:
    return [math.prod(sizes[axis] for axis in run) for run in groups]


def _broadcast_groups(shapes: list[tuple[int, ...]]) -> list[list[int]]:
    """The same shapes with the axes merged along which the same operands repeat."""
    count = max(map(len, shapes))
    padded = [(1,) * (count - len(sizes)) + sizes for sizes in shapes]
    columns = [tuple(size == 1 for size in column) for column in zip(*padded, strict=True)]
    groups = _groups([None if all(column) else column for column in columns])
    return [_merged(sizes, groups) for sizes in padded]


def _broadcast(node: Node, g: Builder) -> Sequence[Value]:
    data = inputs(node) if op(node) in BROADCASTING or op(node) == "MatMul" else [operand(node)]
    shapes = [static_shape(value) for value in data]
    if op(node) == "MatMul":
        require(min(map(len, shapes)) >= 2, "an operand is a vector")
        batches = _broadcast_groups([sizes[:-2] for sizes in shapes])
        wanted = [[*batch, *sizes[-2:]] if sizes[:-2] else sizes for batch, sizes in zip(batches, shapes, strict=True)]
    else:
        wanted = [new if old else old for new, old in zip(_broadcast_groups(shapes), shapes, strict=True)]
    return g.copy(node, *(reshaped_input(g, value, sizes) for value, sizes in zip(data, wanted, strict=True)))


def _expanded(node: Node, g: Builder) -> Sequence[Value]:
    before, after = _broadcast_groups([static_shape(operand(node)), static_shape(node.outputs[0])])
    return g.copy(node, reshaped_input(g, operand(node), before), shape=after)


def _along_axes(node: Node, g: Builder) -> Sequence[Value]:
    """The axes that the node does not work along are merged where they touch."""
    name, sizes = op(node), static_shape(operand(node))
    active = _active_axes(node)
    require(active, "it works along no axis")
    keys = [("active", name in REDUCTIONS or axis) if axis in active else None if size == 1 else "idle"
            for axis, size in enumerate(sizes)]  # fmt: skip
    groups = _groups(keys)
    moved = {run[0]: index for index, run in enumerate(groups) if run[0] in active}
    data = inputs(node) if name == "Concat" else [operand(node)]
    operands = [reshaped_input(g, value, _merged(static_shape(value), groups)) for value in data]
    if name == "Gather" and rank(operand(node, 1)) > 1:
        operands.append(reshaped_input(g, operand(node, 1), [math.prod(static_shape(operand(node, 1)))]))
    return g.copy(node, *operands, **_arguments(node, groups, moved))


def _active_axes(node: Node) -> list[int]:
    before, after = static_shape(operand(node)), static_shape(node.outputs[0])
    match op(node):
        case "Pad":
            return [axis for axis, amounts in enumerate(padding(node)) if amounts != (0, 0)]
        case "Slice":
            return [axis for axis, (_, _, step) in windows(node).items() if step < 0 or before[axis] != after[axis]]
        case "Tile":
            return [axis for axis, size in enumerate(before) if size != after[axis]]
        case name if name in REDUCTIONS:
            return reduced_axes(node)
    axis = positive(number(node, "axis"), len(before))
    require(
        op(node) not in _SOFTMAXES or opset(node) >= SOFTMAX_HAS_ONE_AXIS or axis == len(before) - 1,
        "before opset 13 it works over all axes from `axis` on",
    )
    return [axis]


def _arguments(node: Node, groups: Groups, moved: dict[int, int]) -> dict[str, Any]:
    """`moved` says where each active axis now is."""
    match op(node):
        case "Pad":
            amounts = padding(node)
            return {"pads": fixed([amounts[run[0]][side] for side in (0, 1) for run in groups]), "axes": None}
        case "Slice":
            starts, ends, steps = zip(*(windows(node)[axis] for axis in moved), strict=True)
            bounds = {"starts": fixed(starts), "ends": fixed(ends), "axes": list(moved.values())}
            return bounds | {"steps": None if set(steps) == {1} else steps}
        case "Tile":
            return {"repeats": [ints(node, "repeats")[run[0]] for run in groups]}
        case name if name in REDUCTIONS:
            return {"axes": list(moved.values())}
    return {"axis": next(iter(moved.values()))}


def _transposed(node: Node, g: Builder, limit: int) -> Value:
    """Axes that stay neighbours are merged. While too many are left, one at a time is moved to its place."""
    x, grid = operand(node), input_grid(operand(node))
    sizes = static_shape(x)
    now = [axis for axis, size in enumerate(sizes) if size != 1]
    goal = [axis for axis in permutation(node) if sizes[axis] != 1]
    while True:
        step = goal
        if len(_blocks(now, goal)) > limit:
            place = next(index for index, axis in enumerate(goal) if now[index] != axis)
            step = [*goal[: place + 1], *(axis for axis in now[place:] if axis != goal[place])]
        blocks = _blocks(now, step)
        stored = sorted(blocks, key=lambda block: now.index(block[0]))
        x = reshaped_input(g, x, _merged(sizes, stored))
        if len(blocks) > 1:
            x = g.like(node, x, perm=[stored.index(block) for block in blocks])
        if step == goal:
            return x
        x, now = on_grid(g, x, grid), step


def _blocks(before: list[int], after: list[int]) -> Groups:
    """The stretches of the second order that the first has too."""
    runs = itertools.groupby(enumerate(after), lambda pair: before.index(pair[1]) - pair[0])
    return [[axis for _, axis in run] for _, run in runs]
