"""Node units: the one definition of when a back end can run an operator of a QDQ graph in integers.

It follows ONNX Runtime's `qdq_selectors.cc`. Targets add their own conditions on top.
"""

from __future__ import annotations

import enum
import math

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import dtype, is_constant, is_float, size
from onnx_hone.graph.kinds import CONTROL_FLOW, PRODUCTS
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, maybe_input, op

# These run on the codes as they are, so input and output must have equal parameters.
KEEP_PARAMETERS = frozenset((
    "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "MaxPool", "Reshape", "Slice", "SpaceToDepth",
    "Split", "Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze",
))  # fmt: skip
# How many of the first inputs are data. The later ones are parameters, which need no DQ.
_DATA_INPUTS = {"BatchNormalization": 3, "CastLike": 1, "Clip": 1, "Dropout": 1, "Pad": 1, "Resize": 1, "Upsample": 1}
# Their later inputs are weights, which may have a type of their own.
_WEIGHTED = frozenset((
    "BatchNormalization", "Conv", "ConvTranspose", "Einsum", "Gemm", "InstanceNormalization", "LayerNormalization",
    "MatMul", "RMSNormalization", "SimplifiedLayerNormalization",
))  # fmt: skip
_INT32_BIAS = frozenset(("Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization"))
_NO_ARITHMETIC = frozenset((Q, DQ, "Constant", "Shape", "Size", *CONTROL_FLOW))
_ALMOST_HALF = 0.49


class QdqStatus(enum.IntEnum):
    FLOAT = 0
    MISMATCHED = 1  # It has all its DQs and Qs, but their types or parameters do not match.
    UNIT = 2


def data_inputs(node: Node) -> list[Value]:
    """The float inputs that must come from a DQ."""
    return [value for value in inputs(node)[: _DATA_INPUTS.get(op(node))] if is_float(value)]


def data_outputs(node: Node) -> list[Value]:
    """The float outputs that must go to a Q."""
    return [value for value in node.outputs if is_float(value) and use_count(value)]


def is_float_operator(node: Node) -> bool:
    """Whether the node computes on floats, and so is either a unit or runs in float."""
    return op(node) not in _NO_ARITHMETIC and (any(map(is_float, node.inputs)) or any(map(is_float, node.outputs)))


def dequantizer(value: Value | None) -> Node | None:
    """The DQ with constant parameters that makes the value."""
    node = value.producer() if value is not None else None
    return node if node is not None and op(node) == DQ and _has_constant_parameters(node) else None


def quantizer(value: Value) -> Node | None:
    """The Q that is the value's only reader, perhaps behind a Relu or Clip that the Q makes redundant."""
    reader = sole_reader(value)
    if reader is not None and op(reader) in ("Relu", "Clip") and reader.inputs[0] is value:
        return sole_reader(reader.outputs[0]) if is_redundant_clamp(reader) else None
    return reader if reader is not None and op(reader) == Q and reader.inputs[0] is value else None


def _has_constant_parameters(node: Node) -> bool:
    return all(map(is_constant, inputs(node)[1:]))


def is_redundant_clamp(clamp: Node) -> bool:
    """Whether this Relu or Clip is read only by a Q that saturates at least as tightly."""
    reader = sole_reader(clamp.outputs[0])
    return reader is not None and absorbs(reader, clamp)


def absorbs(q: Node, clamp: Node) -> bool:
    """Whether this reader of a Relu or Clip is a Q that saturates at least as tightly."""
    if op(q) != Q:
        return False
    try:
        quantization, (low, high) = Quantization.of(q), clamp_bounds(clamp)
    except Unproved:
        return False
    # Of the float8 types, only this one turns an infinity into its last code in every opset.
    saturates = quantization.code_type.is_integer() or quantization.code_type == DataType.FLOAT8E4M3FN
    if not saturates or not quantization.is_increasing or quantization.extras:
        return False
    least, greatest = quantization.value_range
    # A bound rounds to the last code from almost half a step away, less the error of dividing it by the scale.
    step, error = quantization.scale.astype(float), float(dtype(quantization.scale_value).eps)
    return bool(
        (low <= least + _ALMOST_HALF * step - error * abs(least)).all()
        and (high >= greatest - _ALMOST_HALF * step + error * abs(greatest)).all()
    )


def clamp_bounds(clamp: Node) -> tuple[float, float]:
    """The bounds of a Relu or a Clip, which may be quantized constants."""

    def bound(name: str, default: float) -> float:
        value = maybe_input(clamp, name)
        if value is None:
            return attribute(clamp, name, default)
        require(size(value) == 1, "a bound does not have one element")
        return float(real_constant(value).item())

    return (0, math.inf) if op(clamp) == "Relu" else (bound("min", -math.inf), bound("max", math.inf))


def why_not_unit(node: Node) -> str | None:
    """Why this float operator is no node unit, or None if it is one."""
    return missing_qdq(node) or why_mismatched(node)


def missing_qdq(node: Node) -> str | None:
    """Which DQ or Q this float operator lacks, or None if it has them all."""
    data = data_inputs(node)
    if not data:
        return "it has no quantized input"
    for value in data:
        if dequantizer(value) is None:
            return f"its {'constant' if is_constant(value) else 'input'} '{value.name}' is float and has no DQ"
    for value in data_outputs(node):
        sink = quantizer(value)
        if sink is None or not _has_constant_parameters(sink):
            return f"its output '{value.name}' is not read by exactly one Q"
    return None


def has_unread_part(node: Node) -> bool:
    """Such a Split lacks a Q, so a back end finds no unit. It counts as one here, or guards would keep dead nodes."""
    return op(node) == "Split" and not all(map(use_count, node.outputs))


def why_mismatched(node: Node) -> str | None:
    """What is wrong with the types or parameters of an operator that has all its DQs and Qs, or None."""
    name = op(node)
    sources = [source for source in map(dequantizer, data_inputs(node)) if source is not None]
    sinks = [sink for sink in map(quantizer, data_outputs(node)) if sink is not None]
    types = [_code_type(source) for source in sources]
    if len({*(types[:1] if name in _WEIGHTED else types), *(sink.outputs[0].dtype for sink in sinks)}) > 1:
        return "its activations have different integer types"
    if name in PRODUCTS and types[0] == DataType.INT8 and types[1:2] == [DataType.UINT8]:
        return "its input is int8 and its weight is uint8"
    if name in _INT32_BIAS and types[2:] not in ([], [DataType.INT32]):
        return "its bias is not int32"
    if name == "Gemm" and types[2:] and attribute(node, "beta") != 1:
        return "it scales its bias by beta"
    if keeps_parameters(node) and not all(has_same_parameters(sources[0], sink) for sink in sinks):
        return "it only moves data, but its input and output have different scales or zero points"
    return None


def keeps_parameters(node: Node) -> bool:
    return op(node) in KEEP_PARAMETERS or (op(node) == "Resize" and attribute(node, "mode") == "nearest")


def _code_type(dq: Node) -> DataType | None:
    return dq.inputs[0].dtype if dq.inputs[0] is not None else None


def has_same_parameters(dq: Node, q: Node) -> bool:
    """Whether both have one scale and zero point for the whole tensor, and the same ones."""
    try:
        before, after = Quantization.of(dq), Quantization.of(q)
    except Unproved:
        return False
    return before.is_per_tensor and before == after


def is_unit(node: Node) -> bool:
    return is_float_operator(node) and why_not_unit(node) is None


def runs_in_float(node: Node) -> bool:
    """Whether it is a float operator that is neither a unit nor a clamp inside of one."""
    return qdq_status(node) not in (None, QdqStatus.UNIT)


def qdq_status(node: Node) -> QdqStatus | None:
    """How near to a unit a float operator is. None for other nodes, and for a clamp inside of a unit."""
    if not is_float_operator(node):
        return None
    if missing_qdq(node) is None:
        return QdqStatus.MISMATCHED if why_mismatched(node) else QdqStatus.UNIT
    owner = node.inputs[0].producer() if op(node) in ("Relu", "Clip") and node.inputs[0] is not None else None
    return None if owner is not None and is_unit(owner) else QdqStatus.FLOAT
