"""A scale and a shift by constants, whichever operator applies them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.match import broadcasts_into, with_constant
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import uses_batch_statistics
from onnx_hone.graph.nodes import attribute, op, operand
from onnx_hone.rules.algebra.numbers import finite

_ONE, _ZERO = np.ones(1), np.zeros(1)


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`. Each holds one number, or one for each index along `axis`, which counts from the back."""

    scale: Array
    shift: Array
    axis: int | None = None
    trained: bool = False  # They are a BatchNormalization's, which may have dead channels.

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def without_shift(self) -> Affine:
        return replace(self, shift=_ZERO, axis=self.axis if self.scale.size > 1 else None)

    def is_along(self, axis: int) -> bool:
        return self.axis in (None, axis)

    def spread(self, vector: Array) -> Array:
        """The scale or the shift, shaped so that it broadcasts with x."""
        return vector.reshape((-1,) + (1,) * (-1 - self.axis) if self.axis else ())


def affine_of(node: Node) -> tuple[Value, Affine]:
    """The x of a node that scales or shifts it by a number or a vector and keeps its shape, and what it does."""
    name = op(node)
    if name == "BatchNormalization":
        return operand(node), _batch_norm(node)
    if name == "Neg":
        return operand(node), Affine(-_ONE, _ZERO)
    is_reversed = name == "Sub" and is_constant(operand(node))
    x, other = (operand(node, 1), operand(node)) if is_reversed else with_constant(node)
    sizes = static_shape(other)
    long_axes = [axis - len(sizes) for axis, size in enumerate(sizes) if size != 1]
    require(len(long_axes) <= 1, "the constant varies along several axes")
    require(all(sizes), "the constant is empty")
    require(broadcasts_into(other, x), "the constant may broadcast the result to a larger shape")
    require(
        all(shape(x)[axis] == sizes[axis] for axis in long_axes),
        "the constant's length is not proved to be that of its axis",
    )
    vector, axis = finite(other).ravel(), next(iter(long_axes), None)
    if name == "Div":
        require((np.abs(vector) >= np.finfo(vector.dtype).tiny).all(), "the divisor is 0, or nearly")
        return x, Affine(1 / vector, _ZERO, axis)
    if name == "Mul":
        return x, Affine(vector, _ZERO, axis)
    return x, Affine(-_ONE, vector, axis) if is_reversed else Affine(_ONE, vector if name == "Add" else -vector, axis)


def is_inference(batch_norm: Node) -> bool:
    """Whether a BatchNormalization uses the stored statistics, one for each channel."""
    return not uses_batch_statistics(batch_norm) and attribute(batch_norm, "spatial", 1) == 1


def _batch_norm(node: Node) -> Affine:
    require(is_inference(node), "it is in training mode")
    require(rank(operand(node)) >= 2, "its input has no channels")
    gain, bias, mean, variance = (finite(operand(node, index)) for index in range(1, 5))
    require(
        gain.ndim == 1 and gain.shape == bias.shape == mean.shape == variance.shape,
        "its statistics are not vectors of one length",
    )
    spread = variance + attribute(node, "epsilon")
    require((spread > 0).all(), "its variance plus epsilon is not positive")
    scale = gain / np.sqrt(spread)
    # Runtimes sum the bias and the mean before they look at x, so this shift loses nothing that theirs keeps.
    return Affine(scale, bias - mean * scale, 1 - rank(operand(node)), trained=True)
