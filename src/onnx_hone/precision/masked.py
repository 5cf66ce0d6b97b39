"""Numbers that stand for infinity, as in logits of which some are banned."""

from __future__ import annotations

import numpy as np

from onnx_hone.graph.facts import FLOAT16_MAX, Array

HIDDEN = -1000.0  # A score below this is masked.
_UNMISTAKABLE = 1e9
# A number within a hundredth of one of these is a mask too, if it is a hundred times all else in its tensor.
_CUSTOMARY = np.array([1e4, 5e4, FLOAT16_MAX, 1e5, 1e6, 1e7, 1e8, 1e9])
_NEAR = 0.01
_MOST_MASKS = 16  # Of different sizes in one tensor, where several add up.


def unmasked(values: Array) -> Array:
    """Which elements are ordinary numbers. The others would hide every error among them."""
    sizes = np.abs(values, dtype=np.float64)
    ordinary = sizes < _UNMISTAKABLE
    large = sizes[np.isfinite(sizes) & ~ordinary]
    if len(np.unique(np.rint(np.log(large) / _NEAR))) > _MOST_MASKS:  # They are just large numbers.
        return np.isfinite(sizes)
    hidden = ordinary & (values < HIDDEN)
    rest = ordinary & ~hidden
    if not hidden.any() or not rest.any() or sizes[rest].max() > _NEAR * sizes[hidden].min():
        return ordinary
    is_customary = (np.abs(np.unique(sizes[hidden])[:, None] / _CUSTOMARY - 1) < _NEAR).any(1)
    return rest if is_customary.all() else ordinary
