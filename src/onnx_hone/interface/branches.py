"""Fixed sizes may make a branch that is never taken invalid, and then no runtime loads the model."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.shapes.standard import fails_shape_inference
from onnx_hone.errors import require
from onnx_hone.graph.facts import elements, size
from onnx_hone.graph.nodes import attribute, operand, walk
from onnx_hone.rewrite import driver
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.structure.control_flow import failing_branch


def drop_impossible_branches(outer: Editor) -> int:
    """How many went. The baseline needs this too, so it counts as no rewrite."""
    if not any(node.op_type == "If" for node in walk(outer.model.graph)):
        return 0
    g = Editor(outer.model, outer.options, Journal(), outer.target)
    driver.run(g, [_impossible_branch, failing_branch])
    g.settle()
    return g.edit_count


@rule("If", exactness=EXACT)
def _impossible_branch(node: Node, g: Builder) -> Replacement:
    """An If that sizes decide becomes the branch that it takes, if the other one does not fit those sizes."""
    require(size(operand(node)) == 1, "its condition does not have one element")
    then, otherwise = attribute(node, "then_branch"), attribute(node, "else_branch")
    taken, other = (then, otherwise) if elements(operand(node)).item() else (otherwise, then)
    return g.inline(taken) if any(map(fails_shape_inference, walk(other))) else None
