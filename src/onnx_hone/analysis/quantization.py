"""The parameters of a Q or a DQ, as one value for both domains, every type and every granularity."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.facts import Array, constant, dtype, fixed, is_constant, is_float, maybe_shape, static_shape
from onnx_hone.graph.nodes import DQ, Q, attribute, maybe_input, op, operand, opset, positive

_REAL_TYPES = (DataType.FLOAT, DataType.FLOAT16, DataType.BFLOAT16)
_FINITE_FLOAT8 = (DataType.FLOAT8E4M3FN, DataType.FLOAT8E4M3FNUZ, DataType.FLOAT8E5M2FNUZ)
_FIRST_OPSET_WITH_PRECISION = 23


@dataclass(frozen=True, eq=False)
class Quantization:
    """value = (code - zero_point) * scale. Equal instances map codes to values alike, however they are spelled."""

    code_type: DataType
    scale_value: Value
    zero_point_value: Value | None
    axis: int | None = None  # None per tensor. Counted from the front where the rank is known.
    block_size: int = 0
    domain: str = ""
    # What else the node says, such as `saturate`, `precision` and a DQ's `output_dtype`.
    extras: dict[str, Any] = field(default_factory=dict)
    # What a Q rounds its quotient to: ONNX Runtime follows the scale's type only where the opset has `precision`.
    quotient_type: DataType = DataType.FLOAT

    @staticmethod
    def of(node: Node | None) -> Quantization:
        """The parameters of a Q or a DQ, which must be constants."""
        if node is None or op(node) not in (Q, DQ):
            raise Unproved("a Q or DQ that it needs is not there")
        scale, zero_point = operand(node, 1), maybe_input(node, 2)
        require(
            is_constant(scale) and (zero_point is None or is_constant(zero_point)),
            "a scale or zero point is not a constant",
        )
        code_type = dtype(node.outputs[0] if op(node) == Q else node.inputs[0])
        block_size, axis = attribute(node, "block_size", 0), None
        if block_size or static_shape(scale) not in ((), (1,)):
            axis, sizes = attribute(node, "axis", 1), maybe_shape(node.inputs[0])
            axis = axis if sizes is None else positive(axis, len(sizes))
        extras: dict[str, Any] = {}
        if op(node) == Q and not code_type.is_integer() and not attribute(node, "saturate", 1):
            extras["saturate"] = 0
        if attribute(node, "precision", 0) not in (0, dtype(scale)):
            extras["precision"] = attribute(node, "precision")
        real = node.inputs[0] if op(node) == Q else node.outputs[0]
        if real is not None and real.dtype not in (None, dtype(scale)):
            extras["real_type"] = real.dtype
        has_precision = not node.domain and opset(node) >= _FIRST_OPSET_WITH_PRECISION and is_float(scale)
        quotient_type = DataType(extras.get("precision", dtype(scale))) if has_precision else DataType.FLOAT
        return Quantization(code_type, scale, zero_point, axis, block_size, node.domain, extras, quotient_type)

    @property
    def scale(self) -> Array:
        return constant(self.scale_value)

    @property
    def zero_point(self) -> Array:
        if self.zero_point_value is None:
            return np.zeros(self.scale.shape, self.code_type.numpy())
        return constant(self.zero_point_value)

    @property
    def is_per_tensor(self) -> bool:
        return self.axis is None

    @property
    def is_increasing(self) -> bool:
        """Whether a larger code always means a larger value."""
        scale = self.scale.astype(np.float64)
        return bool(((scale > 0) & np.isfinite(scale)).all())

    @property
    def code_range(self) -> tuple[float, float]:
        return float(self.code_type.min), float(self.code_type.max)

    @property
    def value_range(self) -> tuple[Array, Array]:
        """The least and the greatest value, for each scale."""
        scale, zero_point = self.scale.astype(np.float64), self.zero_point.astype(np.float64).reshape(self.scale.shape)
        a, b = ((code - zero_point) * scale for code in self.code_range)
        return np.minimum(a, b), np.maximum(a, b)

    @property
    def keeps_codes(self) -> bool:
        """Whether DQ and then Q give every code back. A float16 scale, for one, cannot tell 16-bit codes apart."""
        return self.code_type != DataType.FLOAT8E5M2 and self.keeps_finite_codes

    @property
    def keeps_finite_codes(self) -> bool:
        """The same for the codes that a saturating Q makes, which leaves out the infinities of float8 E5M2."""
        real = dtype(self.scale_value)
        if self.extras or real not in _REAL_TYPES:
            return False
        scale, zero_point = np.abs(self.scale.astype(np.float64)), self.zero_point.astype(np.float64)
        if self.code_type.is_integer():
            least = 1.0
            most = np.maximum(self.code_range[1] - zero_point, zero_point - self.code_range[0]).max(initial=0)
            # The product and the quotient each round once, which together must stay below half a step.
            is_precise = most * float(real.eps) < 0.5
        else:
            least, most = float(self.code_type.tiny) * float(self.code_type.eps), self.code_range[1]
            is_precise = self.code_type in (*_FINITE_FLOAT8, DataType.FLOAT8E5M2) and not zero_point.any()
        return bool(is_precise and ((scale * least >= float(real.tiny)) & (scale * most <= float(real.max))).all())

    def to_values(self, codes: Array) -> Array:
        """What a DQ computes."""
        scale, zero_point = self._spread_over(codes.shape)
        wide = np.int64 if self.code_type.bitwidth > 16 else np.float32  # Which holds the difference exactly.
        with np.errstate(all="ignore"):
            values = (codes.astype(wide) - zero_point.astype(wide)).astype(np.float32, copy=False) * scale
            return np.asarray(values, self.extras.get("real_type", dtype(self.scale_value)).numpy())

    def to_codes(self, values: Array) -> Array:
        """What a Q computes."""
        scale, zero_point = self._spread_over(values.shape)
        with np.errstate(all="ignore"):
            steps: Array = (values.astype(np.float32) / scale).astype(self.quotient_type.numpy()).astype(np.float32)
            if self.code_type.is_integer():
                steps = np.rint(steps).astype(np.float64) + zero_point.astype(np.float64)
            if self.extras.get("saturate", 1):
                steps = np.clip(steps, *self.code_range)
            return np.asarray(steps).astype(self.code_type.numpy())

    def spread(self, array: Array, sizes: Shape) -> Array:
        """An array with one entry for each scale, in a shape that broadcasts over a tensor of these sizes."""
        if self.axis is None:
            return array.reshape(())
        if self.block_size:
            return array.take(np.arange(fixed([sizes[self.axis]])[0]) // self.block_size, self.axis)
        return array.reshape(-1, *[1] * (len(sizes) - 1 - self.axis % len(sizes)))

    def _spread_over(self, sizes: Shape) -> tuple[Array, Array]:
        return self.spread(self.scale.astype(np.float32), sizes), self.spread(self.zero_point, sizes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantization):
            return NotImplemented
        form = (self.code_type, self.axis, self.block_size, self.extras)
        if form != (other.code_type, other.axis, other.block_size, other.extras):
            return False
        if self.scale_value is other.scale_value and self.zero_point_value is other.zero_point_value:
            return True
        return (
            self.scale.dtype == other.scale.dtype
            and (self.is_per_tensor or self.scale.shape == other.scale.shape)
            and self.scale.tobytes() == other.scale.tobytes()
            and self.zero_point.tobytes() == other.zero_point.tobytes()
        )

    def __hash__(self) -> int:
        return hash((self.code_type, self.axis, self.block_size))

    def along(self, axis: int) -> Quantization:
        return replace(self, axis=axis)


def quantized_constant(value: Value | None) -> tuple[Value, Quantization]:
    """The codes and the parameters of the DQ of a constant that makes the value."""
    dq = value.producer() if value is not None else None
    if dq is None or op(dq) != DQ or not is_constant(dq.inputs[0]):
        raise Unproved("an operand is not the DQ of a constant")
    return operand(dq), Quantization.of(dq)


def is_real_constant(value: Value) -> bool:
    """Whether it is a constant, or the DQ of one."""
    dq = value.producer()
    return is_constant(dq.inputs[0] if dq is not None and op(dq) == DQ else value)


def real_constant(value: Value | None) -> Array:
    """The contents of a constant, or of the DQ of one."""
    if is_constant(value):
        return constant(value)
    codes, quantization = quantized_constant(value)
    return quantization.to_values(constant(codes))
