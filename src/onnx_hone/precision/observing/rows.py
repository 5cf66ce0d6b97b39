"""A sample of the rows that a weight is multiplied with. It lies on disk until that weight is rounded."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.products import Product

_ROWS_PER_TERM = 4
_FEWEST_ROWS, _MOST_ROWS = 2048, 8192
_MOST_OUTPUTS = 4096  # Whose gradients are kept, since their second moment grows with the square.


class Rows:
    def __init__(self, product: Product, file: Path, runs: int, with_gradients: bool = False) -> None:
        self._product, self._file = product, file
        has_moment = with_gradients and product.groups == 1 and product.outputs <= _MOST_OUTPUTS
        self._gradient_file = file.with_suffix(".gradients") if has_moment else None
        self._per_run = math.ceil(min(max(_ROWS_PER_TERM * product.depth, _FEWEST_ROWS), _MOST_ROWS) / runs)
        self._importances: list[Array] = []
        self._output_powers = np.zeros(product.outputs)

    def add(self, x: Array, gradient: Array, rng: np.random.Generator) -> None:
        """Take the rows on which the outputs depend most, by priority sampling. Those of padding have no chance."""
        by_position = self._product.by_position(gradient)
        squares = np.square(by_position)
        self._output_powers += squares.sum(0)
        importance = squares.sum(1, np.float64)
        priority = importance / (1 - rng.random(len(importance)))
        order = np.argsort(-priority)[: np.count_nonzero(importance)]
        taken, left = np.sort(order[: self._per_run]), order[self._per_run :]
        self._importances.append(np.maximum(importance[taken], priority[left[0]] if left.size else 0))
        with self._file.open("ab") as file:
            np.nan_to_num(self._product.rows(x, gradient.shape, taken), posinf=0, neginf=0).tofile(file)
        if self._gradient_file:
            with self._gradient_file.open("ab") as file:
                by_position[taken].astype(np.float32, copy=False).tofile(file)

    @property
    def importance(self) -> Array:
        """For each row."""
        return np.concatenate([np.zeros(0), *self._importances])

    @property
    def output_powers(self) -> Array:
        """For each output channel, the sum of its squared gradients in one run."""
        return self._output_powers / max(len(self._importances), 1)

    def read(self) -> Array:
        """As [row, group, term]."""
        numbers = np.fromfile(self._file, np.float32) if self._importances else np.zeros(0, np.float32)
        return numbers.reshape(-1, self._product.groups, self._product.depth)

    def gradients(self) -> Array | None:
        """Of the same rows of the result, as [row, output], if they were kept."""
        if self._gradient_file is None or not self._importances:
            return None
        return np.fromfile(self._gradient_file, np.float32).reshape(-1, self._product.outputs)
