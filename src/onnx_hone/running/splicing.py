"""Add nodes that watch or change tensors to a copy of a model. They get no facts, as the copy is only run."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.graph import edges
from onnx_hone.graph.names import value_names
from onnx_hone.graph.nodes import walk

WITH_BODIES = ("If", "Loop", "Scan")  # Their bodies can return one more tensor.


def inline_functions(model: ir.Model) -> None:
    """Types are known only outside functions."""
    if model.functions:
        from onnx_ir.passes.common import InlinePass

        InlinePass()(model)
        for node in walk(model.graph):
            node.version = model.opset_imports.get(node.domain)
        infer_model(model)


class Splicer:
    """Each new node follows the one before it, starting from the place last gone to."""

    def __init__(self, model: ir.Model) -> None:
        self._model, self._names = model, value_names(model)
        self._graph: Graph = model.graph
        self._last: Node | None = None

    def go_to(self, graph: Graph, node: Node | None) -> None:
        """Behind the node, or without one to the start of the graph."""
        self._graph, self._last = graph, node

    def go_before(self, node: Node) -> None:
        assert node.graph is not None
        self.go_to(node.graph, next((before for before, one in itertools.pairwise(node.graph) if one is node), None))

    def go_behind(self, value: Value) -> None:
        assert value.graph is not None
        self.go_to(value.graph, value.producer())

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """Of the main graph, for a moment."""
        place = self._graph, self._last
        self.go_to(self._model.graph, None)
        yield
        self.go_to(place[0], place[1] or (self._last if place[0] is self._graph else None))

    def op(self, op_type: str, *operands: Value, **attributes: Any) -> Value:
        node = ir.node(op_type, operands, attributes, name="")
        node.outputs[0].name = self.fresh_name()
        if self._last is not None:
            self._last.append(node)
        elif len(self._graph):
            self._graph[0].prepend(node)
        else:
            self._graph.append(node)
        self._last = node
        return node.outputs[0]

    def constant(self, contents: Any, dtype: Any = np.float32) -> Value:
        tensor = ir.Tensor(np.asarray(contents, dtype))
        value = Value(name=self.fresh_name(), const_value=tensor, type=ir.TensorType(tensor.dtype))
        self._model.graph.initializers.add(value)
        return value

    def interpose(self, value: Value, change: Callable[[Value], Value]) -> Value:
        """Let all that needs the value take its changed form, which also gets its name unless it is an input."""
        uses, graph = value.uses(), value.graph
        assert graph is not None
        self.go_behind(value)
        changed = change(value)
        changed.type, changed.shape = value.type, value.shape
        for reader, index in uses:
            edges.set_input(reader, index, changed)
        if value.producer() is not None:
            value.name, changed.name = changed.name, value.name
            if value.is_graph_output():
                for index in [index for index, output in enumerate(graph.outputs) if output is value]:
                    graph.outputs[index] = changed
        return changed

    def added_output(self, node: Node) -> Value:
        """The output for one more result of each of the node's bodies, which a loop stacks. Goes behind it."""
        for name in ("scan_output_axes", "scan_output_directions"):
            if name in node.attributes:
                node.attributes.add(ir.AttrInt64s(name, [*node.attributes[name].value, 0]))
        node.resize_outputs(len(node.outputs) + 1)
        node.outputs[-1].name = self.fresh_name()
        self.go_behind(node.outputs[-1])
        return node.outputs[-1]

    def fresh_name(self) -> str:
        return self._names.fresh("onnx_hone.added")
