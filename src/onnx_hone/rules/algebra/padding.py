"""Fold a Pad into the operator that can pad by itself."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.facts import fixed, is_float, shape
from onnx_hone.graph.nodes import attribute, number, op, operand, padding
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule


@rule("Conv", exactness=EXACT)
def pad_into_conv(node: Node, g: Builder) -> Replacement:
    """A Pad with zeros becomes the padding of the Conv that reads it."""
    x, filler, pads = _total_padding(node)
    require(filler == 0, "the Pad does not add zeros")
    return g.like(node, x, pads=pads, auto_pad=None)


@rule("AveragePool", "MaxPool", exactness=ROUNDING)
def pad_into_pool(node: Node, g: Builder) -> Replacement:
    """A Pad becomes the padding of an AveragePool if it adds zeros, or of a MaxPool if what it adds never wins.

    The input of a MaxPool must be proved to hold no NaN.
    """
    x, filler, pads = _total_padding(node)
    require(is_float(x), "it does not work on floats")
    require(len(node.outputs) == 1, "it returns its indices too")
    require(not attribute(node, "ceil_mode", 0), "it has ceil_mode")
    # Every window must hold an element of x.
    require(all(dims.lower(size) > 0 for size in shape(x)[2:]), "the image may be empty")
    require(
        all(pad < size for pad, size in zip(pads, 2 * list(attribute(node, "kernel_shape")), strict=True)),
        "a window could hold nothing but padding",
    )
    require(all(dilation == 1 for dilation in attribute(node, "dilations", ())), "it has dilations")
    if op(node) == "MaxPool":
        known = g.memo("ranges", Ranges).of(x)
        require(not known.may_be_nan, "its input may hold a NaN, which wins or loses by its place in the window")
        require(filler <= known.low, "what the Pad adds could be the maximum")
        return g.like(node, x, pads=pads, auto_pad=None)
    require(filler == 0, "the Pad does not add zeros")
    require(
        attribute(node, "count_include_pad") or not any(attribute(node, "pads", ())),
        "it does not count its own padding",
    )
    return g.like(node, x, pads=pads, auto_pad=None, count_include_pad=1)


def _total_padding(node: Node) -> tuple[Value, float, list[int]]:
    """The input of the Pad in front of the node, the number that it adds, and the pads of both together."""
    pad = producer(operand(node), "Pad")
    require(attribute(pad, "mode") == "constant", "the Pad is not in constant mode")
    require(attribute(node, "auto_pad") in ("NOTSET", "VALID"), "its auto_pad is SAME")
    before, after = (fixed(side) for side in zip(*padding(pad), strict=True))
    require(not any(before[:2] + after[:2]), "the Pad adds to the batch or the channels")
    require(min(before + after) >= 0, "the Pad crops")
    added = before[2:] + after[2:]
    own = attribute(node, "pads", None) or [0] * len(added)
    require(attribute(node, "auto_pad") == "NOTSET" or not any(own), "it has both auto_pad and pads")
    return operand(pad), number(pad, "constant_value", 0), [a + b for a, b in zip(added, own, strict=True)]
