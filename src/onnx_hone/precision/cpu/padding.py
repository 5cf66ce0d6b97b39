"""Where padding may hold anything, even NaN, without harm to the float model. No range may span such rows."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph.facts import is_constant, is_float, maybe_shape
from onnx_hone.graph.nodes import inputs, op, walk
from onnx_hone.precision.static.places import NORMS


def may_have_a_mask(graph: ir.Graph) -> bool:
    """Flags, or lengths. A single flag tells no rows apart."""
    others = (value for value in graph.inputs if not is_float(value))
    return any(value.dtype != DataType.BOOL or maybe_shape(value) not in ((), (1,)) for value in others)


def with_callers_rows(graph: ir.Graph) -> set[Value]:
    """The values that are computed from the rows of a float input. Padding that is looked up is like any other row.

    Attention spreads NaN to all rows in float too, so in a model that has it, a norm makes padding harmless.
    """
    found, attends = set(filter(is_float, graph.inputs)), any(map(_mixes_rows, graph))
    for top in graph:
        is_harmless = _mixes_rows(top) or (attends and op(top) in NORMS)
        if not is_harmless and any(not found.isdisjoint(node.inputs) for node in walk([top])):
            found.update(filter(is_float, top.outputs))
    return found


def _mixes_rows(node: Node) -> bool:
    return "Attention" in node.op_type or (op(node) == "MatMul" and not any(map(is_constant, inputs(node))))
