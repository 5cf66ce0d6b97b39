"""How each operator takes a permutation. Adding an operator is adding a row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from onnx_ir import Node, Value

from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import kinds
from onnx_hone.graph.facts import constant, is_constant, is_float, rank, shape, static_shape
from onnx_hone.graph.nodes import (
    DQ,
    Q,
    attribute,
    axis_of,
    inputs,
    ints,
    maybe_input,
    number,
    op,
    operand,
    opset,
    positive,
    positives,
    reduced_axes,
)
from onnx_hone.graph.perms import Perm, identity, permuted
from onnx_hone.graph.schemas import SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rules.layout.ports import RESULT, Arguments, Picked, Port, Recipe, layout_at, reshape_ports

Row: TypeAlias = Callable[[Node], Recipe]
ROWS: dict[str, Row] = {}
# Where runtimes can interpolate: in NHWC and NCHW, or only in NCHW.
_IMAGE_AXES = {"linear": ([1, 2], [2, 3]), "cubic": ([2, 3],)}


def row(*ops: str) -> Callable[[Row], Row]:
    def register(function: Row) -> Row:
        ROWS.update(dict.fromkeys(ops, function))
        return function

    return register


def _same_axes(
    node: Node, arguments: Callable[[Perm], Arguments] = lambda order: {}, data: int = 1, rounds: bool = False
) -> Recipe:
    """For an operator whose first `data` inputs and all outputs have the same axes."""
    port = Port(identity(rank(operand(node))))
    require(all(rank(value) == len(port.blocks) for value in node.inputs[1:data]), "its inputs differ in rank")
    return Recipe(len(port.blocks), [port] * data, [port] * len(node.outputs), arguments, rounds)


def _along_axis(node: Node, data: int = 1, rounds: bool = False) -> Recipe:
    axis = axis_of(node)
    return _same_axes(node, lambda order: {"axis": order.index(axis)}, data, rounds)


def _axes(order: Perm, axes: Iterable[int]) -> list[int]:
    return [order.index(axis) for axis in axes]


def _all_but(count: int, axes: Sequence[int]) -> Port:
    return Port(tuple(axis for axis in range(count) if axis not in axes))


def _broadcast_port(value: Value | None, count: int) -> Port | None:
    sizes = shape(value)
    if len(sizes) < count and all(size == 1 for size in sizes):
        return None
    return Port(tuple(range(count - len(sizes), count)), broadcasts=len(sizes) < count)


def _reordered(node: Node, name: str, indices: Sequence[int]) -> Any:
    """An argument that has an entry for each axis."""
    vector = maybe_input(node, name)
    if vector is not None and not is_constant(vector):
        # ONNX Runtime also takes a table for a list.
        require(rank(vector) == 1, "an argument with an entry for each axis is not a list")
        return Picked(vector, indices)
    entries = attribute(node, name) if vector is None else constant(vector).ravel().tolist()
    require(len(entries) == len(indices), "an argument does not have an entry for each axis")
    return [entries[index] for index in indices]


@row(*kinds.UNARY, "CastLike", "com.microsoft.Gelu", "com.microsoft.QuickGelu")
def _unary(node: Node) -> Recipe:
    return _same_axes(node)


@row(*kinds.BROADCASTING)
def _broadcasting(node: Node) -> Recipe:
    count = rank(node.outputs[0])
    return Recipe(count, [_broadcast_port(value, count) for value in node.inputs], [Port(identity(count))])


@row(Q, DQ)
def _quantization(node: Node) -> Recipe:
    is_blocked = attribute(node, "block_size", 0)
    if not is_blocked and shape(operand(node, 1)) in ((), (1,)):
        return _same_axes(node)
    return _along_axis(node, data=len(inputs(node)) if is_blocked else 1)


@row("Split", "TopK")
def _one_along_axis(node: Node) -> Recipe:
    return _along_axis(node)


@row("Concat", "GatherElements")
def _all_along_axis(node: Node) -> Recipe:
    return _along_axis(node, data=len(node.inputs))


@row("CumSum")
def _cumulative_sum(node: Node) -> Recipe:
    axis = positive(number(node, "axis"), rank(operand(node)))
    return _same_axes(node, lambda order: {"axis": order.index(axis)})


@row("Softmax", "LogSoftmax", "LpNormalization")
def _normalization(node: Node) -> Recipe:
    if opset(node) >= SOFTMAX_HAS_ONE_AXIS or op(node) == "LpNormalization":
        return _along_axis(node, rounds=True)
    first = axis_of(node)

    def arguments(order: Perm) -> Arguments:
        require(
            min(order[first:]) == first,
            "before opset 13 it normalizes over all axes from `axis` on, which must stay last",
        )
        return {}

    return _same_axes(node, arguments, rounds=True)


@row("LayerNormalization", "RMSNormalization")
def _layer_normalization(node: Node) -> Recipe:
    first, count = axis_of(node), rank(operand(node))
    require(
        all(rank(value) <= count - first for value in inputs(node)[1:]),
        "its scale or bias varies outside of the normalized axes",
    )
    port = Port(tuple(min(axis, first) for axis in range(count)))

    def arguments(order: Perm) -> Arguments:
        require(order[-1] == first, "the normalized axes must stay last")
        return {}

    return Recipe(first + 1, [port], [port] * len(node.outputs), arguments)


def _reducing(node: Node, axes: Sequence[int], arguments: Callable[[Perm], Arguments], rounds: bool = False) -> Recipe:
    count = rank(operand(node))
    result = _all_but(count, () if attribute(node, "keepdims") else axes)
    return Recipe(count, [Port(identity(count))], [result], arguments, rounds)


@row(*kinds.REDUCTIONS)
def _reduction(node: Node) -> Recipe:
    axes, is_named = reduced_axes(node), bool(ints(node, "axes", ()))
    rounds = op(node) not in ("ReduceMax", "ReduceMin")
    require(
        is_float(operand(node)) or not rounds or op(node) == "ReduceSum",
        "on integers, its result may depend on the order",
    )
    return _reducing(node, axes, lambda order: {"axes": sorted(_axes(order, axes))} if is_named else {}, rounds)


@row("ArgMax", "ArgMin")
def _arg_extreme(node: Node) -> Recipe:
    axis = axis_of(node)
    return _reducing(node, [axis], lambda order: {"axis": order.index(axis)})


@row("Slice")
def _slice(node: Node) -> Recipe:
    named = ints(node, "axes", None)
    if named is None:
        starts = maybe_input(node, "starts")
        named = list(range(len(attribute(node, "starts")) if starts is None else static_shape(starts)[0]))
    axes = positives(named, rank(operand(node)))
    return _same_axes(node, lambda order: {"axes": _axes(order, axes)})


@row("Pad")
def _pad(node: Node) -> Recipe:
    count = rank(operand(node))
    if maybe_input(node, "axes") is not None:
        axes = positives(ints(node, "axes"), count)
        return _same_axes(node, lambda order: {"axes": _axes(order, axes)})
    return _same_axes(node, lambda order: {"pads": _reordered(node, "pads", [*order, *(count + i for i in order)])})


@row("Tile")
def _tile(node: Node) -> Recipe:
    return _same_axes(node, lambda order: {"repeats": _reordered(node, "repeats", order)})


@row("Expand")
def _expand(node: Node) -> Recipe:
    count = rank(node.outputs[0])
    require(shape(operand(node, 1)) == (count,), "its target does not have an entry for each axis")
    ports = [_broadcast_port(operand(node), count)]
    return Recipe(count, ports, [Port(identity(count))], lambda order: {"shape": _reordered(node, "shape", order)})


@row("ConstantOfShape")
def _constant_of_shape(node: Node) -> Recipe:
    count = rank(node.outputs[0])
    return Recipe(count, [None], [Port(identity(count))], lambda order: {"input": _reordered(node, "input", order)})


@row("Resize", "Upsample")
def _resize(node: Node) -> Recipe:
    require(attribute(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize", "it crops as it resizes")
    count, sizes = rank(operand(node)), maybe_input(node, "sizes")
    name = "sizes" if sizes is not None and shape(sizes) != (0,) else "scales"
    axes = positives(attribute(node, "axes", ()), count)
    interpolates = attribute(node, "mode") != "nearest"
    image = _image_axes(node, name, axes or range(count)) if interpolates else []

    def arguments(order: Perm) -> Arguments:
        require(
            not interpolates or _axes(order, image) in _IMAGE_AXES[attribute(node, "mode")],
            "runtimes cannot interpolate along these axes",
        )
        return {"axes": _axes(order, axes)} if axes else {name: _reordered(node, name, order)}

    return _same_axes(node, arguments, rounds=interpolates)


def _image_axes(resize: Node, name: str, axes: Sequence[int]) -> list[int]:
    """The axes along which a Resize of a batch of float images interpolates."""
    before, after = shape(operand(resize)), shape(resize.outputs[0])
    require(len(before) == 4 and is_float(operand(resize)), "it does not resize a batch of float images")
    require(attribute(resize, "mode") in _IMAGE_AXES, "its mode is unknown")
    require(not attribute(resize, "antialias", 0), "it antialiases")
    if name == "sizes":
        return [axis for axis in range(4) if before[axis] != after[axis]]
    scales = constant(operand(resize, name)).ravel().tolist()
    return sorted(axis for axis, scale in zip(axes, scales, strict=False) if scale != 1)


@row("Gather")
def _gather(node: Node) -> Recipe:
    axis, blocks = axis_of(node), identity(rank(operand(node)))
    result = Port((*blocks[:axis], *[axis] * rank(operand(node, 1)), *blocks[axis + 1 :]))
    return Recipe(len(blocks), [Port(blocks)], [result], lambda order: {"axis": order.index(axis)})


@row("Squeeze", "Unsqueeze")
def _squeezing(node: Node) -> Recipe:
    count = max(rank(operand(node)), rank(node.outputs[0]))
    axes = positives(ints(node, "axes"), count)
    require(axes, "it names no axes")
    wide, narrow = Port(identity(count)), _all_but(count, axes)
    before, after = (wide, narrow) if op(node) == "Squeeze" else (narrow, wide)
    return Recipe(count, [before], [after], lambda order: {"axes": sorted(_axes(order, axes))})


@row("Reshape")
def _reshape(node: Node) -> Recipe:
    shapes = shape(operand(node)), shape(node.outputs[0])
    before, after = reshape_ports(*shapes)

    def arguments(order: Perm) -> Arguments:
        target = constant_target(
            permuted(shapes[0], layout_at(before, order)), permuted(shapes[1], layout_at(after, order))
        )
        if target is None:
            raise Unproved("no constant Reshape target gives the shape at every size")
        return {"shape": target, "allowzero": None}

    return Recipe(len({*before.blocks, *after.blocks}), [before], [after], arguments)


@row("Shape")
def _shape(node: Node) -> Recipe:
    blocks = identity(rank(operand(node)))
    axes = blocks[attribute(node, "start", 0) : attribute(node, "end", None)]
    require(axes, "it reads no size")

    def arguments(order: Perm) -> Arguments:
        return {"start": None, "end": None, RESULT: Picked(node.outputs[0], _axes(order, axes))}

    return Recipe(len(blocks), [Port(blocks)], [Port((0,))], arguments)


@row("Size")
def _size(node: Node) -> Recipe:
    blocks = identity(rank(operand(node)))
    return Recipe(len(blocks), [Port(blocks)], [Port(())])
