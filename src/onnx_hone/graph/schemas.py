"""What the ONNX standard says about an operator at an opset, and what ONNX Runtime says about its own."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import onnx
from onnx_ir import AttributeType, DataType, Node, TensorType

MICROSOFT = "com.microsoft"
NEWEST_OPSET = onnx.defs.onnx_opset_version()
OLDEST_OPSET = 7  # Before it, broadcasting was spelled with attributes.

# The opset from which each of these holds.
AXES_MAY_BE_NEGATIVE = 11
SOFTMAX_HAS_ONE_AXIS = 13  # Before, it works over all axes from `axis` on.
QDQ_HAS_AXIS = 13
RESHAPE_HAS_ALLOWZERO = 14
SHAPE_HAS_BOUNDS = 15  # A start and an end.
QDQ_HAS_16_BITS = 21
GROUP_NORM_SCALES_CHANNELS = 21  # Before, it has a scale for each group.
GEMM_HAS_ANY_RANK = 29  # Of its first operand.

_TYPES = {f"tensor({name.lower()})": DataType(number) for name, number in onnx.TensorProto.DataType.items()
          if number in DataType._value2member_map_}  # fmt: skip


@dataclass(frozen=True)
class Parameters:
    """What it takes to build a node."""

    inputs: dict[str, int]
    input_counts: range
    input_types: list[frozenset[DataType]]
    # For each input, such as "T". Inputs with the same one have the same type.
    type_variables: list[str]
    output_counts: range
    attributes: dict[str, AttributeType]
    required: frozenset[str]


@dataclass(frozen=True)
class Signature(Parameters):
    schema: onnx.defs.OpSchema
    since: int
    defaults: dict[str, Any]
    # For each output: its only possible type, or the index of an input of its type, or None.
    output_types: list[DataType | int | None]


@functools.cache
def signature(op_type: str, version: int, domain: str = "") -> Signature | None:
    """ONNX Runtime's Q and DQ take the signature of the standard ones, which they follow."""
    if domain == MICROSOFT and op_type in ("QuantizeLinear", "DequantizeLinear"):
        return signature(op_type, 21)
    try:
        schema = onnx.defs.get_schema(op_type, version, domain)
    except onnx.defs.SchemaError:
        return None
    type_names = [formal.type_str for formal in schema.inputs]

    def output_type(formal: onnx.defs.OpSchema.FormalParameter) -> DataType | int | None:
        if formal.type_str in type_names and formal.is_homogeneous:
            return type_names.index(formal.type_str)
        return _TYPES.get(next(iter(formal.types))) if len(formal.types) == 1 else None

    defaults = {name: a.default_value for name, a in schema.attributes.items()}
    return Signature(
        **vars(_parameters(schema, type_names)),
        schema=schema,
        since=schema.since_version,
        defaults={name: _plain(default) for name, default in defaults.items() if default.type},
        output_types=[output_type(formal) for formal in schema.outputs],
    )


@functools.cache
def contrib_parameters(op_type: str, domain: str) -> Parameters | None:
    """Of an operator that the installed ONNX Runtime defines. Only building a node asks, since this imports it."""
    if domain and not domain.startswith(MICROSOFT):
        return None
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    schemas = [schema for schema in get_all_operator_schema() if (schema.name, schema.domain) == (op_type, domain)]
    newest = max(schemas, key=lambda schema: schema.since_version, default=None)
    if newest is None or newest.deprecated:
        return None
    return _parameters(newest, [formal.typeStr for formal in newest.inputs])


def _parameters(schema: Any, type_variables: list[str]) -> Parameters:
    """From a schema of onnx or of ONNX Runtime, whose classes differ only in how they name the type variable."""
    inputs, attributes = schema.inputs, schema.attributes
    return Parameters(
        inputs={formal.name: index for index, formal in enumerate(inputs)},
        input_counts=range(schema.min_input, schema.max_input + 1),
        input_types=[frozenset(_TYPES[name] for name in formal.types if name in _TYPES) for formal in inputs],
        type_variables=type_variables,
        output_counts=range(schema.min_output, schema.max_output + 1),
        attributes={name: AttributeType(int(a.type)) for name, a in attributes.items()},
        required=frozenset(name for name, a in attributes.items() if a.required),
    )


def _plain(default: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(default)
    if isinstance(value, list):
        return tuple(item.decode() if isinstance(item, bytes) else item for item in value)
    return value.decode() if isinstance(value, bytes) else value


def signature_of(node: Node) -> Signature | None:
    return signature(node.op_type, node.version or 0, node.domain)


def forbidden_type(node: Node) -> DataType | None:
    """The type of an input that the standard does not allow there."""
    known = signature_of(node) if not node.domain else None
    for index, value in enumerate(node.inputs):
        if known and value is not None and type(value.type) is TensorType:
            allowed = known.input_types[min(index, len(known.input_types) - 1)]
            if value.type.dtype not in allowed:
                return value.type.dtype
    return None


def first_opset_with(op_type: str, after: int) -> int | None:
    return next((version for version in range(after + 1, NEWEST_OPSET + 1) if signature(op_type, version)), None)
