"""The one place where rules combine float constants. No element may overflow, underflow or be absorbed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.analysis.match import fill
from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, constant, dtype, is_float, static_shape
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change

# bfloat16 is left out: its 8 bits leave no room to round twice.
_FLOATS = (DataType.FLOAT, DataType.FLOAT16, DataType.DOUBLE)
_BLOCK = 1 << 16  # So many elements stay in the cache.
_OVERFLOWS = "a combined constant would overflow its type"
_UNDERFLOWS = "a combined constant would underflow its type"


def finite(value: Value | None) -> Array:
    """A float constant in double precision, which may hold no infinity and no NaN."""
    require(dtype(value) in _FLOATS, "its constants are not float16, float32 or float64")
    array = constant(value).astype(np.float64)
    require(np.isfinite(array).all(), "a constant is infinite or NaN")
    return array


def is_moderate(factor: Array, like: Value) -> bool:
    """Whether the factor is so far from both ends of the type that it does not matter when it is applied."""
    limit, sizes = math.sqrt(dtype(like).max), np.abs(factor)
    return bool(((sizes <= limit) & ((sizes >= 1 / limit) | (sizes == 0))).all())


def adds_epsilon(node: Node) -> bool:
    """Whether it adds or takes off one tiny number, or anything that may keep a Log or a Div from 0.

    That must be done last.
    """
    if op(node) not in ("Add", "Sub") or not is_float(node.outputs[0]):
        return False
    tiny = math.sqrt(dtype(node.outputs[0]).eps)
    return any(0 < abs(fill(value) or 0) < tiny for value in inputs(node)) or comes_near_a_pole(node.outputs[0])


def product(first: Array, second: Array, like: Value, trained: bool = False) -> Array:
    """`first * second` in double precision, of which the type of `like` can hold every element.

    Training leaves dead channels, whose numbers have all but underflowed. With `trained` those may do so, if the
    live ones are larger by three times the digits of the type, for which float16 has no room.
    """
    kind = dtype(like)
    tiny, eps = float(kind.tiny), float(kind.eps)
    with np.errstate(all="ignore"):
        result = np.asarray(first * second)
    peak = np.abs(result).max(initial=0)
    require(peak <= float(kind.max), _OVERFLOWS)
    lost = _underflows(first, second, kind)
    if trained and peak * eps**3 >= tiny:
        lost = lost & ~_is_dead(first, second, kind)
    require(not lost.any(), _UNDERFLOWS)
    return result


def quotient(first: Array, second: Array, like: Value) -> Array:
    """`first / second`, likewise."""
    require((np.abs(second) >= np.finfo(np.float64).tiny).all(), "it divides by 0, or nearly")
    product(first, 1 / second, like)
    return np.asarray(first / second)


def total(first: Array, second: Array, like: Value, trained: bool = False) -> Array:
    """`first + second` in double precision, for `(x + first) + second`. Neither may be absorbed.

    In (1 - p) + 1e-9 the last term is all that is left when p is 1. So each element of `second` keeps half the digits
    of its type, and the largest two thirds. Of a `trained` vector some element is always small, so there 4 bits will
    do, as they do for `first`. A bias in front of a BatchNormalization learns nothing, and may go.
    """
    kind, sizes = dtype(like), np.abs(second)
    eps = float(kind.eps)
    with np.errstate(all="ignore"):
        result = np.asarray(first + second)
        require((np.abs(result) <= float(kind.max)).all(), _OVERFLOWS)
        kept = result.astype(kind.numpy())
        lost = np.maximum(np.abs((kept - first) - second), np.abs((kept - second) - first))
    allowed = np.minimum(sizes * (1 / 16 if trained else math.sqrt(eps)), sizes.max(initial=0) * eps ** (2 / 3))
    is_kept = (lost <= allowed) & (trained | (first == 0) | (lost <= np.abs(first) / 16)) | (sizes == 0)
    if trained and np.abs(result).max(initial=0) * eps**3 >= float(kind.tiny):
        is_kept |= _is_dead(second, second, kind)
    require(is_kept.all(), "a small addend, such as an epsilon, would be lost in the sum of the constants")
    return result


def stored(array: Array, like: Value, g: Builder) -> Value:
    """The constant for what `product`, `quotient` or `total` has checked."""
    return g.constant(array.astype(dtype(like).numpy()))


def scaled(
    weight: Value, factor: Array, g: Builder, grouped_as: tuple[int, ...] | None = None, trained: bool = False
) -> Value:
    """The `product` of a weight, computed when it is written. The factor broadcasts into `grouped_as`."""
    sizes = static_shape(weight)
    form = grouped_as or sizes
    require(dtype(weight) in _FLOATS and all(sizes), "the weight is empty, or not float16, float32 or float64")
    require(is_cheap_to_change(weight), "other nodes read the weight too, so it would be copied")
    factor = factor.reshape((1,) * (len(form) - factor.ndim) + factor.shape)
    array = constant(weight).reshape(form)
    _require_in_range(array, factor, dtype(weight), trained)
    with np.errstate(all="ignore"):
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


def joined_vectors(vectors: Sequence[Value | None], lengths: Sequence[int], g: Builder) -> Value:
    """One vector of several. A number is repeated to its length. A missing vector is -0, since -0 + 0 is not -0."""
    kind = dtype(next(vector for vector in vectors if vector is not None))
    parts = [np.array(-0.0).astype(kind.numpy()) if vector is None else constant(vector) for vector in vectors]
    require(
        all(part.shape in ((), (1,), (length,)) for part, length in zip(parts, lengths, strict=True)),
        "a constant is neither a number nor a vector of its part's length",
    )
    return g.constant(np.concatenate([np.broadcast_to(part, n) for part, n in zip(parts, lengths, strict=True)]))


def _underflows(first: Array, second: Array, kind: DataType) -> Array:
    """Where a product falls among the subnormal numbers, and loses digits there."""
    with np.errstate(all="ignore"):
        exact = np.asarray(first * second)
        is_rough = exact.astype(kind.numpy()) != exact
    if kind == DataType.DOUBLE:  # There `exact` has underflowed itself.
        is_rough = (first != 0) & (second != 0) & (np.abs(first) != 1) & (np.abs(second) != 1)
    return np.asarray(is_rough & (np.abs(exact) < float(kind.tiny)))


def _is_dead(first: Array, second: Array, kind: DataType) -> Array:
    return np.asarray(np.minimum(np.abs(first), np.abs(second)) < float(kind.tiny) / float(kind.eps))


def _require_in_range(weight: Array, factor: Array, kind: DataType, trained: bool) -> None:
    """The conditions of `product`, block by block. For most weights the extremes settle them."""
    tiny, largest = float(kind.tiny), float(kind.max)
    (least, most), (least_factor, most_factor) = _extremes(weight), _extremes(factor)
    if least * least_factor >= tiny and most * most_factor <= largest:
        return
    peak, has_dead = 0.0, False
    for weights, factors in np.nditer(
        [weight, factor], ["buffered", "external_loop"], op_dtypes=[np.float64] * 2, buffersize=_BLOCK
    ):
        with np.errstate(all="ignore"):
            block_peak = float(np.abs(weights * factors).max())
        require(block_peak <= largest, _OVERFLOWS)
        lost = _underflows(weights, factors, kind)
        require(_is_dead(weights[lost], factors[lost], kind).all(), _UNDERFLOWS)
        peak, has_dead = max(peak, block_peak), has_dead or bool(lost.any())
    require(not has_dead or (trained and peak * float(kind.eps) ** 3 >= tiny), _UNDERFLOWS)


def _extremes(array: Array) -> tuple[float, float]:
    """The least magnitude other than 0, and the greatest. Magnitudes are ordered as their bits are."""
    bits = array.ravel("K").view(f"u{array.itemsize}")
    least, most = np.iinfo(bits.dtype).max - 1, 0
    for start in range(0, bits.size, _BLOCK):
        unsigned = bits[start : start + _BLOCK] << 1
        most = max(most, int(unsigned.max()))
        unsigned -= 1  # A 0 wraps round to the top.
        least = min(least, int(unsigned.min()))
    ends = np.array([(least + 1) >> 1 if most else 0, most >> 1], bits.dtype).view(array.dtype)
    return float(ends[0]), float(ends[1])
