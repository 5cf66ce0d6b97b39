"""Measure how far two results are apart, and say when that counts as equal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnx_hone.graph.facts import Array
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Exactness
from onnx_hone.running.runner import Tensors

# How far an element may be off, relative to its own size plus that of a typical one, for each width of float.
_RELATIVE_ERROR = {EXACT: {2: 5e-3, 4: 1e-5, 8: 1e-12}, ROUNDING: {2: 2e-2, 4: 2e-4, 8: 1e-9}}
_MASK_MAGNITUDE = 1e9  # Such values stand for infinity, and would hide every error among the others.
_WIDEST_SPREAD = 100  # Between the twentieth part of the elements that is smallest, and a typical one.
_WILD_MAGNITUDE = 1e5
_QUANTIZED_DB = 35.0
_LOSSY_FLOAT_DB = 20.0
_STRAY_SHARE = 1e-3  # Of indices and flags, which flip when two floats are a rounding apart.


@dataclass
class Difference:
    """Of one output, over all runs."""

    name: str
    mismatch: str | None = None  # Of shape, type or the places of NaN and infinity. No tolerance forgives it.
    largest_error: float = 0.0
    relative_error: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    elements: int = 0
    not_numbers: int = 0
    compared: int = 0  # The finite ones.
    unequal: int = 0
    kind: DataType = DataType.FLOAT

    @property
    def decibels(self) -> float:
        if self.mismatch or (self.noise and not self.signal):
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise)) if self.noise else math.inf

    @property
    def is_identical(self) -> bool:
        return not self.mismatch and not self.unequal

    @property
    def is_all_nan(self) -> bool:
        return 0 < self.elements == self.not_numbers

    def add(self, expected: Any, actual: Any, typical: float) -> None:
        wanted, got = list(_arrays(expected)), list(_arrays(actual))
        if type(expected) is not type(actual) or len(wanted) != len(got):
            self.mismatch = "it is missing" if actual is None else "it is of another kind or length"
        for want, have in zip(wanted, got, strict=False):
            if want.dtype != have.dtype:
                self.mismatch = f"its type is {have.dtype} instead of {want.dtype}"
            elif want.shape != have.shape:
                self.mismatch = f"its shape is {list(have.shape)} instead of {list(want.shape)}"
            elif want.dtype.kind in "OUS":
                self.compared += want.size
                self.mismatch = self.mismatch or (None if np.array_equal(want, have) else "its strings differ")
            else:
                self.kind = DataType.from_numpy(want.dtype)
                self._add_numbers(want.ravel(), have.ravel(), typical)

    def _add_numbers(self, expected: Array, actual: Array, typical: float) -> None:
        want, have = expected.astype(np.float64), actual.astype(np.float64)
        finite = np.isfinite(want) & np.isfinite(have)
        if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
            self.mismatch = "it has NaN or infinity in other places"
        self.unequal += int(np.count_nonzero((expected != actual) & finite))
        self.not_numbers += int(np.count_nonzero(np.isnan(want)))
        self.elements += want.size
        want, have = want[finite], have[finite]
        self.compared += want.size
        with np.errstate(all="ignore"):
            error, magnitude = np.abs(want - have), np.abs(want)
            counts = _is_ordinary(magnitude) | (error > magnitude * 1e-3)
            unit = typical or 1  # Squares of doubles could overflow.
            self.signal += float(np.sum((want[counts] / unit) ** 2))
            self.noise += float(np.sum((error[counts] / unit) ** 2))
            if error.any():
                self.largest_error = max(self.largest_error, float(error.max()))
                shares = error / unit / (magnitude / unit + typical / unit)
                self.relative_error = max(self.relative_error, float(np.nanmax(shares, initial=0)))


def _is_ordinary(magnitudes: Array) -> Array:
    """Which elements are no mask. If all are that large, none is."""
    found = magnitudes < _MASK_MAGNITUDE
    return found if magnitudes[found].any() else np.ones_like(found)


def _typical_size(results: Iterable[Any]) -> float:
    """The root mean square over all runs, unless that owes its size to a few large elements, as those of a mask."""
    numbers = [array.ravel() for result in results for array in _arrays(result) if array.dtype.kind not in "OUS"]
    sizes = np.abs(np.concatenate([np.zeros(0), *numbers], dtype=float, casting="unsafe"))
    sizes = sizes[np.isfinite(sizes)]
    sizes = sizes[_is_ordinary(sizes)]
    if not sizes.any():
        return 0.0
    mean_square = np.mean((sizes / sizes.max()) ** 2)
    small = float(np.quantile(sizes[sizes > 0], 0.05))
    return min(float(sizes.max()) * math.sqrt(mean_square), max(_WIDEST_SPREAD * small, 1))


def _arrays(result: Any) -> Iterator[Array]:
    """The tensors in an output, which may be a sequence, a map or an empty optional."""
    if isinstance(result, list):
        for item in result:
            yield from _arrays(item)
    elif isinstance(result, dict):
        yield np.array(list(map(str, result)), object)
        yield np.array(list(result.values()), np.float32)
    elif result is not None:
        yield np.asarray(result)


def has_blown_up(outputs: Tensors) -> bool:
    floats = (array for result in outputs.values() for array in _arrays(result) if array.dtype.kind == "f")
    return not all((np.abs(array) < np.float32(_WILD_MAGNITUDE)).all() for array in floats)


def differences(expected_runs: Sequence[Tensors], actual_runs: Sequence[Tensors]) -> list[Difference]:
    """One for each expected output."""
    found = [Difference(name) for name in (expected_runs[0] if expected_runs else ())]
    for difference in found:
        typical = _typical_size(run[difference.name] for run in expected_runs)
        for expected, actual in zip(expected_runs, actual_runs, strict=True):
            difference.add(expected[difference.name], actual.get(difference.name), typical)
    return found


def least_decibels(expected_runs: Sequence[Tensors], actual_runs: Sequence[Tensors]) -> float:
    return min((difference.decibels for difference in differences(expected_runs, actual_runs)), default=math.inf)


@dataclass(frozen=True)
class Tolerance:
    exactness: Exactness
    quantized: bool = False  # The model rounds inner values to codes.
    narrowest_float: int = 8  # In bytes. A float32 output is no more precise than the float16 that it came from.
    min_db: float | None = None

    def accepts(self, difference: Difference) -> bool:
        if difference.mismatch or difference.is_identical:
            return not difference.mismatch
        if self.min_db is not None:
            return difference.decibels >= self.min_db
        kind = difference.kind
        is_code = self.quantized and kind.is_integer() and kind.bitwidth <= 16
        if not kind.is_floating_point() and not is_code:
            share = {EXACT: 0, ROUNDING: _STRAY_SHARE, LOSSY: 1}[self.exactness]
            return difference.unequal <= difference.compared * share
        if self.exactness == LOSSY:
            return self.quantized or difference.decibels >= _LOSSY_FLOAT_DB
        if self.exactness == ROUNDING and self.quantized and difference.decibels >= _QUANTIZED_DB:
            return True
        return not is_code and difference.relative_error <= self._limit(self.exactness, kind)

    def accepts_step(self, difference: Difference) -> bool:
        """One step from equal values gathers no errors, so on average it must meet the standard of an exact rule."""
        if self.quantized or difference.is_identical:
            return self.accepts(difference)
        is_close = difference.decibels >= -20 * math.log10(self._limit(EXACT, difference.kind))
        return difference.kind.is_floating_point() and is_close and self.accepts(difference)

    def _limit(self, exactness: Exactness, kind: DataType) -> float:
        return _RELATIVE_ERROR[exactness][max(min(int(kind.itemsize), self.narrowest_float), 2)]

    def __str__(self) -> str:
        return str(self.exactness) if self.min_db is None else f"at least {self.min_db:g} dB"
