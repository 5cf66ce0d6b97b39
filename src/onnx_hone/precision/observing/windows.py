"""Where the kernel of a Conv or a pool lies on its input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from onnx_ir import Node

from onnx_hone.graph.facts import Array
from onnx_hone.graph.nodes import attribute


class Windows:
    def __init__(self, node: Node, kernel: Sequence[int], covered: Sequence[int], positions: Sequence[int]) -> None:
        """`covered` is the shape that the kernel slides over, and `positions` the one with an element for each stop."""
        count = len(kernel)
        self._kernel, self._covered, self._positions = kernel, covered, positions[2:]
        self._strides = attribute(node, "strides", None) or [1] * count
        self._dilations = attribute(node, "dilations", None) or [1] * count
        reach = (np.array(self._positions) - 1) * self._strides + (np.array(kernel) - 1) * self._dilations + 1
        missing = np.maximum(reach - covered[2:], 0)
        same = {"SAME_UPPER": missing // 2, "SAME_LOWER": missing - missing // 2}
        before = same.get(attribute(node, "auto_pad"), np.array((attribute(node, "pads", None) or [0] * count)[:count]))
        self._pads = [(0, 0), (0, 0), *zip(before, np.maximum(missing - before, 0), strict=True)]

    def views(self, covered: Array, filler: float = 0) -> list[Array]:
        """For each element of the kernel, what it meets at each position."""
        return self._views(np.pad(covered, self._pads, constant_values=filler))

    def sum_back(self, parts: Iterable[Array]) -> Array:
        """The transpose of `views`: each part is added to where its view comes from."""
        total = np.zeros([size + sum(pad) for size, pad in zip(self._covered, self._pads, strict=True)], np.float32)
        for view, part in zip(self._views(total), parts, strict=True):
            view += part
        return total[tuple(slice(pad[0], pad[0] + size) for size, pad in zip(self._covered, self._pads, strict=True))]

    def _views(self, padded: Array) -> list[Array]:
        views = []
        for element in np.ndindex(*self._kernel):
            axes = zip(element, self._dilations, self._strides, self._positions, strict=True)
            index = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
            views.append(padded[(slice(None), slice(None), *index)])
        return views
