"""The type of the codes in the pairs that stay."""

from __future__ import annotations

import functools

from onnx_ir import DataType, Node

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.nodes import DQ, Q, op, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.grids import input_grid, retyped
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import EXACT, Replacement
from onnx_hone.targets.openvino_npu.decisions import QdqPair


# A pass, so that no pair is judged while its neighbour has one type and it has the other.
@graph_pass(exactness=EXACT, keeps_units=False)
def int8_to_uint8(g: Editor) -> None:
    """Activations of int8, which OpenVINO's low-precision transforms get wrong, become uint8 with the same values."""
    for dq in [node for node in walk(g.model.graph) if op(node) == DQ]:
        g.rewrite(dq, functools.partial(_unsigned, dq, g))


def _unsigned(dq: Node, g: Builder) -> Replacement:
    pair, grid = QdqPair.making(dq.outputs[0]), input_grid(dq.outputs[0])
    if grid is None or grid.code_type != DataType.INT8:
        raise Unproved("it does not have int8 codes with one scale")
    rules = {pair.decide(reader, g.options.quantized_io).rule for reader in pair.readers}
    require(rules.isdisjoint((1, 4)), "it belongs to a constant, to the interface, or converts another type")
    require(all(op(reader) != Q for reader in pair.readers), "a Q reads it, which would then convert its type")
    return round_trip(g, pair.source, retyped(grid, DataType.UINT8, g))
