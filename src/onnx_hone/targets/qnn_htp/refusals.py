"""Why the HTP would leave a node on the CPU."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.graph.nodes import op
from onnx_hone.options import Options


def refusal(node: Node, options: Options) -> str | None:
    return f"the HTP has no {op(node)}" if op(node) in ("Erf", "GatherND") else None
