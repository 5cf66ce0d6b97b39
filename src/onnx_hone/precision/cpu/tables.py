"""Embedding tables become int8, with a scale for each row. Only the rows that are looked up become floats again."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph.facts import constant, is_constant, static_shape
from onnx_hone.graph.nodes import axis_of, op, operand
from onnx_hone.precision.cpu.editing import replace
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.trace import Step
from onnx_hone.precision.static.grid import Grid
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement

_FEWEST_NUMBERS = 1 << 14
_SHORTEST_ROW = 8  # A row of codes comes with four bytes of scale.


class Table:
    def __init__(self, value: Value, lookups: list[Node]) -> None:
        self.value, self.lookups = value, lookups
        self._noise, self._runs = 0.0, dict.fromkeys(lookups, 0)

    def add(self, step: Step, run: Recording) -> None:
        if (gradient := step.outputs[0]) is not None:
            steps = np.abs(run[step.node.outputs[0]]).max(-1) / 127
            self._noise += float(np.sum(np.square(steps, dtype=np.float64) * np.square(gradient).sum(-1))) / 12
            self._runs[step.node] += 1

    @property
    def noise(self) -> float:
        return self._noise / max(*self._runs.values(), 1)

    @property
    def numbers(self) -> int:
        rows, width = static_shape(self.value)
        return rows * width

    @functools.cached_property
    def _stored(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = constant(self.value)
        grid = Grid.over(numbers, DataType.INT8, True, 0)
        return grid.store(numbers).array, grid.scale[:, None]

    def write(self, g: Editor, nodes: Mapping[Node, Node]) -> None:
        stored: list[Value] = []

        def looked_up(gather: Node) -> Replacement:
            stored.extend(map(g.constant, () if stored else self._stored))
            codes, scales = (g.like(gather, table) for table in stored)
            return g.Mul(g.Cast(codes, to=DataType.FLOAT), scales)

        for gather in (nodes[lookup] for lookup in self.lookups):
            replace(g, gather, functools.partial(looked_up, gather))


def tables_of(graph: ir.Graph, products: Collection[Node]) -> Iterator[Table]:
    """Those that would leave no float copy behind."""
    for value in dict.fromkeys(operand(node) for node in graph if op(node) == "Gather"):
        if is_constant(value) and value.dtype == DataType.FLOAT and len(sizes := static_shape(value)) == 2:
            readers = [node for node in value.consumers() if node not in products]
            is_large = sizes[0] * sizes[1] >= _FEWEST_NUMBERS and sizes[1] >= _SHORTEST_ROW
            if is_large and all(op(node) == "Gather" and node.graph is graph and not axis_of(node) for node in readers):
                yield Table(value, readers)
