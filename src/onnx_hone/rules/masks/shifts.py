"""Tell a mask from a huge term that is added alike all along the axis of a Softmax, and so hides nothing."""

from __future__ import annotations

import functools

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import ELEMENTWISE, RESHAPES
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, op, operand, opset, permutation
from onnx_hone.graph.schemas import SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rules.masks.span_arithmetic import Span
from onnx_hone.rules.masks.spans import HUGE, followed_inputs, stored_numbers

_FURTHEST = 32


def softmax_axes(softmax: Node) -> list[int]:
    """The axes of one row, counted from the back."""
    first = axis_of(softmax) - rank(operand(softmax))
    return [first] if opset(softmax) >= SOFTMAX_HAS_ONE_AXIS else list(range(first, 0))


def shifts_whole_rows(softmax: Node, spans: dict[Value, Span]) -> bool:
    @functools.cache
    def is_even(value: Value, axis: int, only_hidden: bool, depth: int) -> bool:
        """Whether the elements are equal along the axis or, with `only_hidden`, hidden alike."""

        def work_out() -> bool:
            is_settled = only_hidden and (not spans[value].hidden or spans[value].all_hidden)
            if is_settled or rank(value) < -axis or shape(value)[axis] == 1:
                return True
            node = value.producer()
            if op(node) == "ConstantOfShape":
                return True
            if node is None or is_constant(operand(node) if op(node) == DQ else value):
                return _is_even_constant(value, axis, only_hidden)
            require(depth < _FURTHEST, "the mask comes from too far")
            carriers = _carriers(node, spans) if only_hidden else []
            return all(
                is_even(source, its_axis, source in carriers, depth + 1) for source, its_axis in _sources(node, axis)
            )

        return bool(attempt(work_out))

    scores = operand(softmax)
    axes = [axis for axis in attempt(softmax_axes, softmax) or () if shape(scores)[axis] != 1]
    return bool(axes) and all(is_even(scores, axis, True, 0) for axis in axes)


def _is_even_constant(value: Value, axis: int, only_hidden: bool) -> bool:
    numbers = stored_numbers(value)
    numbers = np.abs(numbers) >= HUGE if only_hidden else numbers
    return bool((numbers == numbers.take([0], axis)).all())


def _carriers(node: Node, spans: dict[Value, Span]) -> list[Value]:
    """The inputs of which only the hidden entries count. Of a condition, a gate or an index, every value does."""
    sources = followed_inputs(node)
    if op(node) in ("Concat", "Min", "ScatterND", "Where") and any(spans[source].width for source in sources):
        replaces_scores = any(spans[source].all_hidden and not spans[source].width for source in sources)
        require(not replaces_scores, "the constant takes the place of the scores")
    return [source for source in sources if op(node) not in ("Mul", Q) or spans[source].hidden]


def _sources(node: Node, axis: int) -> list[tuple[Value, int]]:
    """The inputs, each with an axis, that make the result even along this one if they all are."""
    name, first, count = op(node), operand(node), rank(node.outputs[0])
    match name:
        case "CastLike" | "Expand" | "Slice" | "Split" | "Tile":
            return [(first, axis)]
        case _ if name in (Q, DQ) and Quantization.of(node).is_per_tensor:
            return [(first, axis)]
        case _ if name in ELEMENTWISE:
            return [(value, axis) for value in inputs(node)]
        case "Concat" if axis_of(node) != count + axis or len(set(node.inputs)) == 1:
            return [(value, axis) for value in inputs(node)]
        case "Transpose":
            return [(first, permutation(node)[axis] - count)]
        case "Trilu" if axis < -2:
            return [(first, axis)]
        case _ if name in RESHAPES:
            return [(first, other) for other in _axes_before_reshape(node, axis)]
        case "Gather":
            return [_gathered(node, axis)]
        case "GatherElements":
            return [(first, axis), *([] if axis_of(node) == count + axis else [(operand(node, 1), axis)])]
        case "GatherND" if -axis <= rank(first) - attribute(node, "batch_dims", 0) - _index_length(node):
            return [(first, axis)]
        case "ScatterND" if -axis <= count - _index_length(node):
            return [(first, axis), (operand(node, 2), axis)]
    raise Unproved("it is not known how the operator moves the rows")


def _index_length(node: Node) -> int:
    return static_shape(operand(node, 1))[-1]


def _gathered(gather: Node, axis: int) -> tuple[Value, int]:
    data, indices = inputs(gather)
    behind = rank(data) - 1 - axis_of(gather)
    if -axis <= behind:
        return data, axis
    return data, -behind - 1 if -axis <= behind + rank(indices) else axis + rank(indices) - 1


def _axes_before_reshape(node: Node, axis: int) -> list[int]:
    """The axes of the input that cover this one of the result. Sizes that cannot be compared count as overlapping."""
    old, new = shape(operand(node)), shape(node.outputs[0])

    def extent(sizes: dims.Shape, place: int) -> tuple[dims.Dim, dims.Dim]:
        return dims.product(sizes[len(sizes) + place + 1 :]), dims.product(sizes[place:])

    start, end = extent(new, axis)
    if old[axis:] == new[axis:]:
        return [axis]
    extents = {place: extent(old, place) for place in range(-len(old), 0)}
    below = [last for _, last in extents.values() if dims.at_least(start, last)]
    above = [first for first, _ in extents.values() if dims.at_least(first, end)]
    is_aligned = all(dims.exact_quotient(start, last) is not None for last in below) and all(
        dims.exact_quotient(first, end) is not None for first in above
    )
    require(is_aligned, "a reshape cuts across the rows")
    return [place for place, (first, last) in extents.items() if last not in below and first not in above]
