"""What is known of the values that lead to a Softmax: which entries a huge constant hides, and where the rest lie."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.ranges import Range, grid_range
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import Array, byte_size, constant, dtype, is_constant, is_float, size, static_shape
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, maybe_input, op, operand
from onnx_hone.rules.masks.span_arithmetic import SLACK, Span, difference, either, product, scaled, summed

HUGE = 1000.0
# Nothing but a mask is this large, whatever else is known of it.
_UNMISTAKABLE = 1e8
_LARGEST_MASK_BYTES = 64 << 20
# How far rounding may move a 0 or a 1.
_TINY = 1e-4
_ZERO = Range(0, 0)

PASSING = MOVEMENT | {"Cast", "CastLike", "Trilu", Q, DQ}
# Each output element is an element of one of these inputs.
_CHOOSING = {"Where": slice(1, 3), "Concat": slice(None), "Min": slice(None), "ScatterND": slice(0, 3, 2)}
_ARITHMETIC = frozenset(("Add", "Sub", "Mul", "Div", "Neg", "Max", "Clip"))


def followed_inputs(node: Node) -> list[Value]:
    """The inputs whose entries, hidden or not, can be traced into the node's output."""
    name = op(node)
    if name == "ScatterND" and attribute(node, "reduction", "none") != "none":
        return []
    if name in _CHOOSING:
        return inputs(node)[_CHOOSING[name]]
    if name in PASSING:
        return [] if name == DQ and is_constant(node.inputs[0]) else inputs(node)[:1]
    return inputs(node) if name in _ARITHMETIC else []


def trace(sinks: Iterable[Node]) -> dict[Value, Span]:
    """The spans of all that leads to these nodes of one graph, each after those that it is made from."""
    spans: dict[Value, Span] = {}
    for sink in sinks:
        pending = [(value, False) for value in inputs(sink)]
        while pending:
            value, is_ready = pending.pop()
            if value in spans:
                continue
            node = value.producer()
            node = node if node is not None and node.graph in (None, sink.graph) else None
            sources = followed_inputs(node) if node is not None else []
            if sources and not is_ready:
                pending += [(value, True), *((source, False) for source in sources)]
                continue
            try:
                spans[value] = _span(value, node, [spans[source] for source in sources])
            except Unproved:
                spans[value] = Span()
    return spans


def _span(value: Value, node: Node | None, sources: list[Span]) -> Span:
    if dtype(value) == DataType.BOOL:
        return Span(Range(0, 1), gate=1)
    if node is not None and op(node) == DQ and not sources:
        return _stored(node)
    if is_constant(value) or op(node) == "ConstantOfShape":
        require(dtype(value) != DataType.STRING, "the constant holds strings")
        return _of_numbers(stored_numbers(value))
    if node is None or not sources:
        is_input = value.is_graph_input()
        return Span(is_input=is_input, gate=int(is_input and dtype(value) in (DataType.INT32, DataType.INT64)))
    span = _result(node, sources)
    require(not span.hidden or is_float(value) or op(node) == Q, "a mask is cast to integers")
    if span.hidden and is_float(value):
        span = replace(span, hidden=_overflowed(span.hidden, value), deepest=_overflowed(span.deepest, value))
    return span if abs(span.hidden) >= HUGE or not span.hidden else Span()


def _overflowed(level: float, value: Value) -> float:
    kind = dtype(value)
    return level * math.inf if abs(level) / (1 + float(kind.eps) / 4) > float(kind.max) else level


def _result(node: Node, sources: list[Span]) -> Span:
    first = sources[0]
    match op(node):
        case "QuantizeLinear":
            return _quantized(first, Quantization.of(node))
        case "DequantizeLinear":
            q = operand(node).producer()
            if q is not None and op(q) == Q and Quantization.of(q) == Quantization.of(node):
                return first
            return Span(_limits(Quantization.of(node)))
        case "Trilu":
            return replace(first, all_hidden=False, fill=None, gate=first.gate or int(first.fill == 1))
        case "Cast" | "CastLike" if is_float(node.inputs[0]) and not is_float(node.outputs[0]):
            return Span()
        case "Add":
            return summed(*sources)
        case "Sub":
            return difference(*sources)
        case "Neg":
            return scaled(first, -1)
        case "Mul":
            return product(*sources)
        case "Div":
            require(
                sources[1].fill and not sources[1].hidden and is_float(node.outputs[0]),
                "the divisor is not an ordinary constant float",
            )
            return scaled(first, 1 / sources[1].factor)
        case "Max" | "Clip":
            require(len(sources) == 2 and maybe_input(node, 2) is None, "a mask is clamped from above")
            kept, floor = sorted(sources, key=lambda span: span.all_hidden)
            require(
                floor.all_hidden and floor.hidden < 0 and kept.hidden < 0, "the lower bound is not a mask's constant"
            )
            return replace(kept, hidden=max(kept.hidden, floor.hidden), deepest=max(kept.deepest, floor.deepest))
        case "Min":
            require(all(span.hidden <= 0 for span in sources), "a huge positive number enters a Min")
            return replace(functools.reduce(either, sources), all_hidden=any(span.all_hidden for span in sources))
    return functools.reduce(either, sources)


def stored_numbers(value: Value) -> Array:
    """The contents of a constant or of a DQ of one, or the number that a ConstantOfShape repeats."""
    node = value.producer()
    if node is not None and op(node) == "ConstantOfShape":
        return attribute(node, "value").numpy().astype(np.float64) if "value" in node.attributes else np.zeros(1)
    if node is not None and op(node) == DQ:
        grid = Quantization.of(node)
        require(grid.is_per_tensor, "the constant has several scales")
        if np.isinf(grid.scale).all() and size(value) == 1:  # Its code says nothing, and only -inf can be a mask.
            return np.full(static_shape(value), -math.inf)
        with np.errstate(invalid="ignore"):
            return (stored_numbers(operand(node)) - float(grid.zero_point.item())) * float(grid.scale.item())
    require(is_constant(value), "the tensor is not a constant")
    require(byte_size(value) <= _LARGEST_MASK_BYTES, "the constant is too large to read as a mask")
    return constant(value).astype(np.float64)


def _limits(grid: Quantization) -> Range:
    require(grid.code_type.is_integer() and grid.is_increasing, "its codes are floats, or its scale is not positive")
    return grid_range(grid)


def _stored(dq: Node) -> Span:
    grid = Quantization.of(dq)
    if grid.is_per_tensor and byte_size(dq.outputs[0]) <= _LARGEST_MASK_BYTES:
        return _of_numbers(stored_numbers(dq.outputs[0]))
    return Span(_limits(grid))


def _of_numbers(numbers: Array) -> Span:
    require(numbers.size and not np.isnan(numbers).any(), "the constant is empty, or holds a NaN")
    is_huge = np.abs(numbers) >= HUGE
    huge, rest = numbers[is_huge], numbers[~is_huge]
    visible = Range.of_array(rest) | _ZERO
    if not huge.size:
        is_gate = visible.low == 0 and bool((np.minimum(rest, np.abs(rest - 1)) < _TINY).all())
        return Span(visible, fill=float(rest[0]) if (rest == rest[0]).all() else None, gate=int(is_gate))
    least, greatest = float(huge.min()), float(huge.max())
    # Large numbers that differ may differ for a reason.
    if least == greatest or greatest <= -_UNMISTAKABLE:
        return Span(visible, hidden=greatest, deepest=least, all_hidden=not rest.size)
    return Span(visible | Range(least, greatest))


def _quantized(span: Span, grid: Quantization) -> Span:
    if span.hidden and grid.is_per_tensor and not np.isfinite(grid.scale).all():  # It was calibrated on infinity.
        return replace(span, is_squeezed=span.is_squeezed or span.width > 0, has_scores=False)
    low, high = _limits(grid)
    if span.is_input and grid.is_per_tensor and low <= -_UNMISTAKABLE and high == 0:
        return Span(_ZERO, hidden=low, deepest=low)
    if span.hidden:
        hidden = min(max(span.hidden, low), high)
        if abs(hidden) >= HUGE and grid.is_per_tensor:
            deepest, has_scores = min(max(span.deepest, low), high), span.has_scores and grid.scale.item() < 1
            is_squeezed = span.is_squeezed or span.width > 0
            return replace(span, hidden=hidden, deepest=deepest, has_scores=has_scores, is_squeezed=is_squeezed)
        return Span(Range(low, high))
    # Calibration has seen what the value really holds.
    fits = abs(low - min(span.gate, 0)) < SLACK and abs(high - max(span.gate, 0)) < SLACK
    gate = span.gate if fits or (span.width <= 1 and low - SLACK < span.gate < high + SLACK) else 0
    fill = span.fill if span.fill is not None and low - SLACK < span.fill < high + SLACK else None
    is_input = span.is_input and (abs(low) < SLACK and abs(high - 1) < SLACK)
    return Span(span.visible.clamped(low, high), fill=fill, gate=gate, is_input=is_input)
