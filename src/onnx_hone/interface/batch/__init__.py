"""`--batch`: change a batch size that was fixed at export, or set it free."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.nodes import values
from onnx_hone.interface.batch.inputs import batch_axes
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT


@graph_pass("batch", exactness=EXACT, keeps_units=False)
def change_batch(g: Editor) -> None:
    """Each row of the new batch gets the result that the model gave for that row alone."""
    assert g.options.batch is not None
    old, axes = batch_axes(g.model)
    try:
        if isinstance(old, int) and old != g.options.batch:
            _change_fixed_batch(g, old, g.options.batch, axes)
        elif not isinstance(old, int) and old != g.options.batch:
            _declare_free_batch(g, old, g.options.batch, axes)
    except HoneError as error:
        raise HoneError(f"--batch {g.options.batch}: {error}") from error
    if old == g.options.batch:
        return
    places = ", ".join(f"axis {axis} of '{value.name}'" for value, axis in axes.items())
    g.journal.changes.append(f"--batch: the batch size was {old or 'free'} and is {g.options.batch}, on {places}.")


def _change_fixed_batch(g: Editor, old: int, new: int | str, input_axes: dict[Value, int]) -> None:
    from onnx_hone.interface.batch.bridges import row_bridges
    from onnx_hone.interface.batch.carry import Carrier
    from onnx_hone.interface.batch.rows import Rows

    graph = g.model.graph
    if not old:
        raise HoneError("the model's batch is empty, so it has no row to go by")
    if isinstance(new, str):
        _require_new_name(graph, new)
    nodes = list(g.begin_sweep())
    first, axis = next(iter(input_axes.items()))
    size = g.behind(g.behind(first, "Shape"), "Gather", g.initializer(np.array([axis], np.int64), "batch_axis"))
    anchor = g.behind(size, "Identity").producer()  # Or the size would be erased with the first reader that goes.
    assert anchor is not None
    carrier = Carrier(g, Rows(g, old, size), input_axes)
    carrier.through([node for node in nodes if node.graph is graph])
    output_axes = [carrier.output_axis(graph, index) for index in range(len(graph.outputs))]
    g.remove(anchor)
    ends = input_axes | {
        value: axis for value, axis in zip(graph.outputs, output_axes, strict=True) if axis is not None
    }
    for value in (*carrier.outdated, *carrier.axes):
        value.shape = _with_size(value.shape, ends[value], new) if value in ends else None
    inputs, outputs = ({v.name or "": ends[v] for v in side if v in ends} for side in (graph.inputs, graph.outputs))
    g.journal.batch_axes, g.journal.rows = inputs, row_bridges(inputs, outputs, old, new)
    g.journal.bridges += g.journal.rows[0]


def _declare_free_batch(g: Editor, old: str | None, new: int | str, input_axes: dict[Value, int]) -> None:
    """A batch that is free already only gets the new name. `fix_sizes` has given it a number."""
    if isinstance(new, str):
        _require_new_name(g.model.graph, new)
    for value in values(g.model.graph):
        for axis, size in enumerate(declared_sizes(value)):
            if (old and size == old) or input_axes.get(value) == axis:
                value.shape = _with_size(value.shape, axis, new)


def _require_new_name(graph: ir.Graph, name: str) -> None:
    if any(name in declared_sizes(value) for value in graph.inputs):
        raise HoneError("another dimension has that name already. Choose a new one")


def _with_size(shape: ir.Shape | None, axis: int, size: int | str) -> ir.Shape | None:
    if shape is None or axis >= len(shape):
        return None
    shape = shape.copy()
    shape[axis] = size
    return shape
