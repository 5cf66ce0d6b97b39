"""What a comparison of two models comes to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from onnx_hone.rewrite.rule import LOSSY
from onnx_hone.running.compare import Difference
from onnx_hone.verification.comparison import Comparison, Outcome
from onnx_hone.verification.tolerance import Tolerance

PASSED, FAILED, NOT_VERIFIED = "passed", "failed", "not verified"


class Titles(NamedTuple):
    """What messages call the two models."""

    first: str = "the input model"
    second: str = "the result"


@dataclass
class Verdict:
    status: str
    reason: str | None = None
    tolerance: Tolerance | None = None
    outcome: Outcome = field(default_factory=Outcome)
    comparison: Comparison | None = None  # Which gave that outcome.
    steps: int | None = None  # How many tensors also agree step by step.

    @property
    def loss(self) -> float | None:
        """The distance of a result that passes without being equal."""
        tolerance, outputs = self.tolerance, self.outcome.outputs
        if self.status != PASSED or tolerance is None or not tolerance.is_in_decibels:
            return None
        if tolerance.exactness != LOSSY and all(map(replace(tolerance, min_db=None).accepts, outputs)):
            return None
        return self.distance

    @property
    def distance(self) -> float:
        """In dB: of the amounts if any of them moved, else of the indices."""
        assert self.tolerance is not None
        moved = [output for output in self.outcome.outputs if not output.is_identical]
        amounts = [output for output in moved if not self.tolerance.is_discrete(output)]
        return min(map(self.tolerance.agreement, amounts or moved), default=math.inf)


def complaint(noun: str, difference: Difference) -> str:
    cause = difference.mismatch or f"it is off by up to {difference.largest_error:.3g} ({difference.decibels:.1f} dB)"
    return f"{noun} '{difference.name}' differs: {cause}"
