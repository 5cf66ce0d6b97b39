"""Fold scales and shifts into the weights of a neighbour."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, sole_producer
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import dtype, is_constant, is_float, rank, static_shape
from onnx_hone.graph.nodes import attribute, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.absorb import Absorber, can_absorb
from onnx_hone.rules.algebra.affine import affine_of
from onnx_hone.rules.algebra.numbers import adds_epsilon, is_moderate, scaled
from onnx_hone.rules.algebra.patterns.activations import is_gelu
from onnx_hone.rules.algebra.patterns.norms import norm


@rule("BatchNormalization", exactness=ROUNDING)
def batch_norm_into_weights(node: Node, g: Builder) -> Replacement:
    """A BatchNormalization folds into the Conv, ConvTranspose, Gemm or MatMul in front of it."""
    return _absorbed(node, g)


@rule("Mul", "Div", "Neg", exactness=ROUNDING)
def scale_into_weights(node: Node, g: Builder) -> Replacement:
    """A constant factor folds into the weights of an earlier Conv, Gemm, MatMul, embedding or normalization.

    It passes biases, Relus, reshapes, Transposes and Splits on its way.
    """
    return _absorbed(node, g)


@rule("Add", "Sub", exactness=ROUNDING)
def shift_into_bias(node: Node, g: Builder) -> Replacement:
    """A constant addend folds into the bias of an earlier Conv, Gemm or normalization."""
    require(
        op(node) == "Sub" or not any(made_by(value, "Add", "MatMul", "Mul") for value in node.inputs),
        "it is the bias of the Add, MatMul or Mul in front of it already",
    )
    return _absorbed(node, g)


@rule("Mul", "Div", exactness=ROUNDING, level=2)
def attention_scale_into_weights(node: Node, g: Builder) -> Replacement:
    """A constant factor on attention scores, MatMul(q, k), folds into the weights that make q or k."""
    require(
        any(made_by(value, "MatMul") and can_absorb(value) for value in node.inputs),
        "no operand comes from a MatMul that only it reads",
    )
    scores, affine = affine_of(node)
    absorber = Absorber(g)
    new = absorber.into_product(sole_producer(scores, "MatMul"), affine)
    return {node.outputs[0]: new, **absorber.siblings}


@rule("Conv", "Gemm", "MatMul", exactness=ROUNDING)
def scale_into_next_weights(node: Node, g: Builder) -> Replacement:
    """A constant factor folds into the weights of the Conv, Gemm or MatMul that reads the product."""
    weight, scaling = operand(node, 1), sole_producer(operand(node), "Mul", "Div", "Neg")
    require(is_constant(weight) and rank(weight) >= 2, "its weight is not a constant of 2 or more axes")
    x, affine = affine_of(scaling)
    # A runtime fuses these only with their last factor in place.
    require(is_moderate(affine.scale, x), "the factor is too large or too small to move")
    require(
        not is_gelu(scaling) and attempt(norm, scaling) is None,
        "the factor ends a Gelu or a normalization, which runtimes fuse only as it is",
    )
    if affine.axis is None:
        return g.like(node, x, scaled(weight, affine.scale, g))
    if op(node) == "Conv":
        sizes, groups = static_shape(weight), attribute(node, "group")
        require(
            affine.axis == 1 - len(sizes) and affine.scale.size == groups * sizes[1],
            "the factor does not have one element for each input channel",
        )
        form = (groups, sizes[0] // groups, sizes[1], -1)
        return g.like(node, x, scaled(weight, affine.scale.reshape(groups, 1, -1, 1), g, form))
    require(
        affine.axis == -1 and not attribute(node, "transA", 0),
        "the factor does not vary along the axis that the product sums",
    )
    return g.like(node, x, scaled(weight, affine.scale if attribute(node, "transB", 0) else affine.scale[:, None], g))


def _absorbed(node: Node, g: Builder) -> dict[Value, Value]:
    require(
        any(map(can_absorb, node.inputs[:2])),
        "no operand comes from a node that has or passes on weights, and that only it reads",
    )
    require(is_float(node.outputs[0]), "it does not work on floats")
    x, affine = affine_of(node)
    require(not (affine.scales and is_gelu(node)), "it ends a Gelu, which runtimes fuse only as it is")
    require(not adds_epsilon(node), "it adds an epsilon, which a layer may lose by starting its sum with it")
    require(not any(map(adds_epsilon, node.outputs[0].consumers())), "what it would round could outweigh an epsilon")
    # Terms that cancel could overflow first, and adding a number that swamps all fractions is a way to round.
    require(
        np.abs(affine.scale).max(initial=0) <= math.sqrt(dtype(x).max),
        "the factor is so large that terms which cancel could overflow",
    )
    require(
        op(node) == "BatchNormalization" or np.abs(affine.shift).max() * float(dtype(x).eps) < 1 / 8,
        "the addend is so large that it rounds away fractions",
    )
    absorber = Absorber(g)
    new = absorber.into(x, affine)
    return {node.outputs[0]: new, **absorber.siblings}
