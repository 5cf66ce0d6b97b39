"""Write what is proved about shapes into the model, for viewers and runtimes to read."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import Graph, Value

from onnx_hone.analysis.shapes.standard import fails_shape_inference
from onnx_hone.graph.declared import corrected_shape, lacks_rank, proved_shape
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import attribute, graphs, op, values, walk
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass


@graph_pass(exactness=None)
def declare_shapes(g: Editor) -> None:
    """The interface keeps its declarations unless they are false, and so does a value of which nothing is proved."""
    model, journal = g.model, g.journal
    outputs = set(model.graph.outputs)
    declares_inner, stacking = not _hides_invalid_branch(model), _stacking_bodies(model)
    for node in walk(model.graph) if declares_inner else ():
        for value in node.outputs:
            if node.graph in stacking:
                if not value.is_graph_output() and corrected_shape(value) is not None:
                    value.shape = None
            elif maybe_shape(value) is not None and value.type is not None and value not in outputs:
                value.shape = _without_new_names(value)
    for value in (value for value in values(model.graph) if value.graph not in stacking):
        is_interface = value.graph is model.graph and (value.is_graph_input() or value.is_graph_output())
        # The input of a body must agree with what is now declared behind it.
        may_be_false = declares_inner and not is_interface if value.is_graph_input() else is_interface
        if (corrected := corrected_shape(value, may_be_false)) is not None:
            if is_interface:
                kind = "Input" if value.is_graph_input() else "Output"
                journal.changes.append(f"{kind} '{value.name}' was declared as {value.shape}, and is now {corrected}.")
            value.shape = corrected
    for value in filter(lacks_rank, model.graph.outputs if g.options.outputs else ()):
        value.shape = proved_shape(value)  # Sizes that were fixed since it was chosen may have settled it.
        if value.shape is None:
            journal.warn(
                f"The rank of the output '{value.name}' is not known, or varies with the inputs, so onnx.checker "
                "rejects the model. --dim or --sample may settle it."
            )


def _stacking_bodies(model: ir.Model) -> set[Graph]:
    """Those of Loops that stack a result. After no trip, ONNX Runtime shapes the empty stack by what they declare."""
    loops = (node for node in walk(model.graph) if op(node) == "Loop" and len(node.outputs) > len(node.inputs[2:]))
    return {graph for loop in loops for graph in graphs(attribute(loop, "body"))}


def _hides_invalid_branch(model: ir.Model) -> bool:
    """Whether a branch that is never taken does not fit the proved shapes, and loads only while those are unsaid."""
    return any(fails_shape_inference(node) for graph in graphs(model.graph)[1:] for node in graph)


def _without_new_names(value: Value) -> ir.Shape:
    """The proved shape, with a free size named only where the file names it too.

    ONNX Runtime fuses an Add into a LayerNormalization if the names show equal shapes, and on a CPU that is slower.
    """
    declared = dict(enumerate(value.shape or ()))
    sizes = enumerate(proved_shape(value) or ())
    return ir.Shape([size if isinstance(size, int) or size == declared.get(axis) else None for axis, size in sizes])
