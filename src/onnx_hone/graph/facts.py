"""Ask what is proved about a value. A question that has no proved answer raises `Unproved`.

`Value.shape` holds what the file declares, which is never trusted.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from onnx_ir import DataType, TensorProtocol, TensorType, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape

Array: TypeAlias = npt.NDArray[Any]

SMALL_BYTES = 16 * 1024  # Constants up to this size are kept in memory once read.
MOST_ELEMENTS = 64  # Integer tensors up to this size are followed element by element.
INDEX_TYPES = (DataType.INT64, DataType.INT32)
FLOAT16_MAX = 65504.0
FLOAT_TYPES = frozenset((DataType.FLOAT, DataType.FLOAT16, DataType.DOUBLE, DataType.BFLOAT16))


class Facts:
    __slots__ = ("array", "elements", "fill", "shape", "tensor", "unknowns")

    def __init__(self) -> None:
        self.shape: Shape | None = None
        self.tensor: TensorProtocol | None = None
        self.array: Array | None = None
        self.elements: Array | None = None
        self.fill: Any = ...  # The number that fills a constant, None if there is none, ... until asked.
        self.unknowns: dict[Hashable, Dim] | None = None

    def unknown(self, key: Hashable, low: float = 0) -> Dim:
        """A symbol for a size or an element of this value, the same each time that it is asked for."""
        self.unknowns = self.unknowns or {}
        if key not in self.unknowns:
            self.unknowns[key] = dims.unknown(low)
        return self.unknowns[key]


def facts(value: Value | None) -> Facts:
    """They are an attribute of the value. Its `meta` takes 600 bytes, is slower, and is shared with its clones."""
    try:
        return value.onnx_hone_facts  # type: ignore[union-attr]
    except AttributeError:
        if value is None:
            raise Unproved("an input that it needs is left out") from None
        return set_facts(value, Facts())


def called(value: Value | None) -> str:
    """What to call the value in a reason."""
    return "an input that is left out" if value is None else f"'{value.name}'" if value.name else "a new tensor"


def set_facts(value: Value, known: Facts) -> Facts:
    value.onnx_hone_facts = known  # type: ignore[attr-defined]
    return known


def set_constant(value: Value, tensor: TensorProtocol) -> None:
    known = facts(value)
    if known.tensor is not tensor:
        known.tensor, known.array, known.fill, known.shape = tensor, None, ..., tuple(tensor.shape.numpy())
        value.type = TensorType(tensor.dtype)


def dtype(value: Value | None) -> DataType:
    """The element type of a tensor."""
    type_ = None if value is None else value.type
    if type(type_) is not TensorType:
        raise Unproved(f"{called(value)} is not a tensor of known type")
    return type_.dtype


def is_float(value: Value | None) -> bool:
    """Whether it is a tensor of a type that float arithmetic works on."""
    return value is not None and type(value.type) is TensorType and value.type.dtype in FLOAT_TYPES


def maybe_shape(value: Value | None) -> Shape | None:
    return None if value is None else facts(value).shape


def shape(value: Value | None) -> Shape:
    found = facts(value).shape
    if found is None:
        raise Unproved(f"the rank of {called(value)} is not known")
    return found


def rank(value: Value | None) -> int:
    return len(shape(value))


def fixed(sizes: tuple[Dim, ...] | list[Dim]) -> tuple[int, ...]:
    """The same dims, none of which may be symbolic."""
    if not {int, bool}.issuperset(map(type, sizes)):
        raise Unproved("a size that it needs is not fixed")
    return tuple(sizes)  # type: ignore[arg-type]


def static_shape(value: Value | None) -> tuple[int, ...]:
    return fixed(shape(value))


def size(value: Value | None) -> Dim:
    """The number of elements."""
    return dims.product(shape(value))


def byte_size(value: Value | None) -> int:
    kind = dtype(value)
    return math.ceil(math.prod(static_shape(value)) * (8 if kind == DataType.STRING else kind.itemsize))


def is_constant(value: Value | None) -> bool:
    return value is not None and facts(value).tensor is not None


def constant(value: Value | None) -> Array:
    """The contents of a constant, which must not be written to. A large one is read from disk at each call."""
    known = facts(value)
    if known.array is not None:
        return known.array
    if known.tensor is None:
        raise Unproved(f"{called(value)} is not a constant")
    array = known.tensor.numpy()
    if array.nbytes <= SMALL_BYTES:
        known.array = array
    return array


def scalar(value: Value | None) -> Any:
    """The one element of a constant of any rank, as a Python number."""
    if not is_constant(value) or size(value) != 1:
        raise Unproved(f"{called(value)} is not a constant of one element")
    return constant(value).item()


def elements(value: Value | None) -> Array:
    """The contents of a small integer or boolean tensor, as an array of `Dim` or `bool` objects."""
    known = facts(value)
    if known.elements is not None:
        return known.elements
    sizes = static_shape(value)
    count = math.prod(sizes)
    require(count <= MOST_ELEMENTS, "a tensor is too large to follow element by element")
    if known.tensor is not None:
        require(dtype(value) in (*INDEX_TYPES, DataType.BOOL), "a constant is not int64, int32 or bool")
        return constant(value).astype(object)
    require(dtype(value) in INDEX_TYPES, "a computed tensor is not int64 or int32")
    return np.array([known.unknown(("element", i), -math.inf) for i in range(count)], object).reshape(sizes)
