"""Count what a model is made of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.units import is_unit, runs_in_float
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.names import CARRIED
from onnx_hone.graph.nodes import DQ, Q, inputs, op, walk
from onnx_hone.io.slots import tensor_slots
from onnx_hone.report.schema import Census, InputOrOutput
from onnx_hone.rules.layout.cost import transposed_elements


def census(model: ir.Model, path: object, size: int) -> Census:
    """Of a model, which takes `size` bytes at `path`."""
    nodes = [node for node in walk(model.graph) if node.domain != CARRIED]
    operators = Counter(map(op, nodes))
    weights: Counter[str] = Counter()
    for _, tensor, _ in tensor_slots(model):
        weights[tensor.dtype.name.lower()] += tensor.nbytes
    is_quantized = operators[Q] or operators[DQ]
    in_float = list(filter(runs_in_float, nodes)) if is_quantized else []
    transposes, moved = transposed_elements(model)
    return {
        "path": None if path is None else str(path),
        "bytes": size,
        "ir_version": model.ir_version,
        "opsets": dict(model.opset_imports),
        "inputs": [_end(value) for value in model.graph.inputs if not is_constant(value)],
        "outputs": [_end(value) for value in model.graph.outputs],
        "nodes": len(nodes),
        "operators": dict(sorted(operators.items())),
        "weight_bytes": dict(weights.most_common()),
        "quantize_nodes": operators[Q],
        "dequantize_nodes": operators[DQ],
        "units": sum(map(is_unit, nodes)) if is_quantized else 0,
        "outside_units": len(in_float),
        "float_between_quantized": len(_between_quantized(nodes).intersection(in_float)) if in_float else 0,
        "transposes": transposes,
        "transposed_elements": moved,
    }


def _end(value: Value) -> InputOrOutput:
    kind = "unknown" if value.dtype is None else value.dtype.name.lower()
    if isinstance(value.type, ir.SequenceType | ir.OptionalType):
        kind = f"{'sequence' if isinstance(value.type, ir.SequenceType) else 'optional'}({kind})"
    return {
        "name": value.name,
        "type": kind,
        "shape": None if value.shape is None else declared_sizes(value),
        "has_default": value.is_graph_input() and value.is_initializer(),
    }


def _between_quantized(nodes: list[Node]) -> set[Node]:
    """The nodes on a path from the DQ of an activation to a Q."""
    after: set[Node | None] = set()
    for node in nodes:
        if (op(node) == DQ and not is_constant(node.inputs[0])) or not after.isdisjoint(_producers(node)):
            after.add(node)
    before: set[Node | None] = set()
    for node in reversed(nodes):
        if op(node) == Q or node in before:
            before.update(_producers(node))
    return {node for node in nodes if node in after and node in before}


def _producers(node: Node) -> Iterable[Node | None]:
    return (value.producer() for value in inputs(node))
