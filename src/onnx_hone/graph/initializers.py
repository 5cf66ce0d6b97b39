"""Keep a graph's list of initializers in step with the constants that its nodes read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.graph.edges import has_meta, use_count
from onnx_hone.graph.names import Names
from onnx_hone.graph.nodes import graphs, values
from onnx_hone.graph.schemas import signature_of

_ANNOTATION = "quant_parameter_tensor_names"  # Where onnx-ir keeps it.


def drop_unread_initializers(main: Graph) -> None:
    """One that a `quantization_annotation` names stays."""
    scopes = graphs(main)
    unread = [v for graph in scopes for v in graph.initializers.values() if not use_count(v) and not v.is_graph_input()]
    annotations = (value.meta.get(_ANNOTATION) for value in (values(main) if unread else ()) if has_meta(value))
    named = {name for annotation in annotations if annotation for name in annotation.values()}
    for value in unread:
        if value.graph is not None and value.name and value.name not in named:
            del value.graph.initializers[value.name]


def register_constants(main: Graph, names: Names) -> None:
    """Make new constants initializers of the main graph, where every subgraph sees them. Drop the unread ones."""
    drop_unread_initializers(main)
    for graph in graphs(main):
        for node in graph:
            for index, operand in enumerate(node.inputs):
                if operand is None or operand.const_value is None or operand.producer() or operand.is_graph_input():
                    continue
                if operand.graph is not main and operand.graph is not graph:
                    _hoist(operand, node, index, main, names)


def _hoist(value: Value, reader: Node, index: int, main: Graph, names: Names) -> None:
    if value.is_graph_output():  # Of an enclosing subgraph: such a constant is never shared with another scope.
        return
    if value.graph is not None and value.name:
        del value.graph.initializers[value.name]
    value.name = names.for_outer_scope(value.name) if value.name else names.fresh(_name_after(reader, index))
    main.initializers.add(value)


def _name_after(reader: Node, index: int) -> str:
    signature = signature_of(reader)
    formals = list(signature.inputs) if signature else []
    return f"{reader.outputs[0].name}_{formals[index] if index < len(formals) else index}"


@contextlib.contextmanager
def initializers_unlisted(model: ir.Model) -> Iterator[None]:
    """For IR version 3, which must list every initializer as an input: hide those while the graph is rewritten."""
    graph = model.graph
    if model.ir_version >= 4:
        yield
        return
    places = {value.name: place for place, value in enumerate(graph.inputs)}
    graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
    yield
    if model.ir_version >= 4:  # A later opset has raised it.
        return
    for value in graph.initializers.values():
        if value.const_value is not None:
            value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(value.const_value.shape.numpy())
    listed = dict.fromkeys([*graph.inputs, *graph.initializers.values()])
    graph.inputs[:] = sorted(listed, key=lambda value: places.get(value.name, len(places)))
