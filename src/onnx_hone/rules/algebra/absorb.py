"""Hand a scale and a shift back through the graph, to the weights that can take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import with_constant
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import Array, dtype, fixed, is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import attribute, axis_of, maybe_input, op, operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rules.algebra.affine import Affine, affine_of, is_inference
from onnx_hone.rules.algebra.numbers import adds_epsilon, finite, is_moderate, product, scaled, stored, total
from onnx_hone.rules.algebra.patterns.activations import is_gelu

_FURTHEST = 8
_WIDEST_SPLIT = 256


def can_absorb(value: Value | None) -> bool:
    """Whether it is worth asking: the value's producer has weights or may lead to some, and feeds one neighbour."""
    node, reader = value.producer() if value is not None else None, sole_reader(value)
    return node is not None and reader is not None and reader.graph is node.graph and op(node) in _ABSORBERS


class Absorber:
    """One search. A step builds its node only after the steps behind it have succeeded."""

    def __init__(self, g: Builder) -> None:
        self.g = g
        self.siblings: dict[Value, Value] = {}  # The other outputs of the Splits on the way, and their new values.
        self._steps_left = _FURTHEST

    def into(self, value: Value, affine: Affine) -> Value:
        """A value equal to `affine(value)` that takes no more nodes than `value` did."""
        node = value.producer()
        self._steps_left -= 1
        if node is None or not can_absorb(value) or self._steps_left < 0:
            raise Unproved(
                "no weight that could take it lies near in front, with nothing else reading what is in between"
            )
        if op(node) == "Split":
            return self._split(node, value, affine)
        require(
            not any(map(use_count, node.outputs[1:])) and value is node.outputs[0],
            "a node on the way has another output that is read",
        )
        return _STEPS[op(node)](self, node, affine)

    def _weight(self, weight: Value, affine: Affine, factor: Array, grouped_as: tuple[int, ...] | None = None) -> Value:
        return scaled(weight, factor, self.g, grouped_as, affine.trained) if affine.scales else weight

    def _bias(self, node: Node, affine: Affine, sizes: tuple[int, ...], gain: float = 1) -> Value | None:
        """The new third input, whose last axis is that of the scale and the shift."""
        bias = maybe_input(node, 2)
        if bias is None and not affine.shifts:
            return None
        require(
            bias is None or (is_constant(bias) and is_cheap_to_change(bias)),
            "the bias is computed, or other nodes read it",
        )
        weight = operand(node, 1)
        old = np.zeros(sizes) if bias is None else product(finite(bias), np.array(gain), weight)
        require(
            old.ndim < 2 or affine.axis is None or old.shape[-1] > 1 or old.size == 1,
            "the bias is a column, which would grow into a matrix",
        )
        return self._mapped(old, affine.scale, affine.shift, weight, affine.trained)

    def _mapped(self, old: Array, scale: Array, shift: Array, like: Value, trained: bool) -> Value:
        """The constant `old * scale + shift`."""
        return stored(total(product(old, scale, like, trained), shift, like, trained), like, self.g)

    def _conv(self, node: Node, affine: Affine) -> Value:
        weight = operand(node, 1)
        sizes, groups = static_shape(weight), attribute(node, "group")
        require(affine.is_along(1 - len(sizes)), "the constant does not vary along the Conv's channels")
        channels = sizes[0] if op(node) == "Conv" else sizes[1] * groups
        require(
            affine.scale.size in (1, channels) and affine.shift.size in (1, channels) and channels > 0,
            "the constant does not have one element for each channel",
        )
        bias, factor = self._bias(node, affine, (channels,)), np.broadcast_to(affine.scale, channels)
        if op(node) == "Conv":
            new = self._weight(weight, affine, factor.reshape(-1, 1), (channels, -1))
        else:  # Its weight is [groups * inputs of a group, outputs of a group, ...].
            form = (groups, sizes[0] // groups, sizes[1], -1)
            new = self._weight(weight, affine, factor.reshape(groups, 1, -1, 1), form)
        return self.g.like(node, operand(node), new, bias)

    def _gemm(self, node: Node, affine: Affine) -> Value:
        require(affine.is_along(-1), "the constant does not vary along the Gemm's columns")
        require(rank(node.outputs[0]) == 2, "the Gemm's result is not a matrix")
        weight = operand(node, 1)
        bias = self._bias(node, affine, fixed(shape(node.outputs[0])[1:]), attribute(node, "beta"))
        if affine.scale.size == 1 and affine.scales and is_constant(weight) and not is_cheap_to_change(weight):
            alpha = product(np.array(attribute(node, "alpha")), affine.scale, weight)
            require(is_moderate(alpha, weight), "the weight is shared, and the factor is too extreme for alpha")
            require(dtype(weight) == DataType.FLOAT, "the weight is shared, and alpha holds only float32")
            return self.g.like(node, operand(node), weight, bias, alpha=alpha.item(), beta=None)
        factor = affine.scale[:, None] if attribute(node, "transB") else affine.scale
        return self.g.like(node, operand(node), self._weight(weight, affine, factor), bias, beta=None)

    def _matmul(self, node: Node, affine: Affine) -> Value:
        a, b = operand(node, 0), operand(node, 1)
        if is_constant(a) and affine.is_along(-2) and not affine.shifts:
            require(affine.axis is None or min(rank(a), rank(b)) >= 2, "an operand of the MatMul is a vector")
            return self.g.like(node, self._weight(a, affine, affine.spread(affine.scale)), b)
        require(is_constant(b) and rank(b) >= 2, "the MatMul has no constant matrix on its right")
        require(affine.is_along(-1), "the constant does not vary along the MatMul's columns")
        if not affine.shifts:
            return self.g.like(node, a, self._weight(b, affine, affine.scale))
        require(rank(a) == rank(b) == 2, "only a MatMul of matrices can take a bias, as a Gemm")
        bias = self._bias(node, affine, static_shape(b)[1:])
        return self.g.Gemm(a, self._weight(b, affine, affine.scale), bias)

    def _gather(self, node: Node, affine: Affine) -> Value:
        table = operand(node)
        require(is_constant(table), "the Gather's table is not a constant")
        require(not affine.shifts, "a Gather's table takes no shift")
        require(
            affine.axis is None or -affine.axis < rank(table) - axis_of(node),
            "the constant varies along an axis that comes from the Gather's indices",
        )
        return self.g.like(node, self._weight(table, affine, affine.spread(affine.scale)))

    def _norm(self, node: Node, affine: Affine) -> Value:
        """These end in `* gain + bias`, along the last axes or along the channels."""
        x, gain = operand(node), operand(node, 1)
        if op(node) in ("BatchNormalization", "InstanceNormalization"):
            require(
                affine.axis is None or affine.axis == 1 - rank(x),
                "the constant does not vary along the normalization's channels",
            )
            require(
                op(node) == "InstanceNormalization" or is_inference(node), "the BatchNormalization is in training mode"
            )
        else:
            require(affine.is_along(-1), "the constant does not vary along the last axis")
            require(static_shape(gain)[-1:] == shape(x)[-1:], "the normalization's scale does not span the last axis")
        require(dtype(gain) == dtype(x), "the normalization's scale has another type than its input")
        require(not (affine.shifts and op(node) == "RMSNormalization"), "RMSNormalization has no bias")
        if op(node) == "BatchNormalization" and affine.shifts and all(map(is_constant, node.inputs[1:])):
            own = affine_of(node)[1]  # Runtimes add its mean to its bias first.
            total(own.shift * affine.scale, affine.shift, x, affine.trained)
        bias = self._bias(node, affine, static_shape(gain))
        return self.g.like(node, x, self._weight(gain, affine, affine.scale), bias)

    def _add(self, node: Node, affine: Affine) -> Value:
        x, addend = with_constant(node)
        require(affine.scales, "there is no factor to pass through the Add")
        require(is_moderate(affine.scale, x), "the factor is too large or too small to move")
        require(is_cheap_to_change(addend), "other nodes read the Add's constant")
        require(not adds_epsilon(node), "what the factor rounds could outweigh the epsilon that it passes")
        own = affine_of(node)[1]
        require(
            None in (own.axis, affine.axis) or own.axis == affine.axis, "the Add's constant varies along another axis"
        )
        reach = np.abs(finite(addend) * affine.spread(affine.scale)).max(initial=0)
        may_overflow = (np.abs(affine.scale) > 1).any() and not is_moderate(np.maximum(reach, 1), x)
        require(not may_overflow, "the factor could overflow what a large addend has yet to cancel")
        new = self._mapped(finite(addend), affine.spread(affine.scale), affine.spread(affine.shift), x, affine.trained)
        return self.g.like(node, self.into(x, affine.without_shift()), new)

    def _mul(self, node: Node, affine: Affine) -> Value:
        require(not affine.shifts, "a shift cannot pass a Mul")
        require(not is_gelu(node), "the Mul ends a Gelu, which runtimes fuse only as it is")
        if not any(map(is_constant, node.inputs)):
            return self.into_product(node, affine)
        x, factor = with_constant(node)
        require(is_cheap_to_change(factor), "other nodes read the Mul's constant")
        require(is_moderate(finite(factor), x), "the Mul's constant is too large or too small to combine")
        require(
            affine.axis is None or affine_of(node)[1].is_along(affine.axis),
            "the Mul's constant varies along another axis",
        )
        return self.g.like(node, x, stored(product(finite(factor), affine.spread(affine.scale), x), x, self.g))

    def into_product(self, node: Node, affine: Affine) -> Value:
        """A number that scales a product can scale either factor. One above 1 could overflow it."""
        require(affine.axis is None and not affine.shifts, "only a single factor can pass a product")
        require(is_moderate(affine.scale, node.outputs[0]), "the factor is too large or too small to move")
        require(
            0 < abs(affine.scale.item()) <= 1,
            "the factor is 0, or above 1 and could overflow an operand of the product",
        )
        a, b = operand(node, 0), operand(node, 1)
        steps_left, siblings = self._steps_left, dict(self.siblings)
        if (new := attempt(self.into, a, affine)) is not None:
            return self.g.like(node, new, self.siblings.get(b, b))
        self._steps_left, self.siblings = steps_left, siblings
        new = self.into(b, affine)
        return self.g.like(node, self.siblings.get(a, a), new)

    def _rectifier(self, node: Node, affine: Affine) -> Value:
        require(not affine.shifts and (affine.scale > 0).all(), "only a positive factor can pass a Relu")
        require(is_moderate(affine.scale, node.outputs[0]), "the factor is too large or too small to move")
        may_overflow = op(node) == "LeakyRelu" and dtype(operand(node)) == DataType.FLOAT16 and (affine.scale > 1).any()
        require(not may_overflow, "in float16 the factor could overflow what the slope has yet to shrink")
        return self.g.like(node, self.into(operand(node), affine))

    def _transpose(self, node: Node, affine: Affine) -> Value:
        perm = permutation(node)
        moved = replace(affine, axis=affine.axis and perm[affine.axis] - len(perm))
        return self.g.like(node, self.into(operand(node), moved))

    def _reshape(self, node: Node, affine: Affine) -> Value:
        x = operand(node)
        if affine.axis is not None:  # An axis survives if it keeps its size and its stride.
            place = _place(shape(node.outputs[0]), affine.axis)
            axis = next((axis for axis in range(-rank(x), 0) if _place(shape(x), axis) == place), None)
            require(axis is not None, "a reshape on the way merges or splits the axis along which the constant varies")
            affine = replace(affine, axis=axis)
        return self.g.like(node, self.into(x, affine))

    def _split(self, node: Node, part: Value, affine: Affine) -> Value:
        """The other parts are multiplied by 1 and shifted by 0."""
        require(len(node.outputs) <= _WIDEST_SPLIT, "the Split has too many outputs")
        axis, index = axis_of(node) - rank(part), node.outputs.index(part)
        require(affine.is_along(axis), "the constant varies along another axis than the Split cuts")
        lengths = fixed([shape(value)[axis] for value in node.outputs])
        scale, shift, start = np.ones(sum(lengths)), np.zeros(sum(lengths)), sum(lengths[:index])
        scale[start : start + lengths[index]], shift[start : start + lengths[index]] = affine.scale, affine.shift
        parts = self.g.copy(node, self.into(operand(node), Affine(scale, shift, axis, affine.trained)))
        self.siblings.update(pair for pair in zip(node.outputs, parts, strict=True) if pair[0] is not part)
        return parts[index]


def _place(sizes: dims.Shape, axis: int) -> tuple[dims.Dim, dims.Dim]:
    return sizes[axis], dims.product(sizes[len(sizes) + axis + 1 :])


_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
_STEPS: dict[str, Callable[[Absorber, Node, Affine], Value]] = {
    "Add": Absorber._add,
    "Conv": Absorber._conv,
    "ConvTranspose": Absorber._conv,
    "Gather": Absorber._gather,
    "Gemm": Absorber._gemm,
    "LeakyRelu": Absorber._rectifier,
    "MatMul": Absorber._matmul,
    "Mul": Absorber._mul,
    "Relu": Absorber._rectifier,
    "Transpose": Absorber._transpose,
    **dict.fromkeys(_NORMS, Absorber._norm),
    **dict.fromkeys(RESHAPES, Absorber._reshape),
}
_ABSORBERS = frozenset(("Split", *_STEPS))
