"""Mend what exporters get wrong without changing what a model means, and refuse what has no meaning."""

from __future__ import annotations

import graphlib

import onnx_ir as ir
from onnx_ir import DataType, Graph, Node

from onnx_hone.errors import HoneError
from onnx_hone.graph.names import CARRIED, Names, node_names, value_names
from onnx_hone.graph.nodes import graphs, label, op, subgraphs, walk
from onnx_hone.graph.order import sort
from onnx_hone.graph.schemas import NEWEST_OPSET, signature_of
from onnx_hone.wording import plural

_TYPE_ATTRIBUTES = ("to", "output_dtype")


def repair(model: ir.Model) -> bool:
    """Returns whether it mended something for which ONNX Runtime would refuse the file."""
    imports, renamed = model.opset_imports, False
    if "ai.onnx" in imports:
        imports.setdefault("", imports.pop("ai.onnx"))
    scopes = graphs(model.graph)
    names = node_names(model)
    for graph in scopes:
        graph.name = graph.name or ("main" if graph is model.graph else "body")
        _check_text(*imports, *graph.initializers, *(value.name for value in graph.inputs))
        _check_outputs(graph)
        seen = set()
        for node in graph:
            node.version = imports.get(node.domain)
            _check_node(node)
            if node.name and node.name in seen:  # ONNX Runtime refuses two nodes of one name.
                node.name, renamed = names.fresh(node.name), True
            seen.add(node.name)
    if len(scopes) > 1:
        _rename_shadows(model.graph, set(), value_names(model))
    try:
        sort(model.graph)
    except ValueError as error:
        raise HoneError(f"the graph has a cycle, through node '{label(_on_a_cycle(model.graph))}'") from error
    return renamed


def _rename_shadows(graph: Graph, outer: set[str | None], names: Names) -> None:
    """A subgraph's value gives up the name of an outer one, even a later one, which a rule may make it read."""
    results = (output for node in graph for output in node.outputs)
    defined = dict.fromkeys((*graph.inputs, *graph.initializers.values(), *results))
    for value in defined:
        if value.name and value.name in outer:
            value.name = names.fresh(value.name)
    own = {value.name for value in defined} - outer
    outer |= own
    for node in graph:
        for body in subgraphs(node):
            _rename_shadows(body, outer, names)
    outer -= own


def _check_text(*names: object) -> None:
    if bytes in map(type, names):  # As which protobuf gives a string that it cannot decode.
        raise HoneError("a name in it is not valid UTF-8, so the file is damaged")


def _check_outputs(graph: Graph) -> None:
    for value in graph.outputs:
        if value.producer() is None and not value.is_graph_input() and not value.is_initializer():
            raise HoneError(f"no node of graph '{graph.name}' makes its output '{value.name}'")


def _check_node(node: Node) -> None:
    _check_text(node.op_type, node.name, node.domain, *node.attributes.data, *(value.name for value in node.outputs))
    for value in node.inputs:
        if value is not None and value.producer() is None and not (value.is_graph_input() or value.is_initializer()):
            raise HoneError(f"node '{label(node)}' reads '{value.name}', which nothing makes")
    signature = signature_of(node)
    if signature is None or (node.version or 0) > NEWEST_OPSET:
        return
    fault = None
    if len(node.inputs) not in signature.input_counts:
        fault = f"has {plural(len(node.inputs), 'input')}, which that operator does not allow"
    elif not node.outputs:
        fault = "has no output"
    elif missing := signature.required.difference(node.attributes.data):
        fault = f"lacks the attribute '{min(missing)}'"
    for name, attr in node.attributes.data.items():
        if attr.is_ref() or (signature.attributes.get(name, attr.type) != attr.type and attr.doc_string != CARRIED):
            fault = f"has an attribute '{name}' of the wrong type"
        elif name in _TYPE_ATTRIBUTES and isinstance(attr.value, int) and attr.value not in list(DataType):
            fault = f"names the unknown type {attr.value}"
    if fault:
        raise HoneError(f"node '{label(node)}' ({op(node)}) {fault}")


def _on_a_cycle(main: Graph) -> Node:
    needs = {node: [p for inner in walk([node]) for p in inner.predecessors()] for node in walk(main)}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1][0]
    return main[0]
