"""`--keep-float`: the nodes that `--precision` leaves alone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.errors import HoneError
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import label, op, operand, walk
from onnx_hone.rewrite.editor import Editor
from onnx_hone.wording import suggestion

_SAME = {"Gemm": "MatMul", "MatMul": "Gemm"}  # The rules turn one into the other.


def kept_in_float(g: Editor, original: ir.Model | None = None) -> set[Node]:
    """The nodes of the graph as it is now that `--keep-float` names.

    Given the model as it came, a name that the rules have merged away stands for the node that does its work now.
    """
    nodes, earlier = list(walk(g.model.graph)), list(walk(original.graph)) if original else []
    kept: set[Node] = set()
    for pattern in g.options.keep_float:
        matching, merged = _matching(pattern, nodes), _matching(pattern, earlier)
        if not matching and not merged:
            known = [name for node in (*nodes, *earlier) for name in (label(node), op(node))]
            raise HoneError(f"--keep-float {pattern}: no node has this name or operator.{suggestion(pattern, known)}")
        kept.update(matching or _successors(merged, nodes))
    return kept


def _matching(pattern: str, nodes: Sequence[Node]) -> list[Node]:
    """Only * is special, since names hold brackets and question marks."""
    expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)

    def names(node: Node) -> tuple[str, ...]:
        return label(node), op(node), node.op_type, _SAME.get(op(node), op(node))

    return [node for node in nodes if any(map(expression.fullmatch, names(node)))]


def _successors(gone: Sequence[Node], nodes: Sequence[Node]) -> Iterator[Node]:
    """Follow their results to the first names that are still there, and from those go back over data movement."""
    by_result = {value.name: node for node in nodes for value in node.outputs}
    by_label = {label(node): node for node in nodes}
    pending, seen = list(gone), set(gone)
    for old in pending:
        found = by_label.get(label(old)) or by_result.get(old.outputs[0].name)
        if found is None:
            later = [node for node in old.successors() if node not in seen]
            pending += later
            seen.update(later)
            continue
        while op(found) in MOVEMENT and (source := operand(found).producer()) is not None:
            found = source
        yield found
