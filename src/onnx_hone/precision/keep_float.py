"""`--keep-float`: the nodes that `--precision` leaves alone."""

from __future__ import annotations

import re

from onnx_ir import Node

from onnx_hone.errors import HoneError, suggestion
from onnx_hone.graph.nodes import label, op, walk
from onnx_hone.rewrite.editor import Editor


def kept_in_float(g: Editor) -> set[Node]:
    """The nodes of the graph as it is now that `--keep-float` names."""
    nodes = list(walk(g.model.graph))
    kept: set[Node] = set()
    for pattern in g.options.keep_float:
        matching = [node for node in nodes if _matches(pattern, node)]
        if not matching:
            known = [name for node in nodes for name in (label(node), op(node))]
            raise HoneError(f"--keep-float {pattern}: no node has this name or operator.{suggestion(pattern, known)}")
        kept.update(matching)
    return kept


def _matches(pattern: str, node: Node) -> bool:
    """Only * is special, since names hold brackets and question marks."""
    expression = ".*".join(map(re.escape, pattern.split("*")))
    return any(re.fullmatch(expression, name, re.DOTALL) for name in (label(node), op(node), node.op_type))
