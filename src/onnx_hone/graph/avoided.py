"""Which nodes the names given to `--avoid` stand for."""

from __future__ import annotations

from collections.abc import Collection

from onnx_ir import Node

from onnx_hone.graph.nodes import op
from onnx_hone.graph.schemas import MICROSOFT, signature_of

STANDARD = "ai.onnx"


def is_avoided(node: Node, names: Collection[str]) -> bool:
    """A name is an operator of any domain, a domain, or the two joined by a dot."""
    domains = {node.domain or STANDARD, *([MICROSOFT] if _is_runtimes_own(node) else [])}
    return node.op_type in names or any(domain in names or f"{domain}.{node.op_type}" in names for domain in domains)


def _is_runtimes_own(node: Node) -> bool:
    """ONNX Runtime puts these in the standard's domain, which has no LayerNormalization before opset 17."""
    return op(node) in ("LayerNormalization", "SimplifiedLayerNormalization") and signature_of(node) is None
