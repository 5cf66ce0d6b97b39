"""`--outputs`: end the model at other tensors."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import lacks_rank, proved_shape
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.initializers import drop_unread_initializers
from onnx_hone.graph.nodes import values
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.wording import plural, suggestion


@graph_pass("outputs", exactness=EXACT)
def choose_outputs(g: Editor) -> None:
    model, graph, names, journal = g.model, g.model.graph, g.options.outputs, g.journal
    everywhere = [value for value in values(graph) if value.name]
    known = {value.name or "": value for value in everywhere if value.graph is graph}
    for name in names:
        if name not in known:
            raise HoneError(f"--outputs: {_why_unknown(name, model, everywhere)}.{suggestion(name, known)}")
        value = known[name]
        if not value.is_graph_output() and not value.is_graph_input() and (proved := proved_shape(value)) is not None:
            value.shape = proved
    graph.outputs[:] = [known[name] for name in dict.fromkeys(names)]
    # The rest goes here and not by a rule, so that the baseline loses it too: it may be what no runtime can run.
    before = len(graph)
    for node in list(reversed(graph)):
        if not any(map(use_count, node.outputs)):
            g.remove(node)
    drop_unread_initializers(graph)
    _declare_the_unknown(g)
    ends = ", ".join(dict.fromkeys(names))
    journal.changes.append(f"--outputs: the model ends at {ends}; it lost {plural(before - len(graph), 'node')}.")


def _declare_the_unknown(g: Editor) -> None:
    """onnx.checker wants a type and a rank for each output."""
    if unknown := [value for value in g.model.graph.outputs if value.type is None or lacks_rank(value)]:
        from onnx_hone.interface.observed_types import declare_as_run

        declare_as_run(unknown, g.model, g.options)
    if untyped := next((value for value in unknown if value.type is None), None):
        raise HoneError(
            f"--outputs: the type of '{untyped.name}' is not known, since a custom operator makes it. "
            "With --custom-ops and --sample it is taken from a run"
        )


def _why_unknown(name: str, model: ir.Model, everywhere: list[ir.Value]) -> str:
    if any(value.name == name for value in everywhere):
        return f"'{name}' lies inside a subgraph, so it cannot be an output"
    if node := next((node for node in model.graph if node.name == name), None):
        return f"'{name}' is a node, and its output is '{node.outputs[0].name}'"
    return f"the model has no tensor '{name}'"
