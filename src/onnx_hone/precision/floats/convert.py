"""Make chosen nodes float16, with a Cast wherever the two types meet. Each graph's interface keeps its types."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx_ir import DataType, Node, TensorType, Value

from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import is_constant, static_shape
from onnx_hone.graph.initializers import register_constants
from onnx_hone.graph.nodes import graphs, op, walk
from onnx_hone.precision.floats.slots import FLOAT, HALF, TAKE_ANY_FLOAT, Slots, set_result_type
from onnx_hone.rewrite.editor import Editor


def convert(chosen: Mapping[Node, Slots], g: Editor) -> int:
    """Returns how many Casts it added."""
    twins: dict[Value, Value] = {}

    def twin(value: Value, kind: DataType) -> Value:
        if value not in twins:
            twins[value] = _half_constant(value, g) if is_constant(value) else g.cast(value, kind)
        return twins[value]

    nodes, halved = list(walk(g.model.graph)), set[Value]()
    for node in nodes:
        slots = chosen.get(node, Slots((), ()))
        for index, value in enumerate(node.inputs):
            if value is not None and op(node) not in TAKE_ANY_FLOAT and (index in slots.inputs) != (value in halved):
                g.set_input(node, index, twin(value, FLOAT if value in halved else HALF))
        if slots.outputs:
            set_result_type(node)
        for index in slots.outputs:
            node.outputs[index].type = TensorType(HALF)
            halved.add(node.outputs[index])
    for graph in graphs(g.model.graph):
        for value in dict.fromkeys(value for value in graph.outputs if value in halved):
            g.take_over_output(value, twin(value, FLOAT))
    for node in nodes:
        if op(node) == "Constant" and node.outputs[0] in twins and not use_count(node.outputs[0]):
            g.remove(node)
    register_constants(g.model.graph, g.value_names)
    return sum(not is_constant(value) for value in twins)


def _half_constant(value: Value, g: Editor) -> Value:
    half = g.computed(np.asarray, value, dtype=HALF, shape=static_shape(value))
    half.name = half.name or g.value_names.fresh(f"{value.name}_float16")
    return half
