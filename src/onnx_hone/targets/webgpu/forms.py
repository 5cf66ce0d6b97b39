"""The library's equal forms, each used only where it spares a copy back."""

from __future__ import annotations

from dataclasses import replace

from onnx_ir import DataType, Node

from onnx_hone.errors import attempt, require
from onnx_hone.graph.nodes import inputs
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import Replacement, Rule
from onnx_hone.rules.forms import unrolling
from onnx_hone.rules.forms.library import FORMS
from onnx_hone.targets.webgpu.assignment import assignment
from onnx_hone.targets.webgpu.integers import carrier_of
from onnx_hone.targets.webgpu.kernels import has_opset


def _where_it_waits(form: Rule) -> Rule:
    def function(node: Node, g: Builder) -> Replacement:
        if not assignment(g).waits(node):
            return None
        require(has_opset(node, g.opset), "it has a kernel in another opset")
        start = len(g.drafts)
        answer = form.function(node, g)
        for draft in filter(assignment(g).waits, g.drafts[start:]):
            is_on_flags = all(value.dtype == DataType.BOOL for value in inputs(draft)[:1])
            has_carrier = is_on_flags and attempt(carrier_of, draft, g) is not None
            is_mended_next = has_carrier or not has_opset(draft, g.opset)
            require(is_mended_next, f"its equal form needs a {draft.op_type}, which WebGPU lacks too")
        return answer

    return replace(form, function=function, otherwise="it needs no copy back")


# Unrolling is left out, since it may multiply the size of a graph.
RULES = [_where_it_waits(form) for form in FORMS if form.function.__module__ != unrolling.__name__]
