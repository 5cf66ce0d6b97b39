"""Small direct edits, for changes that alter what a graph computes and so cannot go through the rewriter."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.graph.edges import set_input
from onnx_hone.graph.facts import Array
from onnx_hone.graph.names import value_names
from onnx_hone.rewrite.constants import array_tensor, new_constant
from onnx_hone.rewrite.naming import hand_over


class GraphEdits:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self.names = value_names(model)

    def constant(self, array: Array, name: str) -> Value:
        value = new_constant(array_tensor(array))
        value.name = self.names.fresh(name)
        self._model.graph.initializers.add(value)
        return value

    def behind(self, value: Value, op_type: str, *others: Value, domain: str = "", **attributes: Any) -> Value:
        """The output of a new node that reads the value, placed as early as it can be."""
        version = self._model.opset_imports.get(domain)
        node = ir.node(op_type, [value, *others], attributes, domain=domain, name="", version=version)
        node.outputs[0].name = self.names.fresh(f"{value.name}_{op_type}")
        graph, producer = value.graph, value.producer()
        assert graph is not None
        if producer is not None:
            producer.append(node)
        elif len(graph):
            graph[0].prepend(node)
        else:
            graph.append(node)
        infer(node)
        return node.outputs[0]

    def cast(self, value: Value, to: DataType) -> Value:
        return self.behind(value, "Cast", to=int(to))

    @staticmethod
    def take_over_readers(old: Value, new: Value) -> None:
        """Every node but the one that makes the new value reads it instead of the old one."""
        for reader, index in old.uses():
            if reader is not new.producer():
                set_input(reader, index, new)

    @staticmethod
    def take_over_output(old: Value, new: Value) -> None:
        """If the old value is an output of its graph, the new one takes its place, name and declared shape."""
        graph = old.graph
        if graph is None or not old.is_graph_output():
            return
        graph.outputs[:] = [new if value is old else value for value in graph.outputs]
        new.shape = old.shape
        if not old.is_graph_input():
            hand_over(old, new, new.name)
