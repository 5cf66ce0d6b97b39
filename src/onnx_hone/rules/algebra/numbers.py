"""Combine constants without leaving the range of their type."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, byte_size, constant, dtype, static_shape
from onnx_hone.rewrite.builder import Builder

_FLOATS = (DataType.FLOAT, DataType.FLOAT16, DataType.DOUBLE)
_TINY_BYTES = 256
_CHEAP_BYTES = 64 * 1024


def finite(value: Value | None) -> Array:
    """A float constant in double precision, which may hold no infinity and no NaN."""
    require(dtype(value) in _FLOATS)
    array = constant(value).astype(np.float64)
    require(np.isfinite(array).all())
    return array


def is_moderate(factor: Array, like: Value) -> bool:
    """Whether the factor is so far from both ends of the type that it does not matter when it is applied."""
    limit, sizes = math.sqrt(dtype(like).max), np.abs(factor)
    return bool(((sizes <= limit) & ((sizes >= 1 / limit) | (sizes == 0))).all())


def rounded(array: Array, like: Value, g: Builder) -> Value:
    """A constant for a bias: nothing may overflow, and only what is negligible beside the rest may underflow."""
    peak = np.abs(array).max(initial=0)
    require(peak == 0 or float(dtype(like).tiny) <= peak <= float(dtype(like).max))
    return g.constant(array.astype(dtype(like).numpy()))


def is_own(weight: Value) -> bool:
    """Whether a changed copy of the constant adds little or nothing to the file."""
    if use_count(weight) == 1 or byte_size(weight) <= _TINY_BYTES:
        return True
    # The branches of a merged decoder share every weight, so there the copies would add up.
    return byte_size(weight) <= _CHEAP_BYTES and len({use.node.graph for use in weight.uses()} - {None}) <= 1


def scaled(weight: Value, factor: Array, g: Builder, grouped_as: tuple[int, ...] | None = None) -> Value:
    """`weight * factor`, within the range of its type. The factor broadcasts into `grouped_as`."""
    sizes = static_shape(weight)
    form = grouped_as or sizes
    require(dtype(weight) in _FLOATS and is_own(weight) and all(sizes))
    factor = factor.reshape((1,) * (len(form) - factor.ndim) + factor.shape)
    array, others = constant(weight).reshape(form), tuple(axis for axis, n in enumerate(factor.shape) if n == 1)
    peaks = np.maximum(array.max(others, keepdims=True), -array.min(others, keepdims=True)).astype(np.float64)
    with np.errstate(all="ignore"):
        _require_in_range((peaks * np.abs(factor))[(peaks != 0) & (factor != 0)], dtype(weight))
        narrow = factor.astype(array.dtype)
    factor = narrow if (narrow == factor).all() else factor  # Which gives the same products, several times faster.

    def multiply(source: Array) -> Array:
        source = source.reshape(form)
        return np.multiply(source, factor, out=np.empty_like(source), casting="same_kind")

    shared: set[Value] = g.memo("shared_weights", set)
    if use_count(weight) > 1 or weight in shared:  # Its readers may ask for equal products. Arrays are pooled.
        shared.add(weight)
        return g.constant(multiply(array).reshape(sizes))
    return g.computed(multiply, weight, dtype=dtype(weight), shape=sizes)


def _require_in_range(peaks: Array, kind: DataType) -> None:
    """No channel may overflow. Training leaves dead ones, which may underflow if they are nothing beside the rest."""
    tiny, largest = float(kind.tiny), peaks.max(initial=0)
    require(largest <= float(kind.max) and ((peaks >= tiny).all() or largest * float(kind.eps) ** 3 >= tiny))


def joined_vectors(vectors: Sequence[Value | None], lengths: Sequence[int], g: Builder) -> Value:
    """One vector of several. A number is repeated to its length. A missing vector is -0, since -0 + 0 is not -0."""
    kind = dtype(next(vector for vector in vectors if vector is not None))
    parts = [np.array(-0.0).astype(kind.numpy()) if vector is None else constant(vector) for vector in vectors]
    require(all(part.shape in ((), (1,), (length,)) for part, length in zip(parts, lengths, strict=True)))
    return g.constant(np.concatenate([np.broadcast_to(part, n) for part, n in zip(parts, lengths, strict=True)]))
