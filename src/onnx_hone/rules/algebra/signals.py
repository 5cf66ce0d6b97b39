"""Convolutions over one axis, as in audio models, run as those over an image that is one pixel high."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import dtype, is_constant, shape, static_shape
from onnx_hone.graph.nodes import attribute, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rewrite.target import Form

_BLOCK = 16  # The channels that ONNX Runtime's widest x86 kernels take at once.
_SHORTEST = 32  # Reordering the channels of a shorter signal costs more than those kernels gain.
_ONE_FOR_EACH_AXIS = ("dilations", "kernel_shape", "strides")


@rule("Conv", exactness=ROUNDING, level=2)
def conv1d_to_conv2d(conv: Node, g: Builder) -> Replacement:
    """A float 1-D Conv with channels in multiples of 16 becomes a 2-D Conv of height 1, which CPUs run faster.

    The Unsqueezes and Squeezes around it copy nothing, and those between neighbours cancel.
    """
    weight, groups = operand(conv, 1), attribute(conv, "group")
    require(g.prefers(Form.CONV1D_AS_CONV2D), "the target does not gain from it")
    require(is_constant(weight) and dtype(weight) == DataType.FLOAT, "its weight is not a float32 constant")
    require(len(shape(weight)) == 3, "it does not work over one axis")
    require(dims.upper(shape(conv.outputs[0])[2]) >= _SHORTEST, "its signal is too short to gain")
    require(is_cheap_to_change(weight), "other nodes read its weight")
    outputs, inputs, width = static_shape(weight)
    is_depthwise = inputs == 1 and outputs == groups
    require(width > 1, "its kernel is 1 wide")
    require(
        not (outputs % _BLOCK if is_depthwise else inputs % _BLOCK or outputs % (_BLOCK * groups)),
        "its channels are not in multiples of 16",
    )
    before, after = attribute(conv, "pads", (0, 0))
    arguments = {name: [1, *attribute(conv, name)] for name in _ONE_FOR_EACH_AXIS if name in conv.attributes}
    pads = [0, before, 0, after] if "pads" in conv.attributes else None
    kernel = g.computed(lambda array: array, weight, dtype=DataType.FLOAT, shape=(outputs, inputs, 1, width))
    return g.Squeeze(g.like(conv, g.Unsqueeze(operand(conv), axes=[2]), kernel, pads=pads, **arguments), axes=[2])
