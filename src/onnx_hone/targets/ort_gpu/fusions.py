"""Residual sums and biases join the operator that follows them, which saves a pass over the tensor in GPU memory."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import producer, sole_producer, with_constant
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import constant, dtype, fixed, is_constant, rank, shape, size
from onnx_hone.graph.nodes import attribute, axis_of, maybe_input, op, operand
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.numbers import joined_vectors
from onnx_hone.rules.algebra.patterns.activations import gelu_at
from onnx_hone.rules.algebra.patterns.norms import Norm, norm
from onnx_hone.rules.algebra.patterns.view import PLAIN

_LARGEST_PATTERN = 24


@rule("LayerNormalization", "RMSNormalization", "Sqrt", "Pow", exactness=ROUNDING, level=2)
def fuse_skip_norm(anchor: Node, g: Builder) -> Replacement:
    """A residual Add and a normalization become SkipLayerNormalization or SkipSimplifiedLayerNormalization."""
    result, found = _norm_at(anchor)
    total = found.x
    add = producer(total, "Add")
    _require_gpu_type(total)
    require(rank(total) in (2, 3) and found.axes == (rank(total) - 1,), "it does not normalize rows of 2 or 3 axes")
    require(all(shape(term) == shape(total) for term in add.inputs), "a term of the sum is broadcast")
    require(add.graph is anchor.graph, "the sum is in another graph")
    gain, shift = found.scale, found.bias
    if gain is None and shift is None:
        result, gain = _followed_by("Mul", result)
    if shift is None and found.form == "layer":
        result, shift = _followed_by("Add", result)
    require(shift is None or found.form == "layer", "an RMS normalization has a bias")
    (x, bias), skip = _without_bias(operand(add, 0)), operand(add, 1)
    if bias is None:
        (x, bias), skip = _without_bias(skip), x
    vectors = [_vector(gain, 1, total, g), *([_vector(shift, 0, total, g)] if found.form == "layer" else [])]
    operator = "SkipLayerNormalization" if found.form == "layer" else "SkipSimplifiedLayerNormalization"
    keeps_sum = _is_read_elsewhere(total, result)
    outputs = g.ops(
        operator, x, skip, *vectors, bias, count=4 if keeps_sum else 1, domain=MICROSOFT, epsilon=found.epsilon
    )
    for statistic in outputs[1:3]:  # DirectML refuses a node that is asked for them.
        statistic.name = ""
    return {result: outputs[0], total: outputs[3]} if keeps_sum else {result: outputs[0]}


@rule("Gelu", "Erf", "Tanh", exactness=ROUNDING, level=2)
def fuse_bias_gelu(anchor: Node, g: Builder) -> Replacement:
    """A Gelu, with its bias if it has one, becomes ONNX Runtime's BiasGelu, FastGelu or Gelu."""
    last, found = gelu_at(anchor)
    _require_gpu_type(found.x)
    x, bias = (found.x, None) if _is_read_elsewhere(found.x, last.outputs[0]) else _without_bias(found.x, shared=True)
    operator = "FastGelu" if found.approximate == "tanh" else "Gelu" if bias is None else "BiasGelu"
    require(operator == "Gelu" or rank(x), "FastGelu takes no scalar")
    return {last.outputs[0]: g.op(operator, x, bias, domain=MICROSOFT)}


@rule("com.microsoft.MultiHeadAttention", exactness=ROUNDING, level=2)
def bias_into_attention(node: Node, g: Builder) -> Replacement:
    """The biases of the queries, keys and values become the input of MultiHeadAttention."""
    parts = [operand(node, index) for index in range(3)]
    require(
        maybe_input(node, 3) is None and all(rank(part) == 3 for part in parts), "it has a bias, or a cache for keys"
    )
    widths, split = fixed([shape(part)[2] for part in parts]), parts[0].producer()
    if split is not None and op(split) == "Split" and set(split.outputs) == set(parts) and axis_of(split) == 2:
        require(all(use_count(part) == 1 for part in parts), "other nodes read the parts")
        x, bias = _without_bias(operand(split))
        require(bias is not None, "its projections have no bias")
        order = [split.outputs.index(part) for part in parts]
        pieces = np.split(constant(bias), np.cumsum([widths[parts.index(part)] for part in split.outputs[:-1]]))
        bare, in_order = g.copy(split, x), g.constant(np.concatenate([pieces[index] for index in order]))
        return g.copy(node, *(bare[index] for index in order), in_order)
    sources, biases = zip(*map(_without_bias, parts), strict=True)
    require(any(bias is not None for bias in biases), "its projections have no bias")
    return g.copy(node, *sources, joined_vectors(biases, widths, g))


def _norm_at(anchor: Node) -> tuple[Value, Norm]:
    if op(anchor) in ("Sqrt", "Pow"):
        last, found = PLAIN.first_match(anchor, norm)
        return last.outputs[0], found
    require(not any(map(use_count, anchor.outputs[1:])), "its statistics are read")
    x, epsilon = operand(anchor), attribute(anchor, "epsilon")
    axes, gain, shift = tuple(range(axis_of(anchor), rank(x))), operand(anchor, 1), maybe_input(anchor, 2)
    return anchor.outputs[0], Norm(
        "rms" if op(anchor) == "RMSNormalization" else "layer", x, axes, epsilon, gain, shift
    )


def _require_gpu_type(x: Value) -> None:
    require(dtype(x) in (DataType.FLOAT, DataType.FLOAT16), "the operators take only float32 and float16")


def _is_row(vector: Value, like: Value) -> bool:
    return is_constant(vector) and shape(vector) == shape(like)[-1:] != () and dtype(vector) == dtype(like)


def _without_bias(x: Value, shared: bool = False) -> tuple[Value, Value | None]:
    """The tensor before a constant row was added, and that row. Or else the tensor itself and None."""
    add = attempt(producer if shared else sole_producer, x, "Add")
    source, bias = (add and attempt(with_constant, add)) or (x, None)
    is_bias = bias is not None and attempt(_is_row, bias, source) and shape(source) == shape(x)
    return (source, bias) if is_bias else (x, None)


def _followed_by(op_type: str, x: Value) -> tuple[Value, Value | None]:
    """The result of the node that applies a constant row to the tensor, and that row. Or else the tensor and None."""
    reader = sole_reader(x)
    if reader is None or op(reader) != op_type or reader.graph is not x.graph:
        return x, None
    row = operand(reader, 1 - reader.inputs.index(x))
    return (reader.outputs[0], row) if _is_row(row, x) else (x, None)


def _vector(row: Value | None, default: float, like: Value, g: Builder) -> Value:
    (width,) = fixed(shape(like)[-1:])
    require(width, "its rows are empty")
    if row is None:
        return g.constant(np.full(width, default), like)
    if not is_constant(row) or size(row) != width or shape(row)[-1] != width or rank(row) > rank(like):
        raise Unproved("its scale or bias is not one constant row")
    require(dtype(row) == dtype(like), "its scale has another type")
    return row if rank(row) == 1 else g.computed(np.ravel, row, dtype=dtype(row), shape=[width])


def _is_read_elsewhere(x: Value, result: Value) -> bool:
    """Whether x is still needed once the nodes that only lead from it to the result are gone."""
    pending, seen = [x], {x}
    while pending:
        value = pending.pop()
        if value is result:
            continue
        if value.is_graph_output() or len(seen) > _LARGEST_PATTERN:
            return True
        later = {output for reader in value.consumers() for output in reader.outputs} - seen
        pending += later
        seen |= later
    return False
