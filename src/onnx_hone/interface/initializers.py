"""Initializers that are listed as inputs: constants in IR version 3, and defaults from version 4 on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir


@contextlib.contextmanager
def initializers_unlisted(model: ir.Model) -> Iterator[None]:
    """For IR version 3, which must list every initializer as an input: hide those while the graph is rewritten."""
    graph = model.graph
    if model.ir_version >= 4:
        yield
        return
    places = {value.name: place for place, value in enumerate(graph.inputs)}
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    yield
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(value.const_value.shape)
    listed = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
    graph.inputs[:] = sorted(listed, key=lambda value: places.get(value.name, len(places)))
