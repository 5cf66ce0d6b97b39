"""The table of functions that give an operator's output shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from onnx_ir import Node, Value

from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import elements

Sizes: TypeAlias = Sequence[Dim | None]  # None is a size that is not known.
Handler: TypeAlias = Callable[[Node], Sequence[Sizes | None]]
HANDLERS: dict[str, Handler] = {}


def shapes_of(*ops: str) -> Callable[[Handler], Handler]:
    """Register a function that gives the shape of each output."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


def shape_of(*ops: str) -> Callable[[Callable[[Node], Sizes]], Handler]:
    """Register a function that gives the shape that all outputs have."""
    return lambda handler: shapes_of(*ops)(lambda node: [handler(node)] * len(node.outputs))


def as_shape(value: Value | None) -> list[Dim]:
    """The sizes that an input lists."""
    return elements(value).ravel().tolist()
