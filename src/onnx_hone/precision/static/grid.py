"""Scales, zero points and codes as plain arrays, before they are part of any graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from onnx_ir import DataType

from onnx_hone.analysis.scales import scale_and_zero_point
from onnx_hone.graph.facts import Array


@dataclass(frozen=True, eq=False)
class Grid:
    code_type: DataType
    scale: Array
    zero_point: Array
    axis: int | None = None

    @staticmethod
    def spanning(
        low: ArrayLike,
        high: ArrayLike,
        code_type: DataType,
        symmetric: bool,
        axis: int | None = None,
        least_scale: ArrayLike = 0,
    ) -> Grid:
        arrays = scale_and_zero_point(low, high, code_type, symmetric=symmetric, least_scale=least_scale)
        return Grid(code_type, *arrays, axis)

    @staticmethod
    def over(
        numbers: Array, code_type: DataType, symmetric: bool, axis: int | None = None, least_scale: ArrayLike = 0
    ) -> Grid:
        others = None if axis is None else tuple(other for other in range(numbers.ndim) if other != axis)
        low, high = numbers.min(others, initial=0), numbers.max(others, initial=0)
        return Grid.spanning(low, high, code_type, symmetric, axis, least_scale)

    @property
    def step(self) -> float:
        return float(self.scale.item())

    @property
    def bounds(self) -> tuple[float, float]:
        zero_point = int(self.zero_point.item())
        return (self.code_type.min - zero_point) * self.step, (self.code_type.max - zero_point) * self.step

    def store(self, numbers: Array) -> Stored:
        """Rounded to the nearest code."""
        with np.errstate(over="ignore"):
            codes = np.asarray(numbers / self._spread(self.scale, numbers))
        np.rint(codes, out=codes)
        codes += self._spread(self.zero_point, numbers)
        return Stored(
            codes.clip(self.code_type.min, self.code_type.max, out=codes).astype(self.code_type.numpy()), self
        )

    def values(self, codes: Array) -> Array:
        return (codes.astype(np.float32) - self._spread(self.zero_point, codes)) * self._spread(self.scale, codes)

    def _spread(self, parameters: Array, tensor: Array) -> Array:
        return parameters if self.axis is None else parameters.reshape(-1, *[1] * (tensor.ndim - 1 - self.axis))


@dataclass(frozen=True, eq=False)
class Stored:
    """A constant: codes on a grid, or floats."""

    array: Array
    grid: Grid | None = None
