"""Attention and rotary embeddings in MatMul, Softmax and the like, for tensors of [batch, heads, length, size]."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, fixed, shape
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.reshaping import size_list

_SWAP = [0, 2, 1, 3]


def by_head(rows: Value, heads: int, g: Builder) -> Value:
    """From [batch, length, heads * size]. A tensor with four axes is by head already."""
    if len(shape(rows)) == 4:
        return rows
    width = shape(rows)[-1]
    require(len(shape(rows)) == 3 and isinstance(width, int) and width, "its hidden size is not known")
    require(heads > 0 and not fixed([width])[0] % heads, "its heads do not divide its hidden size")
    return g.Transpose(g.Reshape(rows, shape=[0, 0, heads, fixed([width])[0] // heads]), perm=_SWAP)


def as_rows(x: Value, g: Builder) -> Value:
    """To [batch, length, heads * size]."""
    return g.Reshape(g.Transpose(x, perm=_SWAP), shape=[0, 0, math.prod(fixed(shape(x)[1::2]))])


def scores_of(query: Value, key: Value, scale: float, softcap: float, g: Builder) -> Value:
    """A scale of 0 is the usual one. It comes before the product, which then cannot overflow float16 without need."""
    scale = scale or float(1 / np.sqrt(np.float32(fixed(shape(query)[3:])[0])))
    if dtype(query) == DataType.DOUBLE:  # The standard multiplies each factor by a float32 root of it.
        require(scale > 0, "its scale has no root")
        scale = float(np.sqrt(np.float32(scale))) ** 2
    keys = g.Transpose(_repeated(key, query, g), perm=[0, 1, 3, 2])
    scores = g.MatMul(g.Mul(query, g.constant(scale, query)), keys)
    if not softcap:
        return scores
    return g.Mul(g.Tanh(g.Div(scores, g.constant(softcap, scores))), g.constant(softcap, scores))


def mixed(scores: Value, value: Value, g: Builder) -> Value:
    return g.MatMul(g.Softmax(scores, axis=3), _repeated(value, scores, g))


def hidden_unless(visible: Value, bias: Value | None, like: Value, g: Builder) -> Value:
    """The bias, with the lowest number of its type where a key is not visible."""
    return g.Where(visible, g.constant(0, like) if bias is None else bias, g.constant(float(dtype(like).min), like))


def positions(x: Value, axis: int, g: Builder) -> Value:
    """0, 1, 2 and so on, as many as the axis is long."""
    return counted(g.Squeeze(length_of(x, axis, g), axes=[0]), g)


def counted(count: Value, g: Builder) -> Value:
    return g.Range(g.constant(0, DataType.INT64), count, g.constant(1, DataType.INT64))


def length_of(x: Value, axis: int, g: Builder) -> Value:
    """As a list of one."""
    return size_list(g, shape(x)[axis : axis + 1], [x])


def not_later(query: Value, key: Value, past: Value | None, g: Builder) -> Value:
    """[queries, keys]: whether the key is no later than the query, whose positions follow those of the past."""
    rows = positions(query, 2, g)
    if past is not None:
        rows = g.Add(rows, length_of(past, 2, g))
    return g.Not(g.Greater(positions(key, 2, g), g.Unsqueeze(rows, axes=[1])))


def rotated(x: Value, cos: Value, sin: Value, is_interleaved: bool, g: Builder) -> Value:
    """The angles are [batch or 1, length, pairs]. What lies beyond twice as many elements of a head is not turned."""
    size, pairs = fixed([shape(x)[3], shape(cos)[2]])
    require(0 < 2 * pairs <= size, "it has more angles than a head has pairs")
    head = x if 2 * pairs == size else g.Slice(x, starts=[0], ends=[2 * pairs], axes=[3])
    cos, sin = g.Unsqueeze(cos, axes=[1]), g.Unsqueeze(sin, axes=[1])
    if is_interleaved:
        twice = [index // 2 for index in range(2 * pairs)]
        cos, sin = g.Gather(cos, indices=twice, axis=3), g.Gather(sin, indices=twice, axis=3)
        partners = g.Gather(head, indices=[index ^ 1 for index in range(2 * pairs)], axis=3)
        sin = g.Mul(sin, g.constant([-1, 1] * pairs, sin))
    else:
        cos, sin = g.Concat(cos, cos, axis=3), g.Concat(sin, sin, axis=3)
        first, second = g.ops("Split", head, count=2, split=[pairs, pairs], axis=3)
        partners = g.Concat(g.Neg(second), first, axis=3)
    turned = g.Add(g.Mul(head, cos), g.Mul(partners, sin))
    return turned if head is x else g.Concat(turned, g.Slice(x, starts=[2 * pairs], ends=[size], axes=[3]), axis=3)


def _repeated(x: Value, like: Value, g: Builder) -> Value:
    """Grouped keys or values, with a head for each of the queries'."""
    groups, size, heads = fixed([*shape(x)[1::2], shape(like)[1]])
    require(groups and not heads % groups, "its heads are no multiple of those of its keys")
    if groups == heads:
        return x
    copies = g.Expand(g.Unsqueeze(x, axes=[2]), shape=[1, 1, heads // groups, 1, 1])
    # The length is copied from the axis where it lies, since a 0 in its place would copy another size.
    merged = g.Reshape(g.Transpose(copies, perm=[0, 3, 1, 2, 4]), shape=[0, 0, heads, size])
    return g.Transpose(merged, perm=_SWAP)
