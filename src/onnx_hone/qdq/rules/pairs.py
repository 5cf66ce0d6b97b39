"""Remove what a Q makes needless."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.nodes import DQ, Q, attribute, operand
from onnx_hone.qdq.quantization import Quantization
from onnx_hone.qdq.units import is_redundant_clamp
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.match import made_by, producer
from onnx_hone.rewrite.rule import EXACT, Replacement, rule


@rule(Q, exactness=EXACT)
def dq_q_round_trip(q: Node, g: Builder) -> Replacement:
    """Q(DQ(codes))  ->  codes, where both have the same parameters and every code survives. Two equal pairs in a row
    become one.
    """
    dq = producer(q.inputs[0], DQ)
    codes, quantization = operand(dq), Quantization.of(q)
    require(quantization == Quantization.of(dq))
    source = made_by(codes, Q)
    is_finite = source is not None and attribute(source, "saturate", 1)
    return codes if (quantization.keeps_finite_codes if is_finite else quantization.keeps_codes) else None


@rule("Relu", "Clip", exactness=EXACT)
def clamp_before_q(clamp: Node, g: Builder) -> Replacement:
    """A Relu or Clip in front of a Q that saturates at least as tightly goes."""
    return operand(clamp) if is_redundant_clamp(clamp) else None
