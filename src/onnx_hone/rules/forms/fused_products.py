"""ONNX Runtime's own convolutions, products and embeddings, in standard operators."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType, Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, rank
from onnx_hone.graph.nodes import attribute, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.attention.spelled import positions
from onnx_hone.rules.forms.fused_layers import gelu, normalized, plus
from onnx_hone.rules.reshaping import transposed

# The parameters of each activation that can be fused, in the order in which they are stored.
_PARAMETERS = {
    "Clip": ("min", "max"), "Elu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "HardSwish": (),
    "LeakyRelu": ("alpha",), "Relu": (), "Selu": ("alpha", "gamma"), "Sigmoid": (), "Softplus": (), "Softsign": (),
    "Tanh": (), "ThresholdedRelu": ("alpha",),
}  # fmt: skip
_EMBEDDING_EPSILON = 1e-12


@rule("com.microsoft.FusedConv", "com.microsoft.FusedGemm", exactness=ROUNDING, keeps_units=False)
def split_off_activation(node: Node, g: Builder) -> Replacement:
    """FusedConv and FusedGemm become a Conv or a Gemm, and the activation."""
    arguments = {name: found.value for name, found in node.attributes.items() if not name.startswith("activation")}
    result = plus(g.op(node.op_type.removeprefix("Fused"), *node.inputs[:3], **arguments), maybe_input(node, 3), g)
    if not (activation := attribute(node, "activation", "")):
        return result
    require(activation in _PARAMETERS, f"the standard has no activation {activation}")
    names = _PARAMETERS[activation]
    numbers = attribute(node, "activation_params", None) or [attribute(node, f"activation_{name}") for name in names]
    require(len(numbers) >= len(names), "its activation lacks a parameter")
    return g.op(activation, result, **dict(zip(names, numbers, strict=False)))


@rule("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul", exactness=ROUNDING, keeps_units=False)
def spell_out_fused_matmul(node: Node, g: Builder) -> Replacement:
    """FusedMatMul becomes Transposes, a MatMul and a Mul."""
    require(rank(operand(node, 1)) > 1 or not attribute(node, "transA", 0), "ONNX Runtime may ignore its transA")
    product = g.MatMul(*(_transposed_operand(node, operand(node, index), side, g) for index, side in enumerate("AB")))
    alpha = attribute(node, "alpha", 1.0)
    return product if alpha == 1 else g.Mul(product, g.constant(alpha, product))


@rule("com.microsoft.GemmFastGelu", exactness=ROUNDING, keeps_units=False)
def split_off_gelu(node: Node, g: Builder) -> Replacement:
    """GemmFastGelu becomes a MatMul, an Add and the formula with Tanh."""
    return gelu(plus(g.MatMul(operand(node), operand(node, 1)), maybe_input(node, 2), g), True, g)


def _transposed_operand(node: Node, x: Value, side: str, g: Builder) -> Value:
    order: Sequence[int] = range(rank(x))
    if attribute(node, f"transBatch{side}", 0):  # Its first axis goes behind those of the batch.
        require(rank(x) > 2, "it transposes the batch of a matrix")
        order = [*order[1:-1], 0, order[-1]]
    if attribute(node, f"trans{side}", 0):
        order = [*order[:-2], *reversed(order[-2:])]
    return transposed(g, x, order)


@rule("com.microsoft.EmbedLayerNormalization", exactness=ROUNDING, keeps_units=False)
def spell_out_embedding_norm(node: Node, g: Builder) -> Replacement:
    """EmbedLayerNormalization becomes Gathers, Adds and a normalization."""
    tokens, segments, mask, places = (maybe_input(node, index) for index in (0, 1, 7, 8))
    words = g.Gather(operand(node, 2), tokens, axis=0)
    total = g.Add(words, g.Gather(operand(node, 3), places or positions(words, 1, g), axis=0))
    if segments is not None:
        total = g.Add(total, g.Gather(operand(node, 4), segments, axis=0))
    normal = normalized(total, [2], attribute(node, "epsilon", _EMBEDDING_EPSILON), True, g)
    result = g.Add(g.Mul(normal, operand(node, 5)), operand(node, 6))
    zero, one = (g.constant(number, dtype(tokens)) for number in (0, 1))
    counted = g.Mul(tokens, zero) if mask is None else g.Cast(g.Equal(mask, one), to=DataType.INT32)
    return [result, g.ReduceSum(counted, axes=[1], keepdims=0), total][: len(node.outputs)]
