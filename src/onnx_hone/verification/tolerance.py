"""When a difference counts as equal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Exactness
from onnx_hone.running.compare import Difference

# How far an element may be off, relative to its own size plus that of a typical one, for each width of float.
_RELATIVE_ERROR = {EXACT: {2: 5e-3, 4: 1e-5, 8: 1e-12}, ROUNDING: {2: 2e-2, 4: 2e-4, 8: 1e-9}}
# What one element of float16 may be off by is too much for all of them.
_MEAN_ERROR = 2.5e-3
POOR_DB = 20.0
MEANINGLESS_DB = 10.0
# What "about as far" means: twice the root mean square error, and three times as many errors of each size.
_NOISE_MARGIN = 4
_COUNT_MARGIN = 3
_SIZE_MARGIN_BITS = 2


@dataclass(frozen=True)
class Tolerance:
    exactness: Exactness
    quantized: bool = False  # The model rounds inner values to codes.
    # In bytes, for each output. A float32 one is no more precise than the float16 that it came from.
    output_floats: Mapping[str, int] = field(default_factory=dict)
    min_db: float | None = None
    only_reports: bool = False  # Whether a lossy result may be any distance away.
    free_lengths: frozenset[str] = frozenset()  # The outputs whose length depends on the data.

    @property
    def is_in_decibels(self) -> bool:
        """If not, it is for each element, and grows where the model amplifies rounding."""
        return self.exactness == LOSSY or self.min_db is not None

    @property
    def narrowest_float(self) -> int:
        return min(self.output_floats.values(), default=8)

    def float_behind(self, name: str) -> int:
        """An inner tensor counts as no more precise than any output."""
        return self.output_floats.get(name) or self.narrowest_float

    def accepts(self, difference: Difference) -> bool:
        if difference.is_identical:
            return True
        if self.min_db is not None:
            return min(difference.decibels, self.agreement(difference)) >= self.min_db
        if self.exactness == LOSSY:
            return self._accepts_loss(difference)
        if not difference.kind.is_floating_point() or difference.mismatch:
            return False
        is_near = difference.noise <= 2 * _MEAN_ERROR**2 * (difference.signal + difference.compared)
        return is_near and difference.relative_error <= self._limit(difference)

    def _accepts_loss(self, difference: Difference) -> bool:
        if difference.is_malformed or difference.misplaced:
            return False
        if difference.resized:
            return difference.name in self.free_lengths
        return self.only_reports or not difference.kind.is_floating_point() or difference.decibels >= POOR_DB

    def explains(self, found: Difference, disturbed: Sequence[Difference], slack: float = 1) -> bool:
        """Whether an output is about as far off as the original's own is in these disturbed runs."""

        def is_about(count: int, counts: list[int]) -> bool:
            return count <= _COUNT_MARGIN * slack * (max(counts) + 1) if any(counts) else not count

        def are_about(*names: str) -> bool:
            return all(is_about(getattr(found, name), [getattr(own, name) for own in disturbed]) for name in names)

        if found.is_malformed or not disturbed or not are_about("misplaced"):
            return False
        # Where rounding changes the contents beyond recognition, a few draws need not have changed the length too.
        is_chaotic = found.name in self.free_lengths and min(map(self.agreement, disturbed)) < MEANINGLESS_DB
        if not is_chaotic and not are_about("resized"):
            return False
        if self.is_discrete(found):
            largest = max(own.largest_error for own in disturbed)
            return are_about("unequal", "unmatched") and found.largest_error <= largest * 2**_SIZE_MARGIN_BITS * slack
        limit = self._limit(found)
        allowed = min(limit, _MEAN_ERROR) ** 2 * found.signal
        if found.noise > _NOISE_MARGIN * (slack**2 * max(own.noise for own in disturbed) + allowed):
            return False
        # By size too, so that the large errors of a few near ties excuse no small ones everywhere else.
        margin = _SIZE_MARGIN_BITS + math.log2(slack)
        return all(
            is_about(_errors_from(found, exponent), [_errors_from(own, exponent - margin) for own in disturbed])
            for exponent in found.error_counts
            if 2.0 ** (exponent - 1) > limit
        )

    def is_discrete(self, difference: Difference) -> bool:
        """Whether it holds indices, flags or strings, rather than amounts."""
        kind, may_hold_codes = difference.kind, self.quantized or self.min_db is not None
        return not kind.is_floating_point() and not (may_hold_codes and kind.is_integer() and kind.bitwidth <= 16)

    def agreement(self, difference: Difference) -> float:
        """In dB. Of discrete values, the noise is the share that differs in any order."""
        if not self.is_discrete(difference):
            return difference.comparable_decibels
        return (
            -10 * math.log10(difference.unmatched / max(difference.compared, 1)) if difference.unmatched else math.inf
        )

    def _limit(self, difference: Difference) -> float:
        if not difference.kind.is_floating_point():
            return 0
        width = min(int(difference.kind.itemsize), self.float_behind(difference.name))
        return _RELATIVE_ERROR[self.exactness][max(width, 2)]

    def __str__(self) -> str:
        return str(self.exactness) if self.min_db is None else f"at least {self.min_db:g} dB"


def _errors_from(difference: Difference, least_exponent: float) -> int:
    return sum(count for exponent, count in difference.error_counts.items() if exponent >= least_exponent)
