"""Cut a model short, to find the first operator at which something goes wrong."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable

import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.analysis.units import is_redundant_clamp
from onnx_hone.graph.initializers import drop_unread_initializers
from onnx_hone.graph.nodes import DQ, Q, inputs, needed_nodes, op, reads
from onnx_hone.rewrite.editor import Editor
from onnx_hone.running.subject import Subject


def first_at_fault(subject: Subject, is_faulty: Callable[[Subject], bool]) -> Node | None:
    """The operator that turns a sound start of the model into a faulty one. The whole model must be faulty.

    A start keeps its node units whole and shows only what later nodes read, so it is fused as the model is.
    """
    operators = list(dict.fromkeys(filter(None, _owners(subject.model).values())))

    def is_faulty_up_to(last: int) -> bool:
        return is_faulty(subject.altered(functools.partial(_keep_first, count=last + 1)))

    return operators[bisect.bisect(range(len(operators) - 1), False, key=is_faulty_up_to)] if operators else None


def _owners(model: ir.Model) -> dict[Node, Node | None]:
    """The operator that each node on a path from an input to an output belongs to. An input's Q and DQ have none."""
    computed = {value for value in model.graph.inputs if not value.is_initializer()}
    owners: dict[Node, Node | None] = {}
    for node in needed_nodes(model.graph):
        if not computed.isdisjoint(reads(node)):
            computed.update(node.outputs)
            source = next((value.producer() for value in inputs(node)), None)
            is_clamp = op(node) in ("Relu", "Clip") and op(source) not in ("", DQ) and is_redundant_clamp(node)
            owners[node] = (source and owners.get(source)) if is_clamp or op(node) in (Q, DQ) else node
    return owners


def _keep_first(model: ir.Model, count: int) -> None:
    owners = _owners(model)
    kept = set(list(dict.fromkeys(filter(None, owners.values())))[:count])
    later = (node for node, owner in owners.items() if owner is not None and owner not in kept)
    wanted = {*model.graph.outputs, *(value for node in later for value in reads(node))}
    shown = [value for node, owner in owners.items() if owner in kept for value in node.outputs if value in wanted]
    model.graph.outputs[:] = shown
    g, needed = Editor(model), set(needed_nodes(model.graph))
    for node in reversed(list(model.graph)):
        if node not in needed:
            g.remove(node)
    drop_unread_initializers(model.graph)
