"""Initializers that are listed as inputs: constants in IR version 3, and defaults from version 4 on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir

from onnx_hone.rewrite.journal import Journal
from onnx_hone.shapes.facts import SMALL_BYTES, is_constant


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
    if model.ir_version >= 4:  # A later opset has raised it.
        return
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(value.const_value.shape.numpy())
    listed = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
    graph.inputs[:] = sorted(listed, key=lambda value: places.get(value.name, len(places)))


def freeze_initializers(model: ir.Model, journal: Journal) -> None:
    count = _count_defaults(model)
    for value in model.graph.inputs:  # Verification would try other values for these.
        default = value.const_value
        if default is not None and default.dtype == ir.DataType.FLOAT and default.nbytes <= SMALL_BYTES:
            journal.fixed_inputs[value.name or ""] = default.numpy()
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    journal.changes.append(f"--freeze-initializers: {count} inputs with a default became constants.")


def suggest_freezing(model: ir.Model, journal: Journal) -> None:
    if count := _count_defaults(model):
        journal.hints.append(
            f"{count} initializers are also inputs, so a caller may override them and nothing is folded into them. "
            "If no caller does, pass --freeze-initializers."
        )


def _count_defaults(model: ir.Model) -> int:
    return sum(value.is_initializer() and not is_constant(value) for value in model.graph.inputs)
