"""From a range to a scale and a zero point."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from onnx_ir import DataType

from onnx_hone.errors import require
from onnx_hone.graph.facts import Array

LARGEST_BIAS_CODE = 2**30  # The other half of an int32 is for the sum.


def scale_and_zero_point(
    low: ArrayLike,
    high: ArrayLike,
    code_type: DataType,
    *,
    symmetric: bool = False,
    scale_type: DataType = DataType.FLOAT,
    least_scale: ArrayLike = 0,
    bits: int | None = None,
) -> tuple[Array, Array]:
    """For each range, the finest parameters whose codes span it and 0, in their own types.

    Symmetric codes have their zero point in the middle, and leave the first code unused. `bits` uses fewer codes than
    the type has, as 7-bit weights do. No scale is subnormal, since hardware may flush that to 0.
    """
    count = 2 ** (bits or code_type.bitwidth)
    first = -count // 2 if code_type.is_signed() else 0
    below, above = np.maximum(-np.asarray(low, np.float64), 0), np.maximum(np.asarray(high, np.float64), 0)
    span, steps = (np.maximum(below, above), count // 2 - 1) if symmetric else (below + above, count - 1)
    wanted = np.maximum(np.where(span == 0, 1, span) / steps, np.maximum(least_scale, float(scale_type.tiny)))
    require((wanted <= float(scale_type.max)).all(), "its range is infinite, or too wide for any scale")
    scale = np.asarray(wanted).astype(scale_type.numpy())
    offset = np.full(scale.shape, count // 2) if symmetric else np.minimum(np.rint(below / scale.astype(float)), steps)
    return scale, np.asarray(first + offset).astype(code_type.numpy())
