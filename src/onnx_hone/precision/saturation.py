"""Keep int8 weights from saturating on x86 processors without VNNI.

Those multiply uint8 by int8 with VPMADDUBSW, which adds each two neighbouring products in 16 bits. The sum fits for all
inputs if the positive codes of the pair add up to at most 128, and so do the negative ones. That is a bound on pairs,
and leaves steps about 3 dB finer than those of 7-bit weights.
"""

from __future__ import annotations

import numpy as np

from onnx_hone.graph.facts import Array

LARGEST_PAIR = (2**15 - 1) // 255
_ROOM = 2  # Codes that are left for rounding.


def pair_peaks(weight: Array, axis: int) -> Array:
    """For each output channel, the greatest magnitude that a pair of its numbers of one sign adds up to."""
    first, second = _pairs(_by_output(weight, axis))
    return np.maximum(np.abs(first + second), np.maximum(np.abs(first), np.abs(second))).max(1)


def least_scales(weight: Array, axis: int) -> Array:
    return pair_peaks(weight, axis) / (LARGEST_PAIR - _ROOM)


def within_bound(codes: Array, axis: int) -> Array:
    """Error feedback moves a code further than rounding does, so a few pairs must give way."""
    terms = _by_output(codes, axis)
    first, second = _pairs(terms)
    excess = first + second - (first + second).clip(-LARGEST_PAIR, LARGEST_PAIR)
    half = np.trunc(excess / 2)
    moved = np.stack([first - half, second - (excess - half)], -1).reshape(len(terms), -1)[:, : terms.shape[1]]
    channels_last = np.moveaxis(np.moveaxis(codes, axis, 0), 1, -1).shape
    return np.moveaxis(np.moveaxis(moved.reshape(channels_last), -1, 1), 0, axis).astype(codes.dtype, order="C")


def _by_output(weight: Array, axis: int) -> Array:
    """As [output, term], in the order of ONNX Runtime's kernels: a Conv's input channels vary fastest."""
    outputs_first = np.moveaxis(weight, axis, 0)
    return np.moveaxis(outputs_first, 1, -1).reshape(len(outputs_first), -1).astype(np.float32, copy=False)


def _pairs(terms: Array) -> tuple[Array, Array]:
    even = np.pad(terms, [(0, 0), (0, 1)]) if terms.shape[1] % 2 else terms
    return even[:, 0::2], even[:, 1::2]
