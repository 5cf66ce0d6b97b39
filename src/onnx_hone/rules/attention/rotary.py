"""Recognize a rotary embedding that pairs the two halves of each head, and write it as one operator."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import broadcasts_into, sole_producer
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import constant, dtype, fixed, is_constant, rank, shape
from onnx_hone.graph.kinds import RESHAPES, UNARY
from onnx_hone.graph.nodes import axis_of, op, operand, permutation, windows
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.attention.heads import scaling
from onnx_hone.rules.reshaping import dynamic_reshape, expanded

_SWAP = [0, 2, 1, 3]


@dataclass(frozen=True)
class Rotation:
    """`result` is `x` with each head turned by the angles of its token. Both halves of `cos` and `sin` are equal."""

    x: Value
    heads_first: bool  # Whether x is [batch, heads, length, size] and not [batch, length, heads, size].
    cos: Value
    sin: Value
    result: Value


def rotation_around(concat: Node) -> Rotation:
    require(len(concat.inputs) == 2, "it does not join two halves")
    negated = operand(sole_producer(operand(concat), "Neg"))
    x = _whole_of(operand(concat, 1), half=0)
    require(_whole_of(negated, half=1) is x and axis_of(concat) == rank(x) - 1, "it does not swap two halves")
    require(rank(x) == 4 and dtype(x) in (DataType.FLOAT, DataType.FLOAT16), "the operators take four axes of floats")
    turned, sin = _reader_and_other(concat.outputs[0], "Mul")
    add, straight = _reader_and_other(turned.outputs[0], "Add")
    product = sole_producer(straight, "Mul")
    require(x in product.inputs and add.graph is concat.graph, "the other term is not the same tensor times a cosine")
    cos = operand(product, 1 - product.inputs.index(x))
    require(shape(cos) == shape(sin) and broadcasts_into(cos, x), "its angles are not proved to fit the tensor")
    require(shape(cos)[-1:] == shape(x)[-1:], "it has one angle for a whole head")
    require(_has_equal_halves(cos) and _has_equal_halves(sin), "the two halves of its angles are not proved equal")
    _, second, third, _ = (1, 1, 1, *shape(cos))[-4:]
    heads_first = second == 1 and third == shape(x)[2] and isinstance(shape(x)[1], int)
    is_by_token = heads_first or (third == 1 and second == shape(x)[1] and isinstance(shape(x)[2], int))
    require(is_by_token, "its angles are not the same for all heads of a token")
    return Rotation(x, heads_first, cos, sin, add.outputs[0])


def as_microsoft_operator(rotation: Rotation, g: Builder) -> dict[Value, Value]:
    """The operator looks its angles up by position, so each token gets a row of its own, from position 0 on."""
    rows, sources = _as_rows(rotation, g), [rotation.x]
    batch, length, width = sizes = shape(rows)
    halves = [_first_half(angles, g) for angles in (rotation.cos, rotation.sin)]
    if rank(halves[0]) == 4 and shape(halves[0])[0] != 1:
        require(shape(halves[0])[0] == batch, "its angles are not proved to have the batch's size")
        length = batch * length
        rows = dynamic_reshape(g, rows, (1, length, width), sources)
    tables = [dynamic_reshape(g, half, (length, shape(half)[-1]), sources) for half in halves]
    turned = g.op("RotaryEmbedding", rows, g.constant([0], DataType.INT64), *tables, domain=MICROSOFT)
    return _replacement(rotation, dynamic_reshape(g, turned, sizes, sources), g)


def as_standard_operator(rotation: Rotation, g: Builder) -> dict[Value, Value]:
    rows, sources = _as_rows(rotation, g), [rotation.x]
    batch, length, _ = shape(rows)
    tables = []
    for half in (_first_half(angles, g) for angles in (rotation.cos, rotation.sin)):
        own_batch, pairs = shape(half)[0] if rank(half) == 4 else 1, shape(half)[-1]
        table = dynamic_reshape(g, half, (own_batch, length, pairs), sources)
        tables.append(expanded(g, table, (batch, length, pairs), sources))
    return _replacement(rotation, g.RotaryEmbedding(rows, *tables, num_heads=_heads_and_size(rotation)[0]), g)


def _heads_and_size(rotation: Rotation) -> tuple[int, ...]:
    return fixed([shape(rotation.x)[1 if rotation.heads_first else 2], shape(rotation.x)[3]])


def _as_rows(rotation: Rotation, g: Builder) -> Value:
    """[batch, length, heads * size]"""
    heads, size = _heads_and_size(rotation)
    require(heads, "it has no heads")
    x = g.Transpose(rotation.x, perm=_SWAP) if rotation.heads_first else rotation.x
    return g.Reshape(x, shape=[0, 0, heads * size])


def _replacement(rotation: Rotation, rows: Value, g: Builder) -> dict[Value, Value]:
    x = g.Reshape(rows, shape=[0, 0, *_heads_and_size(rotation)])
    return {rotation.result: g.Transpose(x, perm=_SWAP) if rotation.heads_first else x}


def _first_half(angles: Value, g: Builder) -> Value:
    return g.Slice(angles, starts=[0], ends=[fixed(shape(angles)[-1:])[0] // 2], axes=[rank(angles) - 1])


def _reader_and_other(value: Value, op_type: str) -> tuple[Node, Value]:
    reader = sole_reader(value)
    if reader is None or op(reader) != op_type:
        raise Unproved("the swapped halves are not multiplied by a sine and added")
    return reader, operand(reader, 1 - reader.inputs.index(value))


def _whole_of(part: Value, half: int) -> Value:
    """The tensor of whose last axis this is the first or the second half."""
    node = part.producer()
    if node is None or op(node) not in ("Split", "Slice"):
        raise Unproved("it does not join the halves of one tensor")
    x, width = operand(node), fixed(shape(part)[-1:])[0]
    require(width and shape(x) == (*shape(part)[:-1], 2 * width), "a part is not half of the last axis")
    if op(node) == "Split":
        require(len(node.outputs) == 2 and part.index() == half, "the halves are not swapped")
    else:
        start, _, step = windows(node)[rank(x) - 1]
        is_plain = all(stride == 1 for _, _, stride in windows(node).values())
        require(is_plain and step == 1 and start in (half * width, (half - 2) * width), "the halves are not swapped")
    return x


def _has_equal_halves(angles: Value) -> bool:
    while not is_constant(angles):
        node = angles.producer()
        if node is not None and op(node) == "Concat":
            return len(node.inputs) == 2 and node.inputs[0] is node.inputs[1] and axis_of(node) == rank(angles) - 1
        source = attempt(_source_of_rows, node) if node is not None else None
        if source is None:
            return False
        angles = source
    first, second = np.split(constant(angles), 2, axis=-1)
    return np.array_equal(first, second)


def _source_of_rows(node: Node) -> Value:
    """The tensor whose rows the node picks, or treats element by element."""
    name, x = op(node), operand(node)
    if name in ("Mul", "Div"):
        return scaling(node)[0]
    last = rank(x) - 1
    is_by_row = (
        name in UNARY | RESHAPES | {"Expand"}
        or (name == "Gather" and axis_of(node) != last)
        or (name == "Slice" and last not in windows(node))
        or (name == "Transpose" and permutation(node)[-1] == last)
    )
    require(is_by_row and shape(x)[-1:] == shape(node.outputs[0])[-1:], "it does not keep the rows")
    return x
