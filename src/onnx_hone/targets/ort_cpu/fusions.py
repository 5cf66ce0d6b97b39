"""ONNX Runtime's own operators, where its CPU kernels for them measure faster than those for the standard's."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import op, operand
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.patterns.activations import gelu_at

# With fewer tokens the fused kernel gains nothing. With a mask it even loses.
_FEWEST_TOKENS, _FEWEST_MASKED_TOKENS = 128, 512


@rule("Gelu", "Erf", exactness=ROUNDING, level=2)
def fuse_cpu_gelu(anchor: Node, g: Builder) -> Replacement:
    """An exact Gelu becomes ONNX Runtime's own, whose kernel is faster than the standard's on some processors."""
    last, found = gelu_at(anchor)
    require(found.approximate == "none" and dtype(found.x) == DataType.FLOAT, "it is approximated, or no float32")
    return {last.outputs[0]: g.op("Gelu", found.x, domain=MICROSOFT)}


@rule("Softmax", exactness=ROUNDING, level=2)
def fuse_long_attention(softmax: Node, g: Builder) -> Replacement:
    """Attention becomes MultiHeadAttention if it may have 128 tokens and no mask, or is sure to have 512."""
    from onnx_hone.rules.attention import fused, recognition

    attention = recognition.attention_around(softmax)
    require(dtype(operand(softmax)) == DataType.FLOAT and attention.caches is None, "it has a cache, or is no float32")
    if all(op(step.node) in ("Div", "Mul", *RESHAPES) for step in attention.steps):
        require(min(map(dims.upper, attention.lengths)) >= _FEWEST_TOKENS, "it has too few tokens to gain")
    else:
        require(min(map(dims.lower, attention.lengths)) >= _FEWEST_MASKED_TOKENS, "it may have too few tokens to gain")
        require(g.options.precision is None, "--precision finds the padding by the Softmax")
    return fused.as_multi_head_attention(attention, g)
