"""Make constants, and find the one among equal constants that stands for all."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, TensorProtocol, Value

from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import SMALL_BYTES, Array, byte_size, constant, facts, set_constant
from onnx_hone.graph.tensors import ComputedTensor, leading_bytes

_MOST_DEFERRED_STEPS = 16
_LARGEST_COMPARED = 1 << 19  # Comparing a larger deferred tensor is not worth computing it twice.


def new_constant(tensor: TensorProtocol) -> Value:
    value = Value(const_value=tensor)
    set_constant(value, tensor)
    return value


def array_tensor(array: Array) -> TensorProtocol:
    # A view would keep all of a large base array alive.
    return ir.Tensor(np.array(array, order="C", copy=None if array.base is None else True))


def computed_tensor(
    function: Callable[..., Array], sources: Sequence[Value], dtype: DataType, shape: Sequence[int]
) -> TensorProtocol:
    """A large result is computed each time that it is read, which for a weight is once, when it is written."""
    tensors = [tensor for value in sources if (tensor := facts(value).tensor) is not None]
    deferred = ComputedTensor(function, tensors, dtype, shape)
    if math.prod(shape) * dtype.itemsize > SMALL_BYTES and deferred.steps <= _MOST_DEFERRED_STEPS:
        return deferred
    return array_tensor(deferred.numpy())


class ConstantPool:
    def __init__(self) -> None:
        self._first: dict[Value, Value] = {}
        self._stand_ins: dict[Value, Value] = {}
        self._small: dict[Hashable, Value] = {}
        self._large: defaultdict[Hashable, dict[bytes | None, Value]] = defaultdict(dict)

    def first_equal(self, value: Value) -> Value:
        """The first constant seen that has the type, shape and bytes of this one."""
        found = self._first.get(value)
        if found is None:
            found = self._first[value] = self._look_up(value)
        return found

    def stand_in(self, value: Value) -> Value:
        """The equal constant to use. It is the first, unless nothing reads that one, as when its rule gave up."""
        first = self.first_equal(value)
        if not use_count(self._stand_ins.get(first, first)) and use_count(value):
            self._stand_ins[first] = value
        return self._stand_ins.get(first, first)

    def _look_up(self, value: Value) -> Value:
        tensor = facts(value).tensor
        if tensor is None or tensor.dtype == DataType.STRING:
            return value
        if isinstance(tensor, ComputedTensor) and byte_size(value) > _LARGEST_COMPARED:
            return value
        form = (tensor.dtype, facts(value).shape)
        if byte_size(value) <= SMALL_BYTES:
            return self._small.setdefault((*form, constant(value).tobytes()), value)
        # A weight is read whole only if another begins with the same bytes.
        alike = self._large[*form, leading_bytes(tensor)]
        if not alike:
            return alike.setdefault(None, value)
        if unread := alike.pop(None, None):
            alike[_digest(unread)] = unread
        return alike.setdefault(_digest(value), value)


def _digest(value: Value) -> bytes:
    import hashlib  # It loads OpenSSL, and few models have two weights that begin alike.

    return hashlib.sha256(np.ascontiguousarray(constant(value)).view(np.uint8).data).digest()
