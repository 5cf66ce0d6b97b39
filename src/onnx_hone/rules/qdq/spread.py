"""Make units of operators that only move data, by repeating the parameters of one side on the other."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.shapes.windows import may_pool_only_padding
from onnx_hone.analysis.units import KEEP_PARAMETERS, data_outputs, has_same_parameters, keeps_parameters
from onnx_hone.errors import require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import byte_size, dtype, is_constant, maybe_shape
from onnx_hone.graph.nodes import DQ, Q, attribute, op, operand, opset
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_CROSSED = (KEEP_PARAMETERS - {"TopK"}) | {"Resize"}


@rule(*_CROSSED, exactness=EXACT)
def spread_dq_forward(node: Node, g: Builder) -> Replacement:
    """Data movement that reads a DQ gets a Q and a DQ with the same parameters behind it, and becomes a unit."""
    dq = producer(node.inputs[0], DQ)
    bare = [value for value in data_outputs(node) if not _ends_unit(value, dq)]
    require(bare, "it is a node unit already")
    quantization = Quantization.of(dq)
    require(_may_cross(node, quantization), "it may give other elements on the codes, or they have several scales")
    return {value: round_trip(g, value, quantization) for value in bare}


@rule(*_CROSSED, exactness=EXACT)
def spread_q_backward(node: Node, g: Builder) -> Replacement:
    """Data movement that only a Q reads gets a Q and a DQ with the same parameters in front, and becomes a unit."""
    x = operand(node)
    require(not made_by(x, DQ), "it reads a DQ already")
    sinks = [sole_reader(value) for value in data_outputs(node)]
    require(
        sinks and all(q is not None and op(q) == Q and q.graph is node.graph for q in sinks),
        "one of its outputs is not read by a Q alone",
    )
    quantization, *others = map(Quantization.of, sinks)
    require(all(other == quantization for other in others), "its Qs differ in scale or zero point")
    require(_may_cross(node, quantization), "it may give other elements on the codes, or they have several scales")
    if is_constant(x):  # The new Q folds into a second table, unless this is the float one's only reader.
        require(
            g.can_afford(int(byte_size(x) * quantization.code_type.itemsize / dtype(x).itemsize), x),
            "a quantized copy of the constant would make the file too large",
        )
    return g.copy(node, round_trip(g, x, quantization))


def _ends_unit(value: Value, dq: Node) -> bool:
    reader = sole_reader(value)
    return reader is not None and op(reader) == Q and has_same_parameters(dq, reader)


def _may_cross(node: Node, quantization: Quantization) -> bool:
    """Whether the node gives the same elements if it runs on the codes."""
    if not (quantization.is_per_tensor and quantization.keeps_codes):
        return False
    if op(node) == "MaxPool":
        # ONNX Runtime would pool 4-bit and float8 codes, for which it has no kernel.
        if quantization.code_type.bitwidth < 8 or not quantization.code_type.is_integer():
            return False
        if _onnx_may_miscount_windows(node):
            return False
        if may_pool_only_padding(node):  # Its maximum has no code.
            return False
        return quantization.is_increasing and not any(map(use_count, node.outputs[1:]))
    if op(node) == "Resize":
        return keeps_parameters(node) and attribute(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize"
    return True


def _onnx_may_miscount_windows(pool: Node) -> bool:
    """Before opset 22 onnx counts a window that starts beyond the data, so a new Q could get too large a buffer."""
    if not attribute(pool, "ceil_mode", 0) or opset(pool) >= 22:
        return False
    if all(isinstance(size, int) for size in (maybe_shape(pool.outputs[0]) or (None,) * 3)[2:]):
        return False  # Our inference leaves such a size open.
    kernel = attribute(pool, "kernel_shape")
    after = attribute(pool, "pads", [0] * 2 * len(kernel))[len(kernel) :]
    strides = attribute(pool, "strides", [1] * len(kernel))
    is_same = attribute(pool, "auto_pad").startswith("SAME")
    return is_same or any(size - pad < stride for size, pad, stride in zip(kernel, after, strides, strict=False))
