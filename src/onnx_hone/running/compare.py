"""Measure how far two results are apart."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType

from onnx_hone.graph.facts import Array
from onnx_hone.running.runner import Tensors

_MASK_MAGNITUDE = 1e9  # Such values stand for infinity, and would hide every error among the others.
_WIDEST_SPREAD = 100  # A typical element counts as at most this many times the 5th percentile.
FAINT = 1e-3  # Of a typical element.
_WILD_MAGNITUDE = 1e5
_CHUNK = 1 << 15  # Its doubles stay in the cache.
_RUNS_FOR_TYPICAL_SIZE = 8
_ELEMENTS_FOR_TYPICAL_SIZE = 1 << 16
_SUMS = ("signal", "noise", "elements", "not_numbers", "compared", "unequal", "misplaced", "resized", "unmatched")


@dataclass
class Difference:
    """Of one output, over some runs."""

    name: str
    mismatch: str | None = None  # Of type, shape, strings, or the places of NaN and infinity.
    is_malformed: bool = False  # It is missing, or of another type or rank, which no rounding explains.
    largest_error: float = 0.0
    relative_error: float = 0.0  # The largest, each against its element's size plus that of a typical one.
    signal: float = 0.0
    noise: float = 0.0
    elements: int = 0
    not_numbers: int = 0
    compared: int = 0  # The finite ones.
    unequal: int = 0
    misplaced: int = 0  # NaN or infinite on one side.
    resized: int = 0  # How many elements more or fewer it has.
    unmatched: int = 0  # Integers that differ in any order.
    # For each n, how many relative errors lie between 2**(n - 1) and 2**n.
    error_counts: Counter[int] = field(default_factory=Counter)
    kind: DataType = DataType.FLOAT

    @property
    def decibels(self) -> float:
        return -math.inf if self.mismatch else self.comparable_decibels

    @property
    def comparable_decibels(self) -> float:
        """Over the numbers that could be compared."""
        if self.noise and not self.signal:
            return -math.inf
        return 10 * (math.log10(self.signal) - math.log10(self.noise)) if self.noise else math.inf

    @property
    def is_identical(self) -> bool:
        return not self.mismatch and not self.unequal

    @property
    def is_all_nan(self) -> bool:
        return 0 < self.elements == self.not_numbers

    def absorb(self, other: Difference) -> None:
        """Add the same output's difference over other runs."""
        for name in _SUMS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.mismatch = self.mismatch if self.is_malformed else other.mismatch or self.mismatch
        self.is_malformed |= other.is_malformed
        self.largest_error = max(self.largest_error, other.largest_error)
        self.relative_error = max(self.relative_error, other.relative_error)
        self.error_counts += other.error_counts
        self.kind = other.kind if other.elements else self.kind

    def add(self, expected: Any, actual: Any, typical: float) -> None:
        wanted, got = list(arrays_in(expected)), list(arrays_in(actual))
        if type(expected) is not type(actual):
            self.mismatch, self.is_malformed = "it is missing" if actual is None else "it is of another kind", True
            return
        if len(wanted) != len(got):
            self.mismatch = f"it has {len(got)} tensors instead of {len(wanted)}"
            self.resized += abs(len(wanted) - len(got))
        for want, have in zip(wanted, got, strict=False):
            if want.dtype != have.dtype:
                self.mismatch, self.is_malformed = f"its type is {have.dtype} instead of {want.dtype}", True
            elif want.shape != have.shape:
                self._add_resized(want, have, typical)
                self.mismatch = f"its shape is {list(have.shape)} instead of {list(want.shape)}"
            elif want.dtype.kind in "OUS":
                self._add_strings(want, have)
            else:
                self._add_numbers(want.ravel(), have.ravel(), typical)

    def _add_resized(self, want: Array, have: Array, typical: float) -> None:
        """Places mean nothing now, so each element of the shorter is compared with its nearest in the longer."""
        self.is_malformed |= want.ndim != have.ndim or want.size == have.size
        self.resized += abs(want.size - have.size)
        if want.size and have.size and want.dtype.kind in "iuf":
            shorter, longer = sorted((want.ravel(), have.ravel()), key=len)
            longer = np.sort(longer)
            with np.errstate(all="ignore"):
                nearest = longer[np.searchsorted(longer[:-1] / 2 + longer[1:] / 2, shorter)]
            self._add_numbers(nearest, shorter, typical)

    def _add_strings(self, want: Array, have: Array) -> None:
        self.kind, count = DataType.STRING, int(np.count_nonzero(want != have))
        self.elements, self.compared = self.elements + want.size, self.compared + want.size
        self.unequal, self.unmatched = self.unequal + count, self.unmatched + count
        self.mismatch = self.mismatch or ("its strings differ" if count else None)

    def _add_numbers(self, expected: Array, actual: Array, typical: float) -> None:
        self.kind, before = DataType.from_numpy(expected.dtype), self.unequal
        self.elements += expected.size
        with np.errstate(all="ignore"):
            for start in range(0, expected.size, _CHUNK):
                self._add_chunk(expected[start : start + _CHUNK], actual[start : start + _CHUNK], typical)
        if (unequal := self.unequal - before) and not self.kind.is_floating_point():
            self.unmatched += unequal if self.kind == DataType.BOOL else _unmatched(expected, actual)

    def _add_chunk(self, expected: Array, actual: Array, typical: float) -> None:
        want, have, differs = expected.astype(np.float64), actual.astype(np.float64), expected != actual
        finite = np.isfinite(want) & np.isfinite(have)
        if not finite.all():
            self.not_numbers += int(np.count_nonzero(np.isnan(want)))
            if misplaced := int(np.count_nonzero(differs & ~finite & ~(np.isnan(want) & np.isnan(have)))):
                self.mismatch, self.misplaced = "it has NaN or infinity in other places", self.misplaced + misplaced
            want, have, differs = want[finite], have[finite], differs[finite]
        unequal = int(np.count_nonzero(differs))
        self.compared, self.unequal = self.compared + want.size, self.unequal + unequal
        unit = typical or 1  # Squares of doubles could overflow.
        magnitude = np.abs(want)
        counts = magnitude < (_MASK_MAGNITUDE if typical < _MASK_MAGNITUDE else np.inf)
        if unequal:
            error = np.abs(want - have)
            counts |= error > magnitude * 1e-3
            self.noise += float(np.sum((error / unit) ** 2, where=counts))
            self.largest_error = max(self.largest_error, float(error.max()))
            self._count(error[differs] / unit / (magnitude[differs] / unit + typical / unit))
        self.signal += float(np.sum((want / unit) ** 2, where=counts))

    def _count(self, relative_errors: Array) -> None:
        errors = np.minimum(relative_errors[relative_errors > 0], 1e300)
        if errors.size:
            self.relative_error = max(self.relative_error, float(errors.max()))
            exponents = np.frexp(errors)[1]
            least = int(exponents.min())
            self.error_counts += Counter(dict(enumerate(np.bincount(exponents - least).tolist(), least)))


def _unmatched(expected: Array, actual: Array) -> int:
    kinds, places = np.unique(np.concatenate([expected, actual]), return_inverse=True)
    wanted, got = (np.bincount(half, minlength=kinds.size) for half in np.split(places, 2))
    return int(np.abs(wanted - got).sum()) // 2


def _is_ordinary(magnitudes: Array) -> Array:
    """Which elements are no mask. If all are that large, none is."""
    found = magnitudes < _MASK_MAGNITUDE
    return found if magnitudes[found].any() else np.ones_like(found)


def typical_sizes(runs: Iterable[Tensors]) -> dict[str, float]:
    """For each output, its root mean square, unless that owes its size to a few large elements, as those of a mask."""
    first = list(itertools.islice(runs, _RUNS_FOR_TYPICAL_SIZE))
    return {name: _typical_size(run[name] for run in first) for name in (first[0] if first else ())}


def _typical_size(results: Iterable[Any]) -> float:
    numbers = [array.ravel() for result in results for array in arrays_in(result) if array.dtype.kind not in "OUS"]
    sizes = np.concatenate([np.zeros(0), *map(_some_of, numbers)], dtype=float, casting="unsafe")
    sizes = np.abs(sizes[np.isfinite(sizes)])
    sizes = sizes[_is_ordinary(sizes)]
    if not sizes.any():
        return 0.0
    mean_square = np.mean((sizes / sizes.max()) ** 2)
    positive = sizes[sizes > 0]
    small = float(np.partition(positive, positive.size // 20)[positive.size // 20])
    return min(float(sizes.max()) * math.sqrt(mean_square), max(_WIDEST_SPREAD * small, 1))


def is_mostly_faint(array: Array) -> bool:
    """Whether most elements are so far below a typical one that no error in them would count."""
    some = np.abs(_some_of(array.ravel()))
    return bool(np.count_nonzero((some > 0) & (some < FAINT * _typical_size([some]))) > some.size / 2)


def _some_of(array: Array) -> Array:
    if array.size <= _ELEMENTS_FOR_TYPICAL_SIZE:
        return array
    some: Array = array[np.random.default_rng(0).integers(array.size, size=_ELEMENTS_FOR_TYPICAL_SIZE)]
    return some if some.any() else array


def arrays_in(result: Any) -> Iterator[Array]:
    """The tensors in an output, which may be a sequence, a map or an empty optional."""
    if isinstance(result, list):
        for item in result:
            yield from arrays_in(item)
    elif isinstance(result, dict):
        yield np.array(list(map(str, result)), object)
        yield np.array(list(result.values()), np.float32)
    elif result is not None:
        yield np.asarray(result)


def has_blown_up(outputs: Tensors, limit: float = _WILD_MAGNITUDE) -> bool:
    floats = (array for result in outputs.values() for array in arrays_in(result) if array.dtype.kind == "f")
    return not all((np.abs(array) < np.float32(limit)).all() for array in floats)


def differences_in_run(expected: Tensors, actual: Tensors, typical: dict[str, float]) -> list[Difference]:
    found = [Difference(name) for name in typical]
    for difference in found:
        difference.add(expected[difference.name], actual.get(difference.name), typical[difference.name])
    return found


def pooled(runs: Iterable[Sequence[Difference]]) -> list[Difference]:
    """Each output's difference over all these runs."""
    found: dict[str, Difference] = {}
    for difference in itertools.chain.from_iterable(runs):
        found.setdefault(difference.name, Difference(difference.name)).absorb(difference)
    return list(found.values())


def differences(expected_runs: Sequence[Tensors], actual_runs: Iterable[Tensors]) -> list[Difference]:
    """One for each expected output."""
    typical = typical_sizes(expected_runs)
    return pooled(differences_in_run(*pair, typical) for pair in zip(expected_runs, actual_runs, strict=True))


def least_decibels(expected_runs: Sequence[Tensors], actual_runs: Iterable[Tensors]) -> float:
    return min((difference.decibels for difference in differences(expected_runs, actual_runs)), default=math.inf)
