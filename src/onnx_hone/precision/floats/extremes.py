"""What runs of the float model showed: each tensor's range and size, and what fused operators compute inside."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.ranges import Range
from onnx_hone.graph.facts import Array, is_constant
from onnx_hone.graph.nodes import attribute, maybe_input, op
from onnx_hone.precision.floats.slots import is_float32
from onnx_hone.precision.observing.recorder import Recording

FUSED_ATTENTION = ("Attention", "com.microsoft.MultiHeadAttention")
_SKIP_NORMS = ("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")


@dataclass
class Extremes:
    """Infinities are left out of the ranges, since float16 holds them."""

    are_real: bool  # Whether the inputs were the user's samples, and not made up.
    ranges: dict[Value, Range] = field(default_factory=dict)
    counts: dict[Value, int] = field(default_factory=dict)
    # For a fused attention a bound on its scores, and for a skip normalization its greatest mean square.
    inner_peaks: dict[Node, float] = field(default_factory=dict)
    # The masks that were brought into range, whatever they are made of.
    fitted: set[Value] = field(default_factory=set)

    def add(self, graph: Graph, run: Recording) -> None:
        for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
            if is_float32(value) and value in run and not is_constant(value):
                array = run[value]
                self.counts[value] = max(self.counts.get(value, 0), array.size)
                if (found := finite_range(array)) is not None:
                    self.ranges[value] = self.ranges.get(value, found) | found
        for node in graph:
            if op(node) in (*FUSED_ATTENTION, *_SKIP_NORMS) and all(value in run for value in node.inputs[:2]):
                peak = _score_bound(node, run) if op(node) in FUSED_ATTENTION else _mean_square(node, run)
                self.inner_peaks[node] = max(self.inner_peaks.get(node, 0), peak)

    def add_inner(self, ranges: Mapping[Value, Range]) -> None:
        """Of tensors in subgraphs, of which nothing else is known."""
        for value, found in ranges.items():
            self.ranges[value] = self.ranges.get(value, found) | found
        for node in {reader for value in ranges for reader in value.consumers() if op(reader) in _SKIP_NORMS}:
            terms = (self.ranges[value].magnitude for value in node.inputs[:2] if value in self.ranges)
            self.inner_peaks[node] = sum(terms) ** 2


def query_heads(attention: Node) -> int:
    return attribute(attention, "q_num_heads" if op(attention) == "Attention" else "num_heads", 1)


def finite_range(array: Array) -> Range | None:
    if array.size and not Range.of_array(array).is_bounded:
        array = array[np.isfinite(array)]
    return Range.of_array(array) if array.size else None


def _mean_square(node: Node, run: Recording) -> float:
    total = run[node.inputs[0]].astype(np.float64) + run[node.inputs[1]]
    return float(np.square(total).mean(-1).max(initial=0)) if total.size else 0


def _score_bound(node: Node, run: Recording) -> float:
    """The scale times the longest query times the longest key."""
    query = run[node.inputs[0]]
    size = query.shape[-1] // (query_heads(node) if query.ndim == 3 else 1)

    def longest(value: Value | None) -> float:
        rows = run[value].reshape(-1, size) if value in run and size else np.zeros((0, 1))
        return float(np.linalg.norm(rows, axis=1).max(initial=0))

    key = max(longest(node.inputs[1]), longest(maybe_input(node, 4 if op(node) == "Attention" else 6)))
    return (attribute(node, "scale", 0) or 1 / math.sqrt(size or 1)) * longest(node.inputs[0]) * key
