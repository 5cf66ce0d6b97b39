"""Tell from how a graph uses each input which values and sizes make sense for it. Names play no part."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx_ir import DataType, Node, TensorProtocol, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import (
    SMALL_BYTES,
    byte_size,
    constant,
    fixed,
    is_constant,
    is_float,
    rank,
    scalar,
    shape,
    static_shape,
)
from onnx_hone.graph.kinds import COMPARISONS, MOVEMENT, names
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, op, operand, positive

_MOST_USES = 200
_MOST_CONSTANTS = 16
_KEEP_VALUES = MOVEMENT | names("Cast Concat StringNormalizer ai.onnx.ml.ArrayFeatureExtractor ai.onnx.ml.Imputer")
_SPREADS = names("Cast CastLike Expand Identity Reshape Unsqueeze")
# Of the encoders of ai.onnx.ml, of TfIdfVectorizer and of StringNormalizer.
_CATEGORY_LISTS = sorted(names("""
    cats_strings cats_int64s classes_strings keys_strings keys_int64s keys_floats keys_tensor pool_strings pool_int64s
    stopwords
"""))  # fmt: skip
_KEEP_SHAPE = ("Cast", "Identity", Q, DQ)
LOOKUPS = ("Gather", "GatherElements", "com.microsoft.GatherBlockQuantized")
# For each attention operator, the inputs that take cached keys and values, whose length is the last axis but one.
_CACHE_INPUTS = {
    "Attention": (4, 5),
    "com.microsoft.Attention": (4,),
    "com.microsoft.GroupQueryAttention": (3, 4),
    "com.microsoft.MultiHeadAttention": (6, 7),
}


@dataclass
class Role:
    rows: int | None = None  # It picks from a table of this many rows.
    is_length: bool = False  # It is compared with positions.
    is_inverted: bool = False  # It is subtracted from 1, as a mask is.
    special_values: list[Any] = field(default_factory=list)  # It is compared with these for equality.
    thresholds: list[Any] = field(default_factory=list)  # It is compared with these for order.
    categories: list[Any] = field(default_factory=list)  # An attribute lists the values that it is meant to take.
    value_range: tuple[float, float] | None = None  # It is quantized to this range.
    pinned_sizes: dict[int, int] = field(default_factory=dict)  # A weight decides the size of these axes.
    cache_axis: int | None = None  # New tokens are appended along this axis.


def role_of(value: Value, *twins: Value) -> Role:
    """Its twins are the same input of other models."""
    role = Role()
    for one in (value, *twins):
        for node, index in itertools.islice(uses_through(one, _KEEP_VALUES), _MOST_USES):
            with contextlib.suppress(Unproved, IndexError):
                _note_values(role, node, index, one.dtype or DataType.UNDEFINED)
    for node, index in itertools.islice(uses_through(value, _KEEP_SHAPE), _MOST_USES):
        with contextlib.suppress(Unproved, IndexError):
            _note_sizes(role, node, index, rank(value))
    return role


def uses_through(value: Value, through: Container[str]) -> Iterator[tuple[Node, int]]:
    uses = list(value.uses())
    for node, index in uses:
        yield node, index
        if op(node) in through and (index == 0 or op(node) == "Concat"):
            uses.extend(use for result in node.outputs for use in result.uses())


def _note_values(role: Role, node: Node, index: int, kind: DataType) -> None:
    if op(node) in LOOKUPS and index == 1:
        table = shape(node.inputs[0])
        (rows,) = fixed([table[positive(attribute(node, "axis", attribute(node, "gather_axis", 0)), len(table))]])
        role.rows = min(rows, role.rows or rows)
    elif op(node) == "Equal":
        role.special_values += _few_constants(node.inputs[1 - index])
    elif op(node) in COMPARISONS:
        role.is_length |= not is_constant(node.inputs[1 - index])
        role.thresholds += _few_constants(node.inputs[1 - index])
    elif op(node) in ("Clip", "Max", "Min", "Mod") and kind.is_integer():  # Noise is far from an id's bounds.
        role.thresholds += [limit for value in inputs(node) if is_constant(value) for limit in _few_constants(value)]
    elif lists := [node.attributes[name].value for name in _CATEGORY_LISTS if name in node.attributes]:
        role.categories += _plain(item for items in lists for item in _items(items))
    elif op(node) == "ai.onnx.ml.Imputer":
        role.special_values += [attribute(node, "replaced_value_float"), attribute(node, "replaced_value_int64")]
    elif op(node) == "Sub" and index == 1:
        role.is_inverted |= scalar(node.inputs[0]) == 1
    elif op(node) == Q and index == 0:
        low, high = Quantization.of(node).value_range
        role.value_range = float(low.min()), float(high.max())


def _few_constants(value: Value | None) -> list[Any]:
    """Exporters often spread the constant of a comparison first."""
    while value is not None and (producer := value.producer()) is not None and op(producer) in _SPREADS:
        value = producer.inputs[0]
    require(is_constant(value) and byte_size(value) <= SMALL_BYTES, "it is no small constant")
    return _plain(np.unique(constant(value))[:_MOST_CONSTANTS].tolist())


def _items(attribute_value: Any) -> Iterable[Any]:
    return attribute_value.numpy().ravel().tolist() if isinstance(attribute_value, TensorProtocol) else attribute_value


def _plain(items: Iterable[Any]) -> list[Any]:
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]


def _note_sizes(role: Role, node: Node, index: int, count: int) -> None:
    name = op(node)
    if index in _CACHE_INPUTS.get(name, ()):
        role.cache_axis = count - 2
        if node.domain:
            (hidden,) = fixed(shape(node.outputs[0])[-1:])
            heads = attribute(node, "num_heads")
            role.pinned_sizes |= {count - 3: attribute(node, "kv_num_heads", heads), count - 1: hidden // max(heads, 1)}
    elif index != 0:
        return
    elif name == "Conv":
        role.pinned_sizes[1] = static_shape(node.inputs[1])[1] * attribute(node, "group")
    elif name == "MatMul" and rank(node.inputs[1]) == 2:
        role.pinned_sizes[count - 1] = static_shape(node.inputs[1])[0]
    elif name == "Concat" and count >= 3 and is_float(node.inputs[0]) and operand(node, 1).producer():
        role.cache_axis = axis_of(node) or None
