"""Node units: the one definition of when a back end can run an operator of a QDQ graph in integers.

It follows ONNX Runtime's `qdq_selectors.cc`. Targets add their own conditions on top.
"""

from __future__ import annotations

import math

from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, number, op
from onnx_hone.qdq.quantization import Quantization
from onnx_hone.shapes.facts import is_constant, is_float

# These run on the codes as they are, so input and output must have equal parameters.
KEEP_PARAMETERS = frozenset((
    "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "MaxPool", "Reshape", "Slice", "SpaceToDepth",
    "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze",
))  # fmt: skip
# Their later float inputs are parameters, which need no DQ.
_ONE_DATA_INPUT = frozenset(("Clip", "Dropout", "Pad", "Resize", "Upsample"))
# Their later inputs are weights, which may have a type of their own.
_WEIGHTED = frozenset((
    "BatchNormalization", "Conv", "ConvTranspose", "Einsum", "Gemm", "InstanceNormalization", "LayerNormalization",
    "MatMul", "RMSNormalization", "SimplifiedLayerNormalization",
))  # fmt: skip
_NO_ARITHMETIC = frozenset((Q, DQ, "Constant", "Shape", "Size", *CONTROL_FLOW))


def data_inputs(node: Node) -> list[Value]:
    """The float inputs that must come from a DQ."""
    present = inputs(node)
    return [value for value in (present[:1] if op(node) in _ONE_DATA_INPUT else present) if is_float(value)]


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
    if reader is None or op(reader) != Q:
        return False
    try:
        quantization = Quantization.of(reader)
        low, high = (0, None) if op(clamp) == "Relu" else (number(clamp, "min", None), number(clamp, "max", None))
    except Unproved:
        return False
    if not quantization.code_type.is_integer() or not quantization.is_increasing or quantization.extras:
        return False
    least, greatest = quantization.value_range
    slack = 0.25 * quantization.scale.astype(float)  # A bound this close to the last code rounds to it.
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if quantization.scale.dtype.itemsize < 4:  # The quotient is too coarse to be trusted with any slack.
        return low in (0, -math.inf) and high == math.inf and bool((low <= least).all())
    return bool((low <= least + slack).all() and (high >= greatest - slack).all())


def why_not_unit(node: Node) -> str | None:
    """Why this float operator is no node unit, or None if it is one."""
    name, data = op(node), data_inputs(node)
    sources = [dequantizer(value) for value in data]
    if not data:
        return "it has no quantized input"
    for value, source in zip(data, sources, strict=True):
        if source is None:
            return f"its {'constant' if is_constant(value) else 'input'} '{value.name}' is float and has no DQ"
    sinks = []
    for value in node.outputs:
        if is_float(value) and use_count(value):
            sink = quantizer(value)
            if sink is None or not _has_constant_parameters(sink):
                return f"its output '{value.name}' is not read by exactly one Q"
            sinks.append(sink)
    activations = [source for source in (sources[:1] if name in _WEIGHTED else sources) if source is not None]
    types = {_code_type(source) for source in activations} | {sink.outputs[0].dtype for sink in sinks}
    if len(types) > 1:
        return "its activations have different integer types"
    if keeps_parameters(node) and not all(_same_parameters(activations[0], sink) for sink in sinks):
        return "it only moves data, but its input and output have different scales or zero points"
    return None


def keeps_parameters(node: Node) -> bool:
    return op(node) in KEEP_PARAMETERS or (op(node) == "Resize" and attribute(node, "mode") == "nearest")


def _code_type(dq: Node) -> DataType | None:
    return dq.inputs[0].dtype if dq.inputs[0] is not None else None


def _same_parameters(dq: Node, q: Node) -> bool:
    try:
        before, after = Quantization.of(dq), Quantization.of(q)
    except Unproved:
        return False
    return before.is_per_tensor and before == after


def is_unit(node: Node) -> bool:
    return is_float_operator(node) and why_not_unit(node) is None


def runs_in_float(node: Node) -> bool:
    """Whether it is a float operator that is neither a unit nor a clamp inside of one."""
    if not is_float_operator(node) or why_not_unit(node) is None:
        return False
    if op(node) in ("Relu", "Clip") and node.inputs[0] is not None and (owner := node.inputs[0].producer()):
        return not is_unit(owner)
    return True
