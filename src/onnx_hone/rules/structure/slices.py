"""Slice, alone and after another."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TypeAlias

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.shapes.windows import clamped, index_range
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import LARGEST_SIZE, Dim
from onnx_hone.graph.facts import fixed, is_constant, shape
from onnx_hone.graph.nodes import attribute, axis_of, maybe_input, number, operand, padding, windows
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

Window: TypeAlias = tuple[int, int, int]  # A start, an end and a step.
END = 2**63 - 1


@rule("Slice", exactness=EXACT)
def constant_slice_bounds(node: Node, g: Builder) -> Replacement:
    """A Slice's computed bound becomes a constant where it lies at a fixed distance from the axis's end."""
    require(not all(map(is_constant, node.inputs[1:3])), "its bounds are constants already")
    x, cuts = operand(node), {}
    for axis, (start, end, step) in windows(node).items():
        require(step > 0, "it has a negative step")
        cuts[axis] = (_constant_bound(start, shape(x)[axis]), _constant_bound(end, shape(x)[axis]), step)
    return sliced(g, x, cuts)


@rule("Slice", exactness=EXACT)
def slice_chain(node: Node, g: Builder) -> Replacement:
    """Two Slices in a row become one."""
    inner = producer(operand(node), "Slice")
    x, cuts = operand(inner), constant_windows(inner)
    for axis, window in constant_windows(node).items():
        cuts[axis] = _composed(shape(x)[axis], cuts[axis], window) if axis in cuts else window
    return sliced(g, x, cuts)


@rule("Slice", exactness=EXACT)
def slice_of_pad(node: Node, g: Builder) -> Replacement:
    """A Pad, and a Slice that takes off just what it has added, are removed."""
    pad = producer(operand(node), "Pad")
    x, cuts = operand(pad), windows(node)
    require(shape(x) == shape(node.outputs[0]), "its result is not proved to have the shape of the Pad's input")
    for axis, (before, after) in enumerate(padding(pad)):
        start, _, step = cuts.get(axis, (0, END, 1))
        require(min(fixed((before, after))) >= 0, "the Pad crops")
        require(
            step == 1 and clamped(start, shape(operand(node))[axis]) == before,
            "it does not start where the padding ends, with a step of 1",
        )
    return x


@rule("Pad", exactness=EXACT)
def pad_chain(node: Node, g: Builder) -> Replacement:
    """Two Pads that add the same constant become one."""
    inner = producer(operand(node), "Pad")
    require(
        attribute(node, "mode") == attribute(inner, "mode") == "constant", "one of the Pads is not in constant mode"
    )
    a, b = (number(pad, "constant_value", 0) for pad in (inner, node))
    # 0.0 is not -0.0.
    require(a == b and str(a).startswith("-") == str(b).startswith("-"), "the Pads add different constants")
    first, second = (fixed([amounts[side] for side in (0, 1) for amounts in padding(pad)]) for pad in (inner, node))
    require(min(first + second, default=-1) >= 0, "one of the Pads crops")
    return g.like(node, operand(inner), pads=[a + b for a, b in zip(first, second, strict=True)], axes=None)


def sliced(g: Builder, x: Value, cuts: Mapping[int, Window]) -> Value:
    """A Slice of `x` with a window for each of these axes."""
    require(cuts, "no axis is cut")
    axes = sorted(cuts)
    starts, ends, steps = ([cuts[axis][part] for axis in axes] for part in range(3))
    return g.Slice(x, starts=starts, ends=ends, axes=axes, steps=None if set(steps) == {1} else steps)


def parts_as_slices(node: Node, g: Builder) -> list[Value]:
    """A Slice for each output of a Split."""
    axis, lengths = axis_of(node), maybe_input(node, "split")
    if lengths is not None and not is_constant(lengths):
        return computed_parts(operand(node), axis, lengths, g)
    cuts = itertools.accumulate(fixed([shape(part)[axis] for part in node.outputs]), initial=0)
    return [sliced(g, operand(node), {axis: (start, end, 1)}) for start, end in itertools.pairwise(cuts)]


def computed_parts(x: Value, axis: int, lengths: Value, g: Builder) -> list[Value]:
    """A Slice for each of a fixed number of lengths."""
    (count,), wide = fixed(shape(lengths)), g.Cast(lengths, to=DataType.INT64)
    each = (g.Gather(wide, indices=[index], axis=0) for index in range(count))
    cuts = [g.constant([0], wide), *itertools.accumulate(each, g.Add)]
    return [g.Slice(x, start, end, axes=[axis]) for start, end in itertools.pairwise(cuts)]


def constant_windows(slice_: Node) -> dict[int, Window]:
    """The windows of a Slice, without those that take a whole axis of any size."""
    cuts = {axis: (*fixed((start, end)), step) for axis, (start, end, step) in windows(slice_).items()}
    return {axis: (a, b, step) for axis, (a, b, step) in cuts.items() if (a, step) != (0, 1) or b < LARGEST_SIZE}


def window_of(indices: range) -> Window:
    """The window that takes these indices, none of which is negative."""
    if len(indices) <= 1:
        return (indices[0], indices[0] + 1, 1) if indices else (0, 0, 1)
    end = indices[-1] + (1 if indices.step > 0 else -1)
    return indices[0], end if end >= 0 else -END, indices.step


def _constant_bound(bound: Dim, size: Dim) -> int:
    if isinstance(bound, int):
        return bound
    if dims.at_least(bound, size):
        return END
    (distance,) = fixed([bound - size])
    # A bound that falls below 0 counts from the end a second time. That of an empty axis may.
    require(dims.lower(bound) >= 0 or distance == -1, "a bound may be negative")
    return distance


def _composed(size: Dim, first: Window, second: Window) -> Window:
    if isinstance(size, int):
        outer = index_range(size, *first)
        inner = index_range(len(outer), *second)
        return window_of(outer[inner.start : inner.stop if inner.stop >= 0 else None : inner.step] if inner else inner)
    (start, end, step), (skip, stop, stride) = first, second
    require(
        step == 1 and 0 < stride < LARGEST_SIZE and 0 <= start < LARGEST_SIZE and 0 <= skip < LARGEST_SIZE,
        "on an axis of free size, a Slice has a step or starts from the end",
    )
    if stop >= LARGEST_SIZE:
        return start + skip, end, stride
    if end >= LARGEST_SIZE:
        return start + skip, start + stop if stop >= 0 else stop, stride
    require((end < 0) == (stop < 0), "on an axis of free size, only one of the Slices counts its end from the back")
    return start + skip, max(end + stop, -END) if end < 0 else min(end, start + stop), stride
