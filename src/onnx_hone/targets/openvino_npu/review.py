"""Tell what became of each pair, and what the NPU will not like."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.ranges import grid_range
from onnx_hone.errors import Unproved, attempt
from onnx_hone.graph.facts import FLOAT16_MAX, is_constant
from onnx_hone.graph.nodes import DQ, Q, op, operand, walk
from onnx_hone.options import Options
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.targets.openvino_npu.decisions import Decision, QdqPair
from onnx_hone.targets.sizes import free_sizes


@graph_pass(exactness=None)
def review_pairs(g: Editor) -> None:
    """Report the pairs that stay, and warn of the ranges that overflow float16."""
    pairs = g.journal.details.setdefault("pairs", [])
    overflows = list(g.journal.details.get("float16_overflows", ()))
    for node in walk(g.model.graph):
        if op(node) == DQ and operand(node).is_graph_input():
            pairs.append(Decision(True, 1, "its DQ reads a graph input").to_json(operand(node), node))
        elif op(node) == Q and node.outputs[0].is_graph_output():
            pairs.append(Decision(True, 1, "its Q makes a graph output").to_json(operand(node), None))
        elif op(node) == DQ and (pair := attempt(QdqPair.making, node.outputs[0])):
            pairs += pair.to_json({reader: _why_it_stays(pair, reader, g.options) for reader in pair.readers})
        if (op(node) == Q or (op(node) == DQ and not made_by(operand(node), Q))) and overflows_float16(node):
            overflows.append(operand(node).name)
    if overflows := list(dict.fromkeys(overflows)):
        g.journal.details["float16_overflows"] = overflows
        others = f" and of {len(overflows) - 1} more tensors" if overflows[1:] else ""
        g.journal.warn(
            f"The range of '{overflows[0]}'{others} exceeds {FLOAT16_MAX:,.0f} and overflows the NPU's float16."
        )


@graph_pass(exactness=None)
def warn_of_free_sizes(g: Editor) -> None:
    if free := free_sizes(g.model):
        g.journal.warn(f"The NPU compiler needs fixed sizes, but {free}.")


def overflows_float16(node: Node) -> bool:
    """A constant counts with the values that it has, and any other tensor with all that its codes can stand for."""
    try:
        largest = grid_range(Quantization.of(node)).magnitude
        if largest > FLOAT16_MAX and op(node) == DQ and is_constant(operand(node)):
            largest = abs(real_constant(node.outputs[0]).astype(float)).max(initial=0)
    except Unproved:
        return False
    return bool(largest > FLOAT16_MAX)


def _why_it_stays(pair: QdqPair, reader: Node | None, options: Options) -> Decision:
    decision = pair.decide(reader, options.quantized_io)
    return (
        decision if decision.kept else Decision(True, decision.rule, f"{decision.reason}, but it could not be stripped")
    )
