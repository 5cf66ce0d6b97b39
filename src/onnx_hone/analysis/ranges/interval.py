"""An interval, and its arithmetic. Bounds of integers stay Python integers, so they are exact at any size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import DataType

from onnx_hone.graph.facts import FLOAT_TYPES, Array


@dataclass(frozen=True, slots=True)
class Range:
    """Every element lies between `low` and `high`, and may equal them even if they are infinite.

    Runtimes disagree on what a Max or a Relu makes of a NaN. So where `may_be_nan` is set, the bounds hold for the
    runs in which no earlier value had one.
    """

    low: float = -math.inf
    high: float = math.inf
    may_be_nan: bool = False
    is_observed: bool = False  # It rests on samples, so other inputs may exceed it.

    @staticmethod
    def of_array(array: Array) -> Range:
        if not array.size:
            return Range(0, 0)
        if array.dtype.kind in "biu":
            return Range(int(array.min()), int(array.max()))
        numbers = array if array.dtype.kind == "f" else array.astype(np.float32)
        return hull([float(numbers.min()), float(numbers.max())])

    @staticmethod
    def of_type(kind: DataType | None) -> Range:
        """All that a tensor of this type can hold."""
        if kind == DataType.BOOL:
            return Range(0, 1)
        return Range(int(kind.min), int(kind.max)) if kind is not None and kind.is_integer() else ANYTHING

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_bounded(self) -> bool:
        return self.magnitude < math.inf

    def is_within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high

    def fits(self, kind: DataType) -> bool:
        """Whether no element overflows this type."""
        return self.is_within(int(kind.min), int(kind.max))

    def clamped(self, low: float, high: float) -> Range:
        return replace(self, low=min(max(self.low, low), high), high=min(max(self.high, low), high))

    def or_nan(self, condition: bool = True) -> Range:
        return replace(self, may_be_nan=True) if condition and not self.may_be_nan else self

    def widened(self, error: float) -> Range:
        """With room for an error that changes no sign, as that of rounding a sum."""
        if not math.isfinite(error):
            return replace(self, low=0 if self.low >= 0 else -math.inf, high=0 if self.high <= 0 else math.inf)
        wide = replace(self, low=self.low - error, high=self.high + error)
        return wide.clamped(0 if self.low >= 0 else -math.inf, 0 if self.high <= 0 else math.inf)

    def stored_as(self, kind: DataType | None) -> Range:
        """The range after real results are put into this type. Floats round and overflow, and integers wrap."""
        if kind in FLOAT_TYPES:
            return replace(self, low=_rounded_down(self.low, kind), high=-_rounded_down(-self.high, kind))
        whole = Range.of_type(kind)
        if whole is ANYTHING or self.may_be_nan or not self.is_within(*whole):
            return whole
        return replace(self, low=math.trunc(self.low), high=math.trunc(self.high))

    def __or__(self, other: Range) -> Range:
        return self._with(other, [*self, *other])

    def __neg__(self) -> Range:
        return replace(self, low=-self.high, high=-self.low)

    def __abs__(self) -> Range:
        return replace(self, low=max(self.low, -self.high, 0), high=self.magnitude)

    def __add__(self, other: Range) -> Range:
        cancels = math.isnan(self.low + other.high) or math.isnan(self.high + other.low)
        return self._with(other, [self.low + other.low, self.high + other.high]).or_nan(cancels)

    def __sub__(self, other: Range) -> Range:
        return self + -other

    def __mul__(self, other: Range) -> Range:
        zero_times_infinity = (0 in self and not other.is_bounded) or (0 in other and not self.is_bounded)
        return self._with(other, [a * b if a and b else 0 for a in self for b in other]).or_nan(zero_times_infinity)

    def __truediv__(self, other: Range) -> Range:
        if 0 in other:  # A zero may have either sign.
            return self._with(other, Range()).or_nan(0 in self or not (self.is_bounded or other.is_bounded))
        return self._with(other, [a / b for a in self for b in other])

    def squared(self) -> Range:
        size = abs(self)
        return replace(self, low=size.low * size.low, high=size.high * size.high)

    def _with(self, other: Range, ends: Iterable[float]) -> Range:
        found = hull(ends)
        may_be_nan = found.may_be_nan or self.may_be_nan or other.may_be_nan
        return Range(found.low, found.high, may_be_nan, self.is_observed or other.is_observed)


ANYTHING = Range(may_be_nan=True)


def hull(numbers: Iterable[float]) -> Range:
    """The least range with these numbers. Nothing is known if one is NaN."""
    listed = list(numbers)
    return ANYTHING if any(map(math.isnan, listed)) else Range(min(listed), max(listed))


def _rounded_down(number: float, kind: DataType) -> float:
    """A bound that holds whether a runtime rounds to the type, keeps more digits, or flushes subnormals to 0."""
    largest, tiny = float(kind.max), float(kind.tiny)
    if abs(number) > largest:
        return largest if number > 0 else -math.inf
    if abs(number) < tiny:
        return 0.0 if number >= 0 else -tiny
    step = math.ldexp(float(kind.eps), math.frexp(number)[1] - 1)
    return math.floor(number / step) * step
