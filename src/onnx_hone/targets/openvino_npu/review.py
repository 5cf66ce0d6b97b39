"""Tell what became of each pair, and what the NPU will not like."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.ranges import grid_range
from onnx_hone.errors import Unproved
from onnx_hone.graph.facts import FLOAT16_MAX, is_constant
from onnx_hone.graph.nodes import DQ, Q, op, operand, walk
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.targets.npu import warn_of_large_constants
from onnx_hone.targets.openvino_npu.decisions import Decision, QdqPair
from onnx_hone.targets.sizes import free_sizes


def record(pair: QdqPair, decisions: Mapping[Node | None, Decision], journal: Journal) -> None:
    entries = (decision.to_json(pair.source, reader) for reader, decision in decisions.items())
    journal.details.setdefault("pairs", []).extend(entries)
    _note_overflow(pair.dq, pair.source, journal)


def _note_overflow(node: Node, tensor: Value, journal: Journal) -> None:
    """A constant counts with the values that it has, and any other tensor with all that its codes can stand for."""
    with contextlib.suppress(Unproved):
        quantization = Quantization.of(node)
        largest = grid_range(quantization).magnitude
        if largest > FLOAT16_MAX and op(node) == DQ and is_constant(operand(node)):
            largest = abs(real_constant(node.outputs[0]).astype(float)).max(initial=0)
        if largest > FLOAT16_MAX:
            journal.details.setdefault("float16_overflows", []).append(tensor.name)


def review(model: ir.Model, options: Options, journal: Journal) -> None:
    pairs = journal.details.setdefault("pairs", [])
    for node in walk(model.graph):
        if op(node) == DQ and operand(node).is_graph_input():
            pairs.append(Decision(True, 1, "its DQ reads a graph input").to_json(operand(node), node))
        elif op(node) == Q and node.outputs[0].is_graph_output():
            pairs.append(Decision(True, 1, "its Q makes a graph output").to_json(operand(node), None))
        elif op(node) == DQ:
            _record_survivor(node, options, journal)
        if (op(node) == DQ and not made_by(operand(node), Q)) or op(node) == Q:
            _note_overflow(node, operand(node), journal)
    if overflows := list(dict.fromkeys(journal.details.get("float16_overflows", ()))):
        others = f" and of {len(overflows) - 1} more tensors" if overflows[1:] else ""
        journal.warn(
            f"The range of '{overflows[0]}'{others} exceeds {FLOAT16_MAX:,.0f} and overflows the NPU's float16."
        )
    warn_of_large_constants(model, journal)
    if free := free_sizes(model):
        journal.warn(f"The NPU compiler needs fixed sizes, but {free}.")


def _record_survivor(dq: Node, options: Options, journal: Journal) -> None:
    with contextlib.suppress(Unproved):
        pair = QdqPair.making(dq.outputs[0])
        decisions = {reader: pair.decide(reader, options.quantized_io) for reader in pair.readers}
        for reader, decision in decisions.items():
            if not decision.kept:
                decisions[reader] = Decision(True, decision.rule, f"{decision.reason}, but it could not be stripped")
        record(pair, decisions, journal)
