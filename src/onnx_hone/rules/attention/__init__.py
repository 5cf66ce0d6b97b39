"""Attention and rotary embeddings are recognized once, and written in the form that the target prefers.

Most runs prefer them spelled out, so the rules import the rest late.
"""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.nodes import permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, group, rule
from onnx_hone.rewrite.target import Form

_FIRST_STANDARD = 23  # The opset that adds Attention and RotaryEmbedding.


@rule("Softmax", exactness=ROUNDING, level=2)
def fuse_attention(softmax: Node, g: Builder) -> Replacement:
    """Softmax(scale * Q @ transposed K + masks) @ V  ->  MultiHeadAttention, or Attention from opset 23"""
    _require_fused_form(g)
    from onnx_hone.rules.attention import fused, recognition

    write = fused.as_multi_head_attention if g.prefers(Form.MICROSOFT_ATTENTION) else fused.as_standard_attention
    return write(recognition.attention_around(softmax), g)


@rule("Concat", exactness=ROUNDING, level=2)
def fuse_rotary_embedding(concat: Node, g: Builder) -> Replacement:
    """x * cos + Concat(-second half of x, first half) * sin  ->  RotaryEmbedding"""
    _require_fused_form(g)
    from onnx_hone.rules.attention import rotary

    write = rotary.as_microsoft_operator if g.prefers(Form.MICROSOFT_ATTENTION) else rotary.as_standard_operator
    return write(rotary.rotation_around(concat), g)


@rule("Transpose", exactness=EXACT, level=2)
def transpose_batches_in_place(transpose: Node, g: Builder) -> Replacement:
    """A Transpose of the last two axes loses the Reshapes that merge batch and heads for it and split them again."""
    require(permutation(transpose) == (0, 2, 1), "it does not swap the last two of three axes")
    from onnx_hone.rules.attention.heads import without_merged_batch

    return without_merged_batch(transpose, g)


@rule("Einsum", exactness=ROUNDING, level=2)
def einsum_as_matmul(einsum: Node, g: Builder) -> Replacement:
    """An Einsum that multiplies the matrices of two computed tensors becomes a MatMul between Transposes."""
    require(g.prefers(Form.MICROSOFT_ATTENTION), "the target does not prefer ONNX Runtime's attention")
    from onnx_hone.rules.attention.einsum import as_matmul

    return as_matmul(einsum, g)


def _require_fused_form(g: Builder) -> None:
    if not g.prefers(Form.MICROSOFT_ATTENTION):
        require(g.prefers(Form.STANDARD_ATTENTION), "the target prefers attention spelled out")
        require(g.opset >= _FIRST_STANDARD, "the standard has the operator from opset 23")


RULES = group("attention", einsum_as_matmul, transpose_batches_in_place, fuse_rotary_embedding, fuse_attention)
