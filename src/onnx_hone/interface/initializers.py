"""Initializers that are listed as inputs: constants in IR version 3, and defaults from version 4 on."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.graph.facts import SMALL_BYTES, is_constant
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.wording import plural


@graph_pass("freeze_initializers", exactness=EXACT)
def freeze_initializers(g: Editor) -> None:
    model, journal = g.model, g.journal
    count = _count_defaults(model)
    for value in model.graph.inputs:  # Verification would try other values for these.
        default = value.const_value
        if default is not None and default.dtype == ir.DataType.FLOAT and default.nbytes <= SMALL_BYTES:
            journal.fixed_inputs[value.name or ""] = default.numpy()
    model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    journal.changes.append(f"--freeze-initializers: {plural(count, 'input')} with a default became constant.")


@graph_pass(exactness=None)
def suggest_freezing(g: Editor) -> None:
    if g.options.level and (count := _count_defaults(g.model)):
        g.journal.hints.append(
            f"A caller may override {plural(count, 'initializer')} that the model lists as input, so nothing is folded "
            "there. If no caller does, pass --freeze-initializers."
        )


def _count_defaults(model: ir.Model) -> int:
    return sum(value.is_initializer() and not is_constant(value) for value in model.graph.inputs)
