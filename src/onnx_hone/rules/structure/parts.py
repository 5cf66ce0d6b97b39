"""Concat and Split, and the Slices that cut a tensor into parts as a Split does."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.shapes.windows import clamped
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import LARGEST_SIZE, Dim
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import fixed, maybe_shape, rank, scalar, shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, op, operand, positive, windows
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.structure.sizes import holds_sizes
from onnx_hone.rules.structure.slices import sliced

_WIDEST_CONCAT = 256  # Each reader that looks into a Concat goes over its inputs.


@dataclass(frozen=True)
class Part:
    """The elements of `whole` from `start` up to `stop` along one axis."""

    whole: Value
    axis: int
    start: Dim
    stop: Dim


@rule("Concat", exactness=EXACT)
def concat_chain(node: Node, g: Builder) -> Replacement:
    """Nested Concats along one axis become one Concat."""
    reader = sole_reader(node.outputs[0])  # The last of a chain takes in all the others at once.
    if reader is not None and op(reader) == "Concat" and _same_axis(reader, node):
        raise Unproved("the Concat that reads it will take it in")
    flat, pending = [], inputs(node)[::-1]
    while pending:
        value = pending.pop()
        inner = made_by(value, "Concat", alone=True)
        if inner is not None and _same_axis(inner, node):
            pending.extend(reversed(inputs(inner)))
        else:
            flat.append(value)
    require(len(flat) > len(node.inputs), "no input is a Concat along the same axis that only it reads")
    return g.like(node, *flat)


@rule("Concat", exactness=EXACT)
def concat_of_parts(node: Node, g: Builder) -> Replacement:
    """A Concat reads neighbouring Slices, or the outputs of a Split, from the tensor that they are cut from."""
    axis = axis_of(node)
    runs: list[tuple[list[Value], Part | None]] = []
    for value in inputs(node):
        part, last = _part(value, g), runs[-1][1] if runs else None
        if part and last and part.whole is last.whole and part.axis == last.axis == axis and part.start == last.stop:
            runs[-1][0].append(value)
            runs[-1] = runs[-1][0], replace(last, stop=part.stop)
        else:
            runs.append(([value], part))
    joined = [value for values, part in runs for value in _joined(values, part, g)]
    require(
        len(joined) < len(node.inputs), "no inputs are neighbouring parts of one tensor that fewer nodes could give"
    )
    return g.Concat(*joined, axis=attribute(node, "axis"))


@rule("Slice", exactness=EXACT)
def slice_of_concat(node: Node, g: Builder) -> Replacement:
    """A Slice of a Concat reads the inputs that it takes whole, or the one that it falls in."""
    concat, part = producer(operand(node), "Concat"), _slice_part(node)
    bounds, values = _concat_bounds(concat, part.axis), inputs(concat)
    is_aligned = part.start in bounds and part.stop in bounds
    if is_aligned and (taken := values[bounds.index(part.start) : bounds.index(part.stop)]):
        return g.Concat(*taken, axis=part.axis)
    value, offset = _input_holding(concat, part)
    start, stop = fixed((part.start - offset, part.stop - offset))
    return sliced(g, value, {part.axis: (start, stop, 1)})


@rule("Gather", exactness=EXACT)
def gather_of_concat(node: Node, g: Builder) -> Replacement:
    """A Gather of one index from a Concat reads the input that has it."""
    x, indices, axis = operand(node), operand(node, 1), axis_of(node)
    concat, index = producer(x, "Concat"), scalar(indices)
    start = index + shape(x)[axis] if index < 0 else index
    value, offset = _input_holding(concat, Part(x, axis, start, start + 1))
    require(rank(indices) == 0, "its index is not a scalar")
    return g.like(node, value, g.constant(fixed([start - offset])[0], indices))


@rule("Split", exactness=EXACT)
def split_of_concat(node: Node, g: Builder) -> Replacement:
    """A Split that cuts where a Concat has joined gives back that Concat's inputs."""
    concat, axis = producer(operand(node), "Concat"), axis_of(node)
    require(len(concat.inputs) == len(node.outputs), "it has another number of parts than the Concat")
    require(axis_of(concat) == axis, "the Concat has another axis")
    require(
        list(map(shape, concat.inputs)) == list(map(shape, node.outputs)),
        "it cuts at other places than the Concat joins",
    )
    return inputs(concat)


@rule("Split", exactness=EXACT)
def split_chain(node: Node, g: Builder) -> Replacement:
    """Nested Splits along one axis become one Split."""
    axis, leaves = axis_of(node), []
    pending = list(node.outputs)[::-1]
    while pending:
        value = pending.pop()
        reader = sole_reader(value)
        if (
            reader
            and op(reader) == "Split"
            and reader.graph is node.graph
            and reader.inputs[0] is value
            and axis_of(reader) == axis
        ):
            pending.extend(reversed(reader.outputs))
        else:
            leaves.append(value)
    require(len(leaves) > len(node.outputs), "no output is read only by a Split along the same axis")
    return _split_into(leaves, operand(node), axis, g)


@rule("Slice", exactness=EXACT)
def slices_to_split(node: Node, g: Builder) -> Replacement:
    """Slices that cover an axis without gap or overlap become a Split."""
    first = _slice_part(node)
    x, axis = first.whole, first.axis
    require(first.start == 0, "it is not the Slice that starts at 0")
    require(use_count(x) > 1, "nothing else reads its input")
    require(not holds_sizes(node.outputs[0]), "it is part of a shape computation")
    (size,) = fixed([shape(x)[axis]])
    by_start = g.memo(("slices", x, axis, node.graph), lambda: _sibling_slices(node, first, g))
    values, stop = [node.outputs[0]], first.stop
    while stop != size:
        require(by_start[stop], "the Slices leave a gap, or overlap")
        value, part = by_start[stop].pop()
        require(use_count(value) and _part(value, g) == part, "one of the other Slices has just been edited")
        values.append(value)
        stop = part.stop
    require(len(values) > 1, "it takes the whole axis")
    return _split_into(values, x, axis, g)


def _sibling_slices(node: Node, first: Part, g: Builder) -> defaultdict[Dim, list[tuple[Value, Part]]]:
    by_start = defaultdict(list)
    for reader in first.whole.consumers():
        part = _part(reader.outputs[0], g) if op(reader) == "Slice" and reader.graph is node.graph else None
        if part and (part.whole, part.axis) == (first.whole, first.axis) and dims.lower(part.stop - part.start) > 0:
            by_start[part.start].append((reader.outputs[0], part))
    return by_start


def _split_into(values: list[Value], x: Value, axis: int, g: Builder) -> dict[Value, Value]:
    lengths = list(fixed([shape(value)[axis] for value in values]))
    outputs = g.ops("Split", x, count=len(values), split=lengths, axis=axis)
    return {old: new for old, new in zip(values, outputs, strict=True) if use_count(old)}


def _same_axis(a: Node, b: Node) -> bool:
    first, second, sizes = attribute(a, "axis"), attribute(b, "axis"), maybe_shape(a.outputs[0])
    return first == second or (sizes is not None and positive(first, len(sizes)) == positive(second, len(sizes)))


def _slice_part(slice_: Node) -> Part:
    x = operand(slice_)
    cuts = [
        (axis, cut) for axis, cut in windows(slice_).items() if cut[::2] != (0, 1) or dims.lower(cut[1]) < LARGEST_SIZE
    ]
    require(len(cuts) == 1, "a Slice does not cut exactly one axis")
    axis, (start, end, step) = cuts[0]
    start, stop = clamped(start, shape(x)[axis]), clamped(end, shape(x)[axis])
    require(step == 1, "a Slice has a step other than 1")
    require(dims.at_least(stop, start), "a Slice may end before it starts")
    return Part(x, axis, start, stop)


def _part(value: Value, g: Builder) -> Part | None:
    """What the value is a part of, if a Slice or a Split makes it."""
    node = value.producer()
    try:
        if node is not None and op(node) == "Split":
            axis, index = axis_of(node), value.index() or 0
            bounds = g.memo(("bounds", node), lambda: _bounds(list(node.outputs), axis))
            return Part(operand(node), axis, bounds[index], bounds[index + 1])
        return _slice_part(node) if node is not None and op(node) == "Slice" else None
    except Unproved:
        return None


def _joined(values: list[Value], part: Part | None, g: Builder) -> list[Value]:
    """What stands for neighbouring parts: one value if that saves a node, or else the parts themselves."""
    if part is None or len(values) == 1:
        return values
    if (part.start, part.stop) == (0, shape(part.whole)[part.axis]):
        return [part.whole]
    saves_a_node = any(made_by(value, "Slice", alone=True) for value in values)
    if saves_a_node and isinstance(part.start, int) and isinstance(part.stop, int):
        return [sliced(g, part.whole, {part.axis: (part.start, part.stop, 1)})]
    return values


def _bounds(values: list[Value], axis: int) -> list[Dim]:
    return [0, *itertools.accumulate(shape(value)[axis] for value in values)]


def _concat_bounds(concat: Node, axis: int) -> list[Dim]:
    require(len(concat.inputs) <= _WIDEST_CONCAT, "the Concat has too many inputs")
    require(axis_of(concat) == axis, "the Concat has another axis")
    return _bounds(inputs(concat), axis)


def _input_holding(concat: Node, part: Part) -> tuple[Value, Dim]:
    """The input of a Concat that holds all of a part of its output, and where that input begins."""
    spans = itertools.pairwise(_concat_bounds(concat, part.axis))
    for value, (start, stop) in zip(inputs(concat), spans, strict=True):
        if dims.at_least(part.start, start) and dims.at_least(stop, part.stop):
            return value, start
    raise Unproved("what it takes is not proved to lie in one input of the Concat")
