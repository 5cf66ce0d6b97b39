"""How a tensor's values are spread, how much the outputs depend on each, and so what a range would cost."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.masked import HIDDEN, unmasked

# A bin is named by the leading bits of a float32, which makes 16 to an octave, and needs no range to be known first.
_DROPPED_BITS = 19
_BINS = 1 << (32 - _DROPPED_BITS)
_CHUNK = 1 << 18
# The shares of the extremes that are tried as the ends of a range.
_SHARES = 2.0 ** (-np.arange(65) / 8)
# Clipped values all err in one direction, so their effects add up faster than those of rounding.
_CLIPPING_WEIGHT = 4.0

with np.errstate(invalid="ignore"):
    _CENTRES = ((np.arange(_BINS, dtype=np.uint32) * 2 + 1) << (_DROPPED_BITS - 1)).view(np.float32).astype(np.float64)
_CENTRES[[0, _BINS // 2]] = 0


class Histogram:
    def __init__(self) -> None:
        self.low, self.high, self.runs = math.inf, -math.inf, 0
        self.has_nan = self.has_masked = False
        self._counts, self._elements = np.zeros(_BINS), 0
        self._powers: dict[Hashable, Array] = {}  # For each reader, the sum of the squared gradients in each bin.
        self._traced: dict[Hashable, int] = {}

    @property
    def size(self) -> float:
        """The tensor's mean number of elements."""
        return self._elements / max(self.runs, 1)

    @property
    def is_idle(self) -> bool:
        """Whether it was 0 throughout, which says nothing of its range."""
        return self.low == self.high == 0

    def add_extremes(self, values: Array) -> None:
        self.runs, self._elements = self.runs + 1, self._elements + values.size
        low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        self.has_nan |= math.isnan(low)
        self.has_masked |= low < HIDDEN and not unmasked(values).all()
        self.low, self.high = min(self.low, low), max(self.high, high)

    def add_gradient(self, reader: Hashable, values: Array, gradient: Array) -> None:
        powers = self._powers.setdefault(reader, np.zeros(_BINS))
        self._traced[reader] = self._traced.get(reader, 0) + 1
        bits, gradient = np.ascontiguousarray(values, np.float32).view(np.uint32).ravel(), gradient.ravel()
        for start in range(0, bits.size, _CHUNK):
            bins = (bits[start : start + _CHUNK] >> _DROPPED_BITS).astype(np.intp)
            powers += np.bincount(bins, np.square(gradient[start : start + _CHUNK], dtype=np.float64), _BINS)
            if reader == next(iter(self._powers)):
                self._counts += np.bincount(bins, minlength=_BINS)

    def as_read_by(self, readers: Iterable[Hashable] | None = None) -> Sensitivity:
        """Without `readers`, by all."""
        known = [reader for reader in (self._powers if readers is None else readers) if reader in self._powers]
        traced = max(self._traced.values(), default=1)
        bins = np.flatnonzero((self._counts > 0) & np.isfinite(_CENTRES))
        bins = bins[np.argsort(_CENTRES[bins])]
        powers = sum((self._powers[reader][bins] for reader in known), np.zeros(len(bins)))
        return Sensitivity(_CENTRES[bins].clip(self.low, self.high), self._counts[bins] / traced, powers / traced)


@dataclass(frozen=True)
class Sensitivity:
    """For each bin that is not empty, from low to high, in one run. Noise is a share of the outputs' signal."""

    values: Array
    counts: Array
    powers: Array

    def noise(self, low: float, high: float, step: float) -> float:
        return float(
            self._rounding(step) + self._clipping(np.array([low]), -1)[0] + self._clipping(np.array([high]), 1)[0]
        )

    def best_range(self, low: float, high: float, steps: int, symmetric: bool) -> tuple[float, float]:
        """The range with the least noise, within this one, which holds 0."""
        if not self.powers.any():
            return low, high
        if symmetric:
            ends = max(high, -low) * _SHARES
            noise = self._rounding(2 * ends / steps) + self._clipping(-ends, -1) + self._clipping(ends, 1)
            return max(low, -ends[noise.argmin()]), min(high, ends[noise.argmin()])
        lows, highs = low * _SHARES, high * _SHARES
        noise = self._rounding((highs - lows[:, None]) / steps)
        noise += self._clipping(lows, -1)[:, None] + self._clipping(highs, 1)
        row, column = np.unravel_index(noise.argmin(), noise.shape)
        return lows[row], highs[column]

    def _rounding(self, step: Array | float) -> Array:
        return np.square(step) / 12 * self.powers[self.values != 0].sum()

    def _clipping(self, ends: Array, side: int) -> Array:
        """For each end, the noise of moving the values beyond it there.

        The gradient at a value does not say it all: where a Sigmoid is flat it is 0, and yet the value cannot move to
        where it is steep. So the slopes on the way count too.
        """
        if not self.values.size:
            return np.zeros(len(ends))
        slopes = np.sqrt(self.powers / self.counts)
        climbs = np.diff(self.values, prepend=self.values[0]) * np.minimum(slopes, np.roll(slopes, 1))
        heights = np.cumsum(climbs)
        moved = np.maximum(side * (self.values - ends[:, None]), 0)
        climbed = np.maximum(side * (heights - np.interp(ends, self.values, heights)[:, None]), 0)
        return _CLIPPING_WEIGHT * np.square(np.maximum(moved * slopes, climbed)) @ self.counts
