"""Keep ONNX Runtime from fusing a residual Add with its normalization, which on the CPU takes three times as long."""

from __future__ import annotations

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import dtype, fixed, rank, shape
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rewrite.target import Form
from onnx_hone.rules.algebra.patterns.norms import norm
from onnx_hone.rules.algebra.patterns.view import PLAIN

_SHORTEST_ROW = 32


@rule("LayerNormalization", "Sqrt", "Pow", exactness=EXACT, level=2)
def residual_as_sum(anchor: Node, g: Builder) -> Replacement:
    """The Add in front of a layer normalization becomes a Sum, so ONNX Runtime picks no slower fused kernel."""
    require(_gains_from_a_sum(g), "the model is not for ONNX Runtime's CPU")
    total, most_readers = _normalized(anchor)
    add = producer(total, "Add")
    require(dtype(total) == DataType.FLOAT, "it is no float32")
    is_fusable = rank(total) == 3 and all(shape(term) == shape(total) for term in inputs(add))
    require(is_fusable and use_count(total) <= most_readers, "ONNX Runtime would not fuse it")
    require(add.graph is anchor.graph, "the sum is in another graph")
    require(fixed(shape(total)[-1:])[0] >= _SHORTEST_ROW, "its rows are too short to gain")
    return {total: g.Sum(*inputs(add))}


@rule("LayerNormalization", "Sqrt", "Pow", exactness=EXACT, level=2)
def residual_as_add(anchor: Node, g: Builder) -> Replacement:
    """A Sum of two in front of a layer normalization becomes an Add, which the back ends for GPUs and NPUs fuse."""
    require(not _gains_from_a_sum(g), "the model is for ONNX Runtime's CPU")
    total, _ = _normalized(anchor)
    node = producer(total, "Sum")
    require(len(node.inputs) == 2 and node.graph is anchor.graph, "it has no two operands, or is in another graph")
    return {total: g.Add(*inputs(node))}


def _gains_from_a_sum(g: Builder) -> bool:
    return g.prefers(Form.RESIDUAL_AS_SUM) and g.options.precision != "float16"


def _normalized(anchor: Node) -> tuple[Value, int]:
    """The input, and how many of the normalization's nodes may read it."""
    if op(anchor) == "LayerNormalization":
        return operand(anchor), 1
    _, found = PLAIN.first_match(anchor, norm)
    require(found.form == "layer", "it is no layer normalization")
    return found.x, sum(op(reader) in ("ReduceMean", "Sub") for reader in found.x.consumers())
