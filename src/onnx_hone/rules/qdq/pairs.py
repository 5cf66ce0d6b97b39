"""Remove what changes no code."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.analysis.match import broadcasts_into, made_by, operands_where, producer
from onnx_hone.analysis.quantization import Quantization, quantized_constant, real_constant
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import absorbs
from onnx_hone.errors import require
from onnx_hone.graph.facts import SMALL_BYTES, byte_size
from onnx_hone.graph.nodes import DQ, Q, attribute, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.algebra.identities import require_same_zeros

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@rule(Q, exactness=EXACT)
def dq_q_round_trip(q: Node, g: Builder) -> Replacement:
    """Q(DQ(codes))  ->  codes, where both have the same parameters and every code survives. Two equal pairs in a row
    become one.
    """
    dq = producer(q.inputs[0], DQ)
    codes, quantization = operand(dq), Quantization.of(q)
    require(quantization == Quantization.of(dq), "the DQ has another scale, zero point or type")
    source = made_by(codes, Q)
    is_finite = source is not None and attribute(source, "saturate", 1)
    require(
        quantization.keeps_finite_codes if is_finite else quantization.keeps_codes,
        "some codes would not survive the DQ and the Q",
    )
    return codes


@rule("Relu", "Clip", exactness=EXACT)
def clamp_before_q(clamp: Node, g: Builder) -> Replacement:
    """A Relu or Clip is removed if all its readers are Qs that saturate at least as tightly."""
    clamped = clamp.outputs[0]
    require(not clamped.is_graph_output(), "its result is a graph output")
    require(
        all(absorbs(reader, clamp) for reader in clamped.consumers()),
        "one of its readers is not a Q that saturates at least as tightly",
    )
    is_guard = Ranges.nearby(clamped).low > 0 and comes_near_a_pole(clamped)
    require(not is_guard, "it keeps a divisor from 0, which matters again where its Q is stripped")
    return operand(clamp)


@rule(*_NEUTRAL, exactness=EXACT)
def neutral_quantized_operand(node: Node, g: Builder) -> Replacement:
    """x + 0, x - 0, x * 1, x / 1  ->  x, where the number is a quantized constant."""

    def is_neutral(value: Value) -> bool:
        codes, _ = quantized_constant(value)
        return byte_size(codes) <= SMALL_BYTES and bool((real_constant(value) == _NEUTRAL[op(node)]).all())

    x, neutral = operands_where(node, is_neutral, "a quantized constant that changes nothing")
    require(broadcasts_into(neutral, x), "the constant may broadcast the result to a larger shape")
    require_same_zeros(node, g)
    return x


@rule("IsNaN", exactness=EXACT)
def nan_test_of_codes(test: Node, g: Builder) -> Replacement:
    """IsNaN(DQ(codes))  ->  false, for integer codes. An NPU without floats cannot run the test."""
    dq = producer(test.inputs[0], DQ)
    quantization = Quantization.of(dq)
    require(quantization.code_type.is_integer(), "its codes are floats, which may be NaN")
    require(quantization.is_increasing and not quantization.extras, "its scale is not a plain positive number")
    return g.Expand(g.constant(False, test.outputs[0]), g.Shape(operand(dq)))
