"""Choose the scale of each block for the least error, and round to the nearest code."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.blocks.weights import BLOCK

_COLUMNS = 2048  # So many blocks stay in the cache while every candidate is tried.
# Where a block's greatest magnitude may fall among the 4-bit codes, which run from -8 to 7.
_REACHES = np.linspace(6.75, 8.75, 9, dtype=np.float32)


def limits(bits: int) -> tuple[int, int]:
    return -(1 << bits - 1), (1 << bits - 1) - 1


def tiles(matrix: Array) -> Iterator[tuple[int, slice, slice, Array]]:
    """Part of one row of blocks at a time: the row's number, the terms, the outputs, and the numbers in float32."""
    for first in range(0, matrix.shape[1], _COLUMNS):
        for block, start in enumerate(range(0, len(matrix), BLOCK)):
            terms, outputs = slice(start, start + BLOCK), slice(first, first + _COLUMNS)
            yield block, terms, outputs, np.ascontiguousarray(matrix[terms, outputs], np.float32)


def choose_scales(matrix: Array, bits: int, energies: Array | None, is_signed: bool) -> Array:
    """As [block, output], in the matrix's type. `energies` says how much the error of each term counts.

    A negative scale mirrors the codes, so that the extra one below 0 always serves the side that reaches further.
    """
    scales = np.empty((-(-len(matrix) // BLOCK), matrix.shape[1]), matrix.dtype)
    for block, terms, outputs, tile in tiles(matrix):
        low, high = tile.min(0), tile.max(0)
        peak = np.maximum(high, -low)
        peak[peak < np.finfo(np.float32).tiny] = 1
        if is_signed:
            peak[high > -low] *= -1
        if bits == 4:
            scales[block, outputs] = peak * _best_steps(tile / peak, None if energies is None else energies[terms])
        else:  # With so many codes there is nothing to gain by clipping.
            scales[block, outputs] = peak / limits(bits)[1]
    scales[scales == 0] = 1
    return scales


def _best_steps(tile: Array, energies: Array | None) -> Array:
    """Each reach gives codes, and least squares the step that suits them. The tile's magnitudes are at most 1.

    The error of a large number counts for more. With equal counts the search clips those that a model needs most, and
    a language model ends up worse than with the extremes.
    """
    counts = np.abs(tile)
    if energies is not None:
        counts *= (energies / energies.max()).astype(np.float32)[:, None]
    counted, codes = counts * tile, np.empty_like(tile)
    best_gain, best = np.zeros(tile.shape[1], np.float32), np.full(tile.shape[1], 1 / 8, np.float32)
    for reach in _REACHES:
        np.rint(np.multiply(tile, reach, out=codes), out=codes).clip(*limits(4), out=codes)
        along = np.einsum("to,to->o", codes, counted)
        step = along / np.maximum(np.einsum("to,to->o", np.square(codes, out=codes), counts), 1e-30)
        np.copyto(best, step, where=along * step > best_gain)
        np.maximum(best_gain, along * step, out=best_gain)
    return best


def nearest_codes(matrix: Array, scales: Array, bits: int) -> Array:
    codes = np.empty(matrix.shape, np.int8)
    for block, terms, outputs, tile in tiles(matrix):
        codes[terms, outputs] = np.rint(tile / scales[block, outputs]).clip(*limits(bits))
    return codes


def squared_errors(matrix: Array, codes: Array, scales: Array, energies: Array) -> Array:
    """For each output, summed over the terms as their energies weigh them."""
    errors = np.zeros(matrix.shape[1])
    for block, terms, outputs, tile in tiles(matrix):
        error = tile - codes[terms, outputs] * scales[block, outputs].astype(np.float32)
        errors[outputs] += energies[terms] @ np.square(error, dtype=np.float64)
    return errors
