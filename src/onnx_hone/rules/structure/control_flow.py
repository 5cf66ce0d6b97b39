"""If and Loop."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.graph.nodes import attribute, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.shapes.facts import scalar


@rule("If", exactness=EXACT)
def constant_if(node: Node, g: Builder) -> Replacement:
    """An If whose condition is constant becomes the branch that it takes."""
    return g.inline(attribute(node, "then_branch" if scalar(operand(node)) else "else_branch"))
