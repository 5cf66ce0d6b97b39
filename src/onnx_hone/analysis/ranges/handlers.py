"""The table from an operator's output to the function that bounds it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.ranges.interval import Range
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.nodes import inputs, maybe_input, operand


@dataclass
class Operands:
    """The ranges of a node's inputs. It remembers which were asked for, since the result rests on those."""

    node: Node
    look_up: Callable[[Value], Range]
    reads_weights: bool
    asked: list[Range]

    def of(self, value: Value) -> Range:
        self.asked.append(self.look_up(value))
        return self.asked[-1]

    def __getitem__(self, which: int | str) -> Range:
        return self.of(operand(self.node, which))

    def get(self, which: int | str, default: float) -> Range:
        value = maybe_input(self.node, which)
        return Range(default, default) if value is None else self.of(value)

    def all(self) -> list[Range]:
        return [self.of(value) for value in inputs(self.node)]

    @property
    def type(self) -> DataType:
        """That of the node's first output."""
        return dtype(self.node.outputs[0])

    @property
    def rounding(self) -> float:
        """The relative error of one operation."""
        return float(self.type.eps) / 2 if self.type.is_floating_point() else 0


# The result is that of real arithmetic. The caller rounds it once, and passes on the operands' NaNs.
Handler: TypeAlias = Callable[[Node, Operands], Range]

HANDLERS: dict[tuple[str, int], Handler] = {}


def bounds(*ops: str, output: int = 0) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update({(name, output): handler for name in ops})
        return handler

    return register


def size_range(size: Dim) -> Range:
    """The length of one axis."""
    return Range(dims.lower(size), dims.upper(size)).clamped(0, size if isinstance(size, int) else dims.LARGEST_SIZE)


def count_range(sizes: list[Dim] | tuple[Dim, ...]) -> Range:
    """The number of elements along these axes."""
    count = Range(1, 1)
    for size in sizes:
        count *= size_range(size)
    return count.clamped(0, int(DataType.INT64.max))
