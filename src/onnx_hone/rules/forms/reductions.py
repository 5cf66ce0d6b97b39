"""Reductions in terms of plainer ones."""

from __future__ import annotations

import functools

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype, is_float, rank
from onnx_hone.graph.nodes import attribute, op, operand, reduced_axes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.forms.fused_layers import as_type, widened


@rule("ReduceL1", "ReduceLogSum", "ReduceSumSquare", exactness=ROUNDING, keeps_units=False)
def spell_out_reduction(node: Node, g: Builder) -> Replacement:
    """ReduceL1, ReduceLogSum and ReduceSumSquare become a ReduceSum and an elementwise operator."""
    x, axes = operand(node), reduced_axes(node)
    require(axes, "it reduces no axis")
    total = functools.partial(g.ReduceSum, axes=axes, keepdims=attribute(node, "keepdims"))
    if op(node) == "ReduceLogSum":  # The sum may overflow float16 where its logarithm does not.
        require(is_float(x), "it does not work on floats")
        return as_type(g.Log(total(widened(x, g))), dtype(x), g)
    if op(node) == "ReduceL1":
        return total(g.Abs(x))
    require(is_float(x), "a Mul of integers wraps around where the reduction saturates")
    return total(g.Mul(x, x))


@rule("ReduceL2", exactness=ROUNDING, keeps_units=False)
def spell_out_length(node: Node, g: Builder) -> Replacement:
    """A ReduceL2 becomes the Sqrt of a sum of squares."""
    x, axes = operand(node), reduced_axes(node)
    require(axes and is_float(x), "it reduces no axis, or no floats")
    wide = widened(x, g)
    return as_type(g.Sqrt(g.ReduceSum(g.Mul(wide, wide), axes=axes, keepdims=attribute(node, "keepdims"))), dtype(x), g)


@rule("GlobalAveragePool", "GlobalMaxPool", exactness=ROUNDING, keeps_units=False)
def global_pool_to_reduction(node: Node, g: Builder) -> Replacement:
    """GlobalAveragePool and GlobalMaxPool become a ReduceMean and a ReduceMax."""
    x = operand(node)
    require(rank(x) > 2, "it has no axes to pool")
    return g.op("ReduceMean" if op(node) == "GlobalAveragePool" else "ReduceMax", x, axes=list(range(2, rank(x))))
