"""The operators that ONNX Runtime's optimizer fuses in diffusion models, and runs only on GPUs, spelled out."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, fixed, rank, shape
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, operand
from onnx_hone.graph.perms import to_channels_first, to_channels_last
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.fused_layers import as_type, gelu, plus
from onnx_hone.rules.forms.normalizations import group_normalized
from onnx_hone.rules.structure.slices import sliced

_EPSILON = 1e-5


@rule(f"{MICROSOFT}.GroupNorm", f"{MICROSOFT}.SkipGroupNorm", exactness=ROUNDING, keeps_units=False)
def spell_out_microsoft_group_norm(node: Node, g: Builder) -> Replacement:
    """GroupNorm and SkipGroupNorm become the Adds, a normalization between Transposes, and the activation."""
    total, skip, is_last = operand(node), maybe_input(node, 3), attribute(node, "channels_last", 1)
    if skip is not None:
        require(is_last, "ONNX Runtime takes a skip only with the channels last")
        total = g.Add(total, g.Unsqueeze(skip, axes=[1, 2]) if rank(skip) == 2 else skip)
        total = plus(total, maybe_input(node, 4), g)
    x = _channels_first(total, g) if is_last else total
    scale, bias = (as_type(operand(node, index), dtype(x), g) for index in (1, 2))
    result = group_normalized(x, scale, bias, attribute(node, "groups"), attribute(node, "epsilon", _EPSILON), g)
    result = g.Mul(result, g.Sigmoid(result)) if attribute(node, "activation") else result
    return [_channels_last(result, g) if is_last else result, total][: len(node.outputs)]


@rule(f"{MICROSOFT}.NhwcConv", exactness=EXACT, keeps_units=False)
def nhwc_conv_to_conv(node: Node, g: Builder) -> Replacement:
    """NhwcConv becomes a Conv between Transposes. Its weight has the channels last too."""
    x, weight = (_channels_first(operand(node, index), g) for index in (0, 1))
    arguments = {name: found.value for name, found in node.attributes.items()}
    return _channels_last(g.Conv(x, weight, maybe_input(node, 2), **arguments), g)


@rule(f"{MICROSOFT}.BiasSplitGelu", exactness=ROUNDING, keeps_units=False)
def spell_out_gated_gelu(node: Node, g: Builder) -> Replacement:
    """BiasSplitGelu becomes an Add, and the product of its first half with the Gelu of its second."""
    x, (width,) = g.Add(*inputs(node)), fixed(shape(operand(node, 1)))
    left, right = (sliced(g, x, {2: (start, start + width // 2, 1)}) for start in (0, width // 2))
    return g.Mul(left, gelu(right, False, g))


@rule(f"{MICROSOFT}.BiasAdd", exactness=ROUNDING, keeps_units=False)
def spell_out_bias_add(node: Node, g: Builder) -> Replacement:
    """BiasAdd becomes two Adds."""
    x, bias, skip = inputs(node)
    return g.Add(g.Add(x, bias), skip)


def _channels_first(x: Value, g: Builder) -> Value:
    return g.Transpose(x, perm=to_channels_first(rank(x)))


def _channels_last(x: Value, g: Builder) -> Value:
    return g.Transpose(x, perm=to_channels_last(rank(x)))
