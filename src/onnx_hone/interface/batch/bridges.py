"""Let verification compare one row of a batch with the original's run on that row alone."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.rewrite.journal import Bridge

_FREE_BATCH_TRIED = 3
_MOST_ROWS_TRIED = 8


def row_bridges(inputs: Mapping[str, int], outputs: Mapping[str, int], old: int, new: int | str) -> list[list[Bridge]]:
    """For each row to be tried: what puts an input there, among other rows, and what takes its result out."""
    count = new if isinstance(new, int) else _FREE_BATCH_TRIED
    tried = dict.fromkeys(np.linspace(count - 1, 0, min(count, _MOST_ROWS_TRIED)).round().astype(int).tolist())
    ends = [(name, axis, side is inputs) for side in (inputs, outputs) for name, axis in side.items()]
    return [
        [
            Bridge(
                name,
                is_input,
                functools.partial(_among_others, axis=axis, row=row, count=count),
                functools.partial(_alone, axis=axis, row=row, count=old),
            )
            for name, axis, is_input in ends
        ]
        for row in tried
    ]


def _among_others(array: Array, axis: int, row: int, count: int) -> Array:
    """The other rows hold the same numbers in other places, which keeps indices in range."""
    return np.concatenate([np.roll(array.take([0], axis), other - row) for other in range(count)], axis)


def _alone(batch: Array, axis: int, row: int, count: int) -> Array:
    """The original takes no single row if its own batch is larger, so there all of its rows are this one."""
    return batch.take([row] * count, axis) if batch.ndim > axis and batch.shape[axis] > row else batch
