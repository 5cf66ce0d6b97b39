"""Which nodes the names given to `--avoid` stand for."""

from __future__ import annotations

from collections.abc import Collection

from onnx_ir import Node

from onnx_hone.graph.schemas import MICROSOFT

STANDARD = "ai.onnx"


def is_avoided(node: Node, names: Collection[str]) -> bool:
    """A name is an operator of any domain, a domain, or the two joined by a dot."""
    # It is ONNX Runtime's own, though it stands in the standard's domain.
    domain = MICROSOFT if node.op_type == "SimplifiedLayerNormalization" else node.domain or STANDARD
    return node.op_type in names or domain in names or f"{domain}.{node.op_type}" in names
