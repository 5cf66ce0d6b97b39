"""Fold what is computed from quantized constants, so that one quantized constant and one DQ are left."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.compute.movement import MOVED, Mover, mover
from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.analysis.quantization import Quantization, quantized_constant
from onnx_hone.analysis.units import data_outputs
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import is_read_only_by
from onnx_hone.graph.facts import Array, byte_size, constant, dtype, is_constant, is_float, static_shape
from onnx_hone.graph.kinds import COMPARISONS, CONTROL_FLOW, is_deterministic
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, transposed_parameters
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_MOST_NODES = 32
_MOST_NUMBERED = 1 << 24  # The numbers take several times the memory of the codes.
_MOST_WIDENING = 16  # From 4-bit codes to doubles.


@rule(*MOVED - {"Concat"}, exactness=EXACT)
def move_quantized_constant(node: Node, g: Builder) -> Replacement:
    """Data movement on the DQ of a constant is done on its codes, and the quantized axis follows."""
    codes, quantization = quantized_constant(node.inputs[0])
    results = data_outputs(node)
    added = sum(math.prod(static_shape(value)) for value in results) * dtype(codes).itemsize
    require(
        g.can_afford(math.ceil(added), codes if is_read_only_by(operand(node), node) else None),
        "the moved codes would make the file too large",
    )
    return {value: _moved(node, value, codes, quantization, g) for value in results} or None


def _moved(node: Node, result: Value, codes: Value, quantization: Quantization, g: Builder) -> Value:
    move = mover(node, node.outputs.index(result))
    if op(node) == "Transpose":
        quantization = transposed_parameters(g, permutation(node), quantization)
    elif quantization.block_size:
        quantization = _following_blocks(move, static_shape(codes), quantization, g)
    elif not quantization.is_per_tensor:
        quantization = _following_channels(move, static_shape(codes), quantization, g)
    moved = g.computed(lambda array: move([array]), codes, dtype=dtype(codes), shape=static_shape(result))
    return dequantize(g, moved, quantization)


def _following_channels(move: Mover, sizes: tuple[int, ...], quantization: Quantization, g: Builder) -> Quantization:
    """Move each element's channel number, and find the one axis along which it then varies."""
    assert quantization.axis is not None
    count = sizes[quantization.axis]
    require(quantization.scale.shape == (count,), "the DQ does not have one scale for each channel")
    numbers = quantization.spread(np.arange(count, dtype=np.min_scalar_type(count)), sizes)
    channels = move([np.broadcast_to(numbers, sizes)])
    require(channels.size, "the result is empty")
    varying = [axis for axis in range(channels.ndim) if (channels != channels.take([0], axis)).any()]
    kept = channels[tuple(slice(None) if axis in varying else 0 for axis in range(channels.ndim))]
    require(len(varying) <= 1, "the scales would vary along several axes")
    require(kept.size <= count, "the result would need more scales")
    return _picked(quantization, kept, varying[0] if varying else None, g)


def _following_blocks(move: Mover, sizes: tuple[int, ...], quantization: Quantization, g: Builder) -> Quantization:
    """Move each element's block number, and find an axis along which the numbers then form such blocks again."""
    count, length = quantization.scale.size, quantization.block_size
    require(math.prod(sizes) <= _MOST_NUMBERED, "the constant is too large to follow its blocks")
    numbers = np.arange(count, dtype=np.min_scalar_type(count)).reshape(quantization.scale.shape)
    blocks = move([quantization.spread(numbers, sizes)])
    require(blocks.size, "the result is empty")
    if blocks.min() == blocks.max():
        return _picked(quantization, blocks.min(), None, g)
    for axis, size in enumerate(blocks.shape):
        kept = blocks.take(range(0, size, length), axis)
        if size > 1 and kept.size <= count and (kept.take(np.arange(size) // length, axis) == blocks).all():
            return _picked(quantization, kept, axis, g)
    raise Unproved("it breaks up the blocks that share a scale")


def _picked(quantization: Quantization, numbers: Array, axis: int | None, g: Builder) -> Quantization:
    """The parameters with these numbers, counted through the flattened scale, along a new axis."""
    return replace(
        quantization,
        scale_value=g.constant(quantization.scale.take(numbers)),
        zero_point_value=quantization.zero_point_value and g.constant(quantization.zero_point.take(numbers)),
        axis=axis,
        block_size=0 if axis is None else quantization.block_size,
    )


@rule("Concat", exactness=EXACT)
def join_quantized_constants(node: Node, g: Builder) -> Replacement:
    """A Concat of quantized constants with the same scale and zero point is done on their codes."""
    parts, (quantization, *others) = zip(*map(quantized_constant, node.inputs), strict=True)
    require(quantization.is_per_tensor, "the constants are not quantized per tensor")
    require(all(other == quantization for other in others), "the constants differ in scale or zero point")
    going = [codes for codes, value in zip(parts, inputs(node), strict=True) if is_read_only_by(value, node)]
    require(g.can_afford(sum(map(byte_size, parts)), *going), "the joined codes would make the file too large")
    move, sizes = mover(node), static_shape(node.outputs[0])
    joined = g.computed(lambda *arrays: move(list(arrays)), *parts, dtype=quantization.code_type, shape=sizes)
    return dequantize(g, joined, quantization)


@rule(Q, "ArgMax", "ArgMin", "Cast", *COMPARISONS, exactness=EXACT)
def fold_quantized_constants(node: Node, g: Builder) -> Replacement:
    """A computation on quantized constants is folded if it ends in codes, integers or booleans."""
    result = node.outputs[0]
    require(not is_float(result), "its result is a float")
    steps = _constant_subgraph(node, g.memo("not constant", set))
    require(any(op(step) in (Q, DQ) for step in steps), "no Q or DQ is part of the computation")
    leaves = {value for step in steps for value in inputs(step) if is_constant(value)}
    require(
        g.can_afford(byte_size(result) - sum(map(byte_size, leaves & _freed_with(steps)))),
        "its result would make the file too large",
    )
    room = _MOST_WIDENING * (g.growth_limit + sum(map(byte_size, leaves)))
    require(
        all(byte_size(value) <= room for step in steps for value in step.outputs if value.name != ""),
        "a step on the way would take too much memory",
    )
    arrays = {value: constant(value) for value in leaves}
    for step in steps:
        results = _evaluate(step, [arrays[value] for value in inputs(step)])
        arrays.update(zip((value for value in step.outputs if value.name != ""), results, strict=True))
    return g.constant(arrays[result])


def _constant_subgraph(last: Node, dead_ends: set[Node]) -> list[Node]:
    """The nodes that lead from constants to this one, in order. A search that fails adds its path to `dead_ends`."""
    steps: dict[Node, None] = {}

    def visit(node: Node | None, depth: int) -> None:
        if node is None or node in dead_ends or depth + len(steps) > _MOST_NODES or op(node) in CONTROL_FLOW:
            raise Unproved("it depends on more than constants, or on too many nodes")
        dead_ends.add(node)
        for value in inputs(node):
            if not is_constant(value) and value.producer() not in steps:
                visit(value.producer(), depth + 1)
        require(is_deterministic(node), "a node on the way may give another result at each run")
        dead_ends.remove(node)
        steps[node] = None

    dead_ends.discard(last)  # An edit may have made its inputs constant since.
    visit(last, 1)
    return list(steps)


def _freed_with(steps: list[Node]) -> set[Value]:
    """The values that nothing reads once the last of the nodes has gone."""
    gone = [steps[-1]]
    for step in reversed(steps[:-1]):
        if all(is_read_only_by(value, *gone) for value in step.outputs):
            gone.append(step)
    return {value for step in gone for value in inputs(step) if is_read_only_by(value, *gone)}


def _evaluate(node: Node, arrays: list[Array]) -> list[Array]:
    """ONNX Runtime takes no 4-bit or float8 arrays from numpy, so Q and DQ are computed here."""
    if op(node) not in (Q, DQ):
        return run_node(node, arrays)
    quantization = Quantization.of(node)
    require(set(quantization.extras) <= {"saturate"}, "a Q or DQ on the way sets its own precision")
    require(not np.isnan(arrays[0]).any(), "a constant holds NaN")
    return [(quantization.to_codes if op(node) == Q else quantization.to_values)(arrays[0])]
