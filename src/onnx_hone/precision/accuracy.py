"""How near one part of the results is to the float model's, summed a sample at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.masked import unmasked
from onnx_hone.precision.outputs import Part

_LARGEST_MARGIN_DB = 1.5


def decibels(signal: float, noise: float) -> float:
    if not noise:
        return math.inf
    return 10 * math.log10(signal / noise) if signal and noise < math.inf else -math.inf


@dataclass
class Accuracy:
    part: Part
    is_float: bool = True
    _signals: list[float] = field(default_factory=list)
    _noises: list[float] = field(default_factory=list)
    _dot: float = 0
    _energy: float = 0
    _choices: int = 0
    _agreeing: int = 0

    def add(self, expected: Array, actual: Array | None) -> None:
        self.is_float = expected.dtype.kind == "f"
        if actual is None or actual.shape != expected.shape:  # As when another number of boxes passes a threshold.
            actual = np.zeros_like(expected)
        if expected.size and (self.part.is_logits or not self.is_float):
            same = expected.argmax(-1) == actual.argmax(-1) if self.is_float else expected == actual
            self._choices += same.size
            self._agreeing += int(np.count_nonzero(same))
        counts = unmasked(expected.astype(np.float64))
        want, have = expected[counts].astype(np.float64), actual[counts].astype(np.float64)
        self._signals.append(float(want @ want))
        self._noises.append(float((want - have) @ (want - have)) if np.isfinite(have).all() else math.inf)
        self._dot += float(want @ np.nan_to_num(have, posinf=0, neginf=0))
        self._energy += float(np.square(have[np.isfinite(have)]).sum())

    @property
    def has_signal(self) -> bool:
        return self.is_float and any(self._signals)

    @property
    def decibels(self) -> float:
        return decibels(sum(self._signals), sum(self._noises))

    @property
    def cautious_decibels(self) -> float:
        """Less one standard error, so that a goal which they meet is likely to hold on other samples too."""
        return self.decibels - min(self.standard_error, _LARGEST_MARGIN_DB)

    @property
    def standard_error(self) -> float:
        """Of the decibels: how much they would differ on as many other samples."""
        signals, noises = np.array(self._signals), np.array(self._noises)
        if len(signals) < 2 or not math.isfinite(self.decibels):
            return 0
        return (
            10
            / math.log(10)
            * float(np.std(signals / signals.mean() - noises / noises.mean(), ddof=1))
            / len(signals) ** 0.5
        )

    @property
    def cosine(self) -> float | None:
        lengths = math.sqrt(sum(self._signals) * self._energy)
        return self._dot / lengths if self.is_float and lengths else None

    @property
    def agreement(self) -> float | None:
        """How often the top choice is the same, or for integers the value."""
        return self._agreeing / self._choices if self._choices else None


def worst(accuracies: list[Accuracy]) -> Accuracy | None:
    """Of those that have decibels."""
    return min((found for found in accuracies if found.has_signal), key=lambda found: found.decibels, default=None)
