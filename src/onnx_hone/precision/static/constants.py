"""The codes of weights, biases and other constants, and the noise that rounding them adds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.scales import LARGEST_BIAS_CODE
from onnx_hone.analysis.units import keeps_parameters
from onnx_hone.graph.facts import Array, constant
from onnx_hone.graph.kinds import PRODUCTS, names
from onnx_hone.graph.nodes import attribute, op, operand
from onnx_hone.precision import saturation
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.products import Product
from onnx_hone.precision.rounding import round_weight
from onnx_hone.precision.scheme import Level, Scheme
from onnx_hone.precision.static.grid import Grid, Stored
from onnx_hone.precision.static.places import NORMS

_ARITHMETIC = names("Add Div Mul Sub")
_FEWEST_NORM_BIAS_CODES = 2**8


class Weight:
    """One product's weight at one type. Products that share it share its codes."""

    def __init__(
        self, sharing: Sequence[Product], code_type: DataType, least_scale: Array, seen: Calibration, in_pairs: bool
    ) -> None:
        product, rows = sharing[0], [seen.rows[other.node] for other in sharing]
        weight = constant(product.weight)
        axis = product.axis if code_type.bitwidth == 8 else None
        if in_pairs:
            least_scale = np.maximum(least_scale, saturation.least_scales(weight, product.axis))
        grid = Grid.over(weight, code_type, True, axis, least_scale if axis is not None else least_scale.max())
        last = 2 ** (code_type.bitwidth - 1) - 1
        rounded = round_weight(
            product.matrices(weight),
            grid.scale if axis is None else grid.scale.reshape(product.groups, 1, -1),
            (-last, last),
            np.concatenate([found.read() for found in rows]) if rows[1:] else rows[0].read(),
            np.concatenate([found.importance for found in rows]),
            has_bias=len(sharing) == 1 and product.bias_input is not None,
            # Codes that cancel errors may break the bound on pairs, and lose their use when that is enforced.
            gradients=None if rows[1:] or in_pairs or code_type.bitwidth > 8 else rows[0].gradients(),
        )
        codes = product.as_weight(rounded.codes).astype(np.int32) + grid.zero_point.flat[0]
        codes = saturation.within_bound(codes, product.axis) if in_pairs else codes
        self.stored = Stored(codes.astype(code_type.numpy(), order="C"), grid)
        self.bias_shift = rounded.bias_shift
        self.noises = {other.node: float(rounded.error @ seen.rows[other.node].output_powers) for other in sharing}


class Constants:
    def __init__(self, calibration: Calibration, scheme: Scheme, least_scale: Callable[[Node], Array]) -> None:
        """`least_scale` gives, for each output channel, the finest that keeps its bias within an int32."""
        self._calibration, self._least_scale = calibration, least_scale
        self._symmetric, self._in_pairs = scheme.symmetric_activations, scheme.has_cpu_kernels
        self._sharing: dict[tuple[Value, int, int], list[Product]] = {}
        for product in calibration.products.values():
            self._sharing.setdefault(_layout(product), []).append(product)
        self._weight, self._stored = functools.cache(self._round), functools.cache(_stored)

    def weight(self, product: Product, code_type: DataType) -> Weight:
        return self._weight(_layout(product), code_type)

    def _round(self, layout: tuple[Value, int, int], code_type: DataType) -> Weight:
        sharing = self._sharing[layout]
        least_scale = functools.reduce(np.maximum, (self._least_scale(product.node) for product in sharing))
        return Weight(sharing, code_type, least_scale, self._calibration, self._in_pairs)

    def operand(self, node: Node, index: int, level: Level, floor: float = -math.inf) -> Stored:
        """Any constant input but a bias, or the weight of a `Product`. What lies below the floor is raised to it."""
        value, code_type = operand(node, index), level.activations
        if index == 1 and op(node) in PRODUCTS:
            assert level.weights is not None
            per_channel = op(node) == "ConvTranspose" and attribute(node, "group") == 1 and level.weights.bitwidth == 8
            least = self._least_scale(node)
            axis, least_scale = (1, tuple(least)) if per_channel else (None, least.max())
            return self._stored(value, level.weights, True, axis, least_scale=least_scale)
        assert code_type is not None
        if index == 1 and op(node) in NORMS and level.gains is not None:
            return self._stored(value, level.gains, self._symmetric or level.gains.bitwidth > 8)
        if op(node) not in _ARITHMETIC and not keeps_parameters(node) and constant(value).size == 1:
            return _exactly(constant(value), code_type)
        return self._stored(value, code_type, self._symmetric, floor=floor)

    def noise(self, node: Node, index: int, stored: Stored, floor: float = -math.inf) -> float:
        power = self._calibration.constant_powers.get((node, index), 0)
        if not power or stored.grid is None:
            return 0
        errors = stored.grid.values(stored.array) - np.maximum(constant(node.inputs[index]), floor)
        return power * float(np.square(errors, dtype=np.float64).mean())


def _layout(product: Product) -> tuple[Value, int, int]:
    return product.weight, product.axis, product.groups


def _stored(
    value: Value,
    code_type: DataType,
    symmetric: bool,
    axis: int | None = None,
    floor: float = -math.inf,
    least_scale: float | tuple[float, ...] = 0,
) -> Stored:
    numbers = constant(value) if floor == -math.inf else np.maximum(constant(value), floor)
    return Grid.over(numbers, code_type, symmetric, axis, least_scale).store(numbers)


def _exactly(number: Array, code_type: DataType) -> Stored:
    """One step from 0, which gives back the very number, as an exponent or a threshold needs."""
    zero_point = np.array(number.item() < 0 and not code_type.is_signed(), code_type.numpy())
    return Grid(code_type, np.array(abs(number.item()) or 1, np.float32), zero_point).store(number)


def int32_bias(node: Node, numbers: Array, x: Grid, weight: Grid) -> Stored:
    """Integer kernels add it to their sums as it is, so its scale is the product of the other two.

    A normalization's result does not grow with its input, so its bias's step may not either.
    """
    peak, scale = float(np.abs(numbers).max(initial=0)), x.scale * weight.scale
    if op(node) in NORMS and peak:
        scale = np.minimum(scale, peak / _FEWEST_NORM_BIAS_CODES)
    if weight.axis is None:
        scale = np.maximum(scale, peak / (2 * LARGEST_BIAS_CODE - 256))
    scale = np.asarray(np.maximum(scale, np.finfo(np.float32).tiny), np.float32)
    grid = Grid(DataType.INT32, scale, np.zeros(scale.shape, np.int32), None if weight.axis is None else 0)
    return grid.store(numbers.astype(np.float64))
