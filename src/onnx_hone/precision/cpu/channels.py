"""What the samples show of each channel of a tensor that matrix products read."""

from __future__ import annotations

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.trace import Step
from onnx_hone.precision.products import Product


class Channels:
    """Its tables are [run, channel]."""

    def __init__(self, readers: list[Product]) -> None:
        self.readers = readers
        self.has_padding = False
        self._runs: list[Array] = []
        self._last: Recording | None = None
        self._rows, self._weight = 0, 0.0
        self._moments = np.zeros((2, readers[0].depth))

    def add(self, step: Step, run: Recording) -> None:
        """Of one reader."""
        if 0 not in step.inputs or not step.inputs[0].size:
            return
        x, squares = map(self.readers[0].by_position, (run[step.node.inputs[0]], np.square(step.inputs[0])))
        if run is not self._last:
            self._last, self._rows = run, self._rows + len(x)
            self._runs.append(np.zeros((5, x.shape[1]), np.float32))
            self._runs[-1][:2] = x.min(0, initial=0), x.max(0, initial=0)
        importance = squares.sum(1)
        _, _, low, high, power = self._runs[-1]
        self.has_padding |= bool(importance.any() and not importance.all())
        read = x if importance.all() else x[importance > 0]
        np.minimum(low, read.min(0, initial=0), out=low)
        np.maximum(high, read.max(0, initial=0), out=high)
        power += squares.sum(0)
        self._weight += float(importance.sum())
        with np.errstate(all="ignore"):  # A product that meets infinity stays in float.
            self._moments += importance @ x, importance @ np.square(x)

    @property
    def runs(self) -> int:
        return len(self._runs)

    @property
    def rows(self) -> float:
        """In one run."""
        return self._rows / max(self.runs, 1)

    def extremes(self, with_padding: bool) -> Array:
        """The lows and the highs, which hold 0. Padding is any row on which no output depends."""
        return np.stack(self._runs, 1)[:2] if with_padding else np.stack(self._runs, 1)[2:4]

    @property
    def powers(self) -> Array:
        """The sums of the squared gradients."""
        return np.stack([run[4] for run in self._runs])

    @property
    def variances(self) -> Array:
        """For each channel, with each row counting as much as the outputs depend on it."""
        mean, square = self._moments / (self._weight or 1)
        return np.maximum(square - mean**2, 0)
