"""The steps between opsets that onnx's converter lacks or gets wrong.

An adapter edits a node in place and sets its version to the one that it then fits. The converter goes on from there.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.errors import HoneError, Unproved, require
from onnx_hone.graph import nodes
from onnx_hone.graph.dims import LARGEST_SIZE, lower
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, constant, dtype, facts, fixed, maybe_shape, rank, shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, label, operand, opset
from onnx_hone.graph.schemas import AXES_MAY_BE_NEGATIVE
from onnx_hone.rewrite.editor import Editor

Adapter = Callable[[Node, int, Editor], None]
_ADAPTERS: dict[str, list[tuple[int, bool, Adapter]]] = {}


def adapt(node: Node, version: int, g: Editor) -> None:
    """If what an adapter needs is not proved, its docstring is the message of the HoneError."""
    for change, upwards, adapter in _ADAPTERS.get(node.op_type, ()):
        if opset(node) < change <= version if upwards else version < change <= opset(node):
            try:
                adapter(node, version, g)
            except Unproved:
                reason = adapter.__doc__ or "The type of its input is not known."
                raise HoneError(reason[0].lower() + reason[1:-1]) from None


def _adapter(*ops: str, up_to: int = 0, down_from: int = 0) -> Callable[[Adapter], Adapter]:
    """Register an adapter for conversions that reach the opset `up_to`, or that go below `down_from`."""

    def register(adapter: Adapter) -> Adapter:
        for op_type in ops:
            _ADAPTERS.setdefault(op_type, []).append((up_to or down_from, bool(up_to), adapter))
        return adapter

    return register


@_adapter("Clip", up_to=11)
def _clip_bounds(node: Node, version: int, g: Editor) -> None:
    for index, name in enumerate(("min", "max"), 1):
        if bound := node.attributes.pop(name, None):
            with np.errstate(over="ignore"):
                _give(node, index, np.array(bound.value, dtype(operand(node)).numpy()), g)
    node.version = 11


@_adapter("Pad", up_to=11)
def _pad_arguments(node: Node, version: int, g: Editor) -> None:
    if "pads" in node.attributes:
        _give(node, 1, np.array(node.attributes.pop("pads").value, np.int64), g)
        if filler := node.attributes.pop("value", None):
            _give(node, 2, np.array(filler.value, dtype(operand(node)).numpy()), g)
        node.version = 11


@_adapter("Dropout", up_to=10)
def _unread_mask(node: Node, version: int, g: Editor) -> None:
    """Its mask is read, and becomes boolean in opset 10."""
    require(not any(map(use_count, node.outputs[1:])), "its mask is read")
    node.resize_outputs(1)


@_adapter("GroupNormalization", up_to=21)
def _scale_each_channel(node: Node, version: int, g: Editor) -> None:
    """Its scale and bias must be constants, and its number of channels fixed."""
    (channels,) = fixed(shape(operand(node))[1:2])
    for index in (1, 2):
        array = constant(operand(node, index))
        _give(node, index, np.repeat(array, channels // max(array.size, 1)), g)
    node.version = 21


@_adapter("Scan", up_to=9)
@_adapter("Scan", down_from=9)
def _scan(node: Node, version: int, g: Editor) -> None:
    """It has a batch axis in opset 8 and none later."""
    raise Unproved("it has a batch axis in only one of the opsets")


@_adapter("Constant", down_from=12)
def _constant_tensor(node: Node, version: int, g: Editor) -> None:
    if (tensor := facts(node.outputs[0]).tensor) is not None:
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", tensor))


@_adapter("Hardmax", "LogSoftmax", "Softmax", down_from=13)
def _along_the_last_axis(node: Node, version: int, g: Editor) -> None:
    """Before opset 13 it cannot work along one axis, unless that is the last."""
    require(
        attribute(node, "axis") == -1 or axis_of(node) == rank(operand(node)) - 1,
        "it does not work along the last axis",
    )
    node.attributes.add(ir.AttrInt64("axis", -1 if version >= AXES_MAY_BE_NEGATIVE else axis_of(node)))
    node.version = version


@_adapter("Hardmax", "LogSoftmax", "Softmax", up_to=13)
def _along_several_axes(node: Node, version: int, g: Editor) -> None:
    """The converter puts it between a Flatten and a Reshape, which in opset 13 cannot restore a size of 0.

    So an empty input gets one element on each empty axis, which the result loses again.
    """
    x, y, sizes = operand(node), node.outputs[0], maybe_shape(operand(node))
    if version != 13 or not sizes or axis_of(node) == len(sizes) - 1 or all(lower(size) > 0 for size in sizes[1:]):
        return
    zeros, one = (g.initializer(np.array(n, np.int64), f"{label(node)}_bound") for n in ([0] * len(sizes), 1))
    wanted = g.behind(x, "Shape")
    is_empty = g.behind(wanted, "Less", one)
    missing = g.cast(is_empty, ir.DataType.INT64)
    pads = ir.node("Concat", [zeros, missing], {"axis": 0}, name="", version=version)
    pad = ir.node("Pad", [x, pads.outputs[0]], name="", version=version)
    g.insert([pads, pad], before=node)
    for added in (pads, pad):
        added.outputs[0].name = g.value_names.fresh(f"{label(node)}_{added.op_type}")
        infer(added)
    g.set_input(node, 0, pad.outputs[0])
    infer(node)
    part = g.behind(y, "Slice", zeros, wanted)
    g.take_over_readers(y, part)
    g.take_over_output(y, part)
    y.shape = None


@_adapter("Identity", down_from=16)
def _identity(node: Node, version: int, g: Editor) -> None:
    """That opset does not allow it on this type."""
    kind = type(operand(node).type)
    require(
        kind is not ir.OptionalType and (kind is not ir.SequenceType or version >= 14),
        "that opset does not allow it on this type",
    )
    node.version = version


@_adapter("If", "Loop", down_from=16)
@_adapter("If", "Loop", down_from=13)
def _control_flow(node: Node, version: int, g: Editor) -> None:
    """It can hand on a sequence only from opset 13, and an optional from 16."""
    kinds = {type(value.type) for value in (*inputs(node), *node.outputs)}
    require(ir.OptionalType not in kinds and (ir.SequenceType not in kinds or version >= 13), "it hands one on")


@_adapter("GatherND", down_from=12)
def _batch_dims(node: Node, version: int, g: Editor) -> None:
    """Its batch_dims needs opset 12."""
    require(not attribute(node, "batch_dims"), "it has batch_dims")
    node.attributes.clear()
    node.version = 11


@_adapter("Pow", down_from=15)
@_adapter("Pow", down_from=12)
def _power(node: Node, version: int, g: Editor) -> None:
    """Before opset 12 its inputs must have one type."""
    require(version >= 12 or dtype(operand(node)) == dtype(operand(node, 1)), "its inputs differ in type")
    node.version = version


@_adapter("BatchNormalization", down_from=15)
def _batch_normalization(node: Node, version: int, g: Editor) -> None:
    """It trains, or its inputs have several types."""
    require(not attribute(node, "training_mode"), "it is in training mode")
    require(len({value.dtype for value in inputs(node)} - {None}) == 1, "its inputs differ in type")
    node.attributes.pop("training_mode", None)
    node.version = max(version, 9)


@_adapter("Shape", down_from=15)
def _shape_bounds(node: Node, version: int, g: Editor) -> None:
    start, end, sizes = attribute(node, "start"), attribute(node, "end", LARGEST_SIZE), node.outputs[0]
    node.attributes.clear()
    node.version = version
    if (start, end) != (0, LARGEST_SIZE):
        infer(node)
        if version >= 10:
            bounds = (g.initializer(np.array([at], np.int64), f"{label(node)}_bound") for at in (start, end))
            part = g.behind(sizes, "Slice", *bounds)
        else:
            part = g.behind(sizes, "Slice", starts=[start], ends=[end])
        g.take_over_readers(sizes, part)
        g.take_over_output(sizes, part)
        sizes.shape = None


@_adapter("Reshape", down_from=14)
def _zero_copies(node: Node, version: int, g: Editor) -> None:
    """A size of its target may be 0, which before opset 14 copies the input's. Fix the free sizes with --dim."""
    if attribute(node, "allowzero"):
        given = maybe_shape(operand(node)) or ()
        for axis, size in enumerate(nodes.sizes(node, "shape")):
            require(size == -1 or lower(size) > 0 or given[axis : axis + 1] == (size,), "a size may be 0")
    node.attributes.pop("allowzero", None)
    node.version = 13


@_adapter("Split", down_from=18)
def _split_lengths(node: Node, version: int, g: Editor) -> None:
    """Before opset 18 its parts must be equal or have fixed lengths."""
    if node.attributes.pop("num_outputs", None):
        lengths = [shape(value)[axis_of(node)] for value in node.outputs]
        if len(set(lengths)) > 1:
            _give(node, 1, np.array(fixed(lengths), np.int64), g)
    node.version = 17


def _give(node: Node, index: int, array: Array, g: Editor) -> None:
    node.resize_inputs(max(len(node.inputs), index + 1))
    g.set_input(node, index, g.initializer(array, f"{label(node)}_{index}"))
