"""--quantized-io: the model takes and returns the codes, and its caller quantizes and dequantizes."""

from __future__ import annotations

import json
from typing import Any

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph import edges
from onnx_hone.graph.facts import is_float, maybe_shape
from onnx_hone.graph.initializers import register_constants
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand
from onnx_hone.graph.perms import Perm
from onnx_hone.interface.channels import new_layout
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Bridge, Journal
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT

METADATA_PREFIX = "quantized_io"
_CODE_BITS = (8, 16)


class _StaysFloat(Exception):
    """Says why an input or an output is left as it is."""


@graph_pass("quantized_io", exactness=EXACT)
def quantize_io(g: Editor) -> None:
    """Remove the Q behind each input and the DQ in front of each output."""
    model, graph, journal = g.model, g.model.graph, g.journal
    fed = [value for value in graph.inputs if not value.is_initializer()]
    readers = (reader for value in fed for reader in value.consumers())
    if {Q, DQ}.isdisjoint(map(op, (*readers, *(value.producer() for value in graph.outputs)))):
        raise HoneError(
            "--quantized-io needs a Q behind an input or a DQ in front of an output, and the model has none"
        )
    for is_input, interface in ((True, fed), (False, dict.fromkeys(graph.outputs))):
        for value in filter(is_float, interface):
            name = value.name or ""
            try:
                quantization = (_quantize_input if is_input else _quantize_output)(value, g)
            except _StaysFloat as reason:
                journal.warn(f"{'Input' if is_input else 'Output'} '{name}' stays float: {reason}.")
            else:
                layout = new_layout(name, len(maybe_shape(value) or ()), g.options)
                _record(name, is_input, quantization, layout, model, journal)
    register_constants(graph, g.value_names)


def _quantize_input(value: Value, g: Editor) -> Quantization:
    readers = [reader for reader in value.consumers() if op(reader) not in ("Shape", "Size")]
    if value.is_graph_output() or not readers or any(op(q) != Q or q.inputs[0] is not value for q in readers):
        raise _StaysFloat("not only a Q reads it" if readers else "no Q reads it")
    quantization, *others = map(_parameters, readers)
    if any(other != quantization for other in others):
        raise _StaysFloat("its Qs have different parameters")
    value.type = ir.TensorType(quantization.code_type)
    for q in readers:
        codes = q.outputs[0]
        if codes.is_graph_output():
            g.take_over_output(codes, _copy_of(value, q, g))
        g.take_over_readers(codes, value)
        _remove_if_unread(q, g)
    return quantization


def _quantize_output(value: Value, g: Editor) -> Quantization:
    dq = value.producer()
    if dq is None or op(dq) != DQ:
        raise _StaysFloat("no DQ makes it")
    quantization, codes = _parameters(dq), operand(dq)
    if codes.producer() is None or codes.is_graph_output():  # Its own name is taken.
        codes = _copy_of(codes, dq, g)
    g.take_over_output(value, codes, g.value_names.fresh(f"{value.name}_dequantized"))
    _remove_if_unread(dq, g)
    return quantization


def _parameters(node: Node) -> Quantization:
    try:
        quantization = Quantization.of(node)
    except Unproved:
        raise _StaysFloat("its scale or zero point is not a constant") from None
    if not quantization.code_type.is_integer() or quantization.code_type.bitwidth not in _CODE_BITS:
        raise _StaysFloat(f"its codes are {quantization.code_type.name.lower()}, not 8-bit or 16-bit integers")
    return quantization


def _copy_of(value: Value, place: Node, g: Editor) -> Value:
    """It stands in the graph of `place`, which may be a subgraph."""
    identity = Node("", "Identity", [value], version=g.opset or None)
    g.insert([identity], before=place)
    identity.outputs[0].type = value.type
    return identity.outputs[0]


def _remove_if_unread(node: Node | None, g: Editor) -> None:
    if node is not None and node.graph is not None and not any(map(edges.use_count, node.outputs)):
        sources = [value.producer() for value in inputs(node)]
        g.remove(node)
        for source in sources:
            if op(source) == "Constant":
                _remove_if_unread(source, g)


def _as_json(quantization: Quantization, layout: Perm) -> dict[str, Any]:
    """The parameters as the caller needs them, whose tensor has this layout. That is empty if the rank is unknown."""
    arrays = {"scale": quantization.scale.astype(float), "zero_point": quantization.zero_point}
    if quantization.axis is None:
        return {key: array.item() for key, array in arrays.items()}
    axis = layout.index(quantization.axis) if layout else quantization.axis
    if not quantization.block_size:
        return {key: array.tolist() for key, array in arrays.items()} | {"axis": axis}
    lists = {key: (array.transpose(layout) if layout else array).tolist() for key, array in arrays.items()}
    return lists | {"axis": axis, "block_size": quantization.block_size}


def _record(
    name: str, is_input: bool, quantization: Quantization, layout: Perm, model: ir.Model, journal: Journal
) -> None:
    parameters = _as_json(quantization, layout)
    model.metadata_props.update({f"{METADATA_PREFIX}.{name}.{key}": json.dumps(v) for key, v in parameters.items()})

    kind, code_type = "input" if is_input else "output", quantization.code_type.name.lower()
    journal.details.setdefault("quantized_io", []).append({"name": name, "kind": kind, "type": code_type, **parameters})
    told = ", ".join(f"{key.replace('_', ' ')} {number}" for key, number in parameters.items())
    journal.changes.append(f"{kind.capitalize()} '{name}' is now {code_type}, with {told}")
    journal.bridges.append(Bridge(name, is_input, quantization.to_codes, quantization.to_values))
