"""Turn the QOperator form, whose operators compute on codes, into node units. NPU back ends take only those."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.units import KEEP_PARAMETERS
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import constant, dtype, is_constant, rank, scalar, static_shape
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, maybe_input, op, operand, positive
from onnx_hone.graph.perms import to_channels_first, to_channels_last
from onnx_hone.graph.schemas import MICROSOFT, QDQ_HAS_AXIS, SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, quantize
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, rule

_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")
_OTHERS = ("Add", "Concat", "Mul", "Where")
_ON_CODES = KEEP_PARAMETERS - {"TopK"} | {"Concat", "GatherND", "Pad", "ReduceMax", "ReduceMin", "Resize"}
_CODE_TYPES = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16)
_FURTHEST_MOVES = 8


@rule(
    "QLinearConv", f"{MICROSOFT}.QLinearConv", "QLinearMatMul", f"{MICROSOFT}.QGemm", exactness=LOSSY, keeps_units=False
)
def qlinear_product_to_unit(node: Node, g: Builder) -> Replacement:
    """QLinearConv, QLinearMatMul and QGemm become the float operator between DQs and a Q. A tie may round otherwise."""
    name = node.op_type.removeprefix("QLinear").removeprefix("Q")
    bias_at, result_at = (6, 7) if name == "Gemm" else (8, 6)
    axis = {"Conv": 0, "Gemm": 1 - attribute(node, "transB", 0), "MatMul": rank(operand(node, 3)) - 1}[name]
    source, weight = _parameters(node, 1, operand(node), g), _parameters(node, 4, operand(node, 3), g, axis)
    x, bias = dequantize(g, operand(node), source), maybe_input(node, bias_at)
    operands = [dequantize(g, operand(node, 3), weight), bias and _bias(bias, source, weight, node, g)]
    result = _in_layout(name, x, operands, node, g)
    if maybe_input(node, result_at) is None:
        return result
    return quantize(g, result, _parameters(node, result_at, node.outputs[0], g))


@rule(*(f"{MICROSOFT}.QLinear{name}" for name in (*_UNARY, *_OTHERS)), exactness=LOSSY, keeps_units=False)
def qlinear_to_unit(node: Node, g: Builder) -> Replacement:
    """QLinearAdd, QLinearConcat, QLinearSoftmax and their kin become the float operator between DQs and a Q."""
    name = node.op_type.removeprefix("QLinear")
    places = {"Add": (0, 3), "Mul": (0, 3), "Where": (1, 4), "Concat": range(2, len(node.inputs), 3)}.get(name, (0,))
    real = [dequantize(g, operand(node, at), _parameters(node, at + 1, operand(node, at), g)) for at in places]
    first, *others = [operand(node), *real] if name == "Where" else real
    if name == "Softmax":
        is_alike = (attribute(node, "opset") >= SOFTMAX_HAS_ONE_AXIS) == (g.opset >= SOFTMAX_HAS_ONE_AXIS)
        axis = positive(attribute(node, "axis", -1), rank(first))
        require(is_alike or axis == rank(first) - 1, "it follows another opset's meaning of the axis")
        result = g.Softmax(first, axis=axis)
    else:
        result = _in_layout(name, first, others, node, g)
    return quantize(g, result, _parameters(node, 0 if name == "Concat" else places[-1] + 3, node.outputs[0], g))


def _in_layout(name: str, x: Value, others: list[Any], node: Node, g: Builder) -> Value:
    """The float operator with the node's attributes, between Transposes if the node has its channels last."""
    arguments = {key: found.value for key, found in node.attributes.items() if key != "channels_last"}
    if not attribute(node, "channels_last", 0):
        return g.op(name, x, *others, **arguments)
    result = g.op(name, g.Transpose(x, perm=to_channels_first(rank(x))), *others, **arguments)
    return g.Transpose(result, perm=to_channels_last(rank(x)))


def _parameters(node: Node, at: int, codes: Value, g: Builder, axis: int | None = None) -> Quantization:
    """The scale at this input and the zero point after it. Only a weight, which has an `axis`, may have several."""
    scale, zero_point = operand(node, at), maybe_input(node, at + 1)
    require(is_constant(scale) and (zero_point is None or is_constant(zero_point)), "its scales are computed")
    scales = constant(scale)
    zero_points = np.zeros((), dtype(codes).numpy()) if zero_point is None else constant(zero_point)
    if scales.size == zero_points.size == 1:
        return Quantization(dtype(codes), g.constant(scales.reshape(())), g.constant(zero_points.reshape(())))
    require(axis is not None and max(scales.ndim, zero_points.ndim) == 1, "its scales do not run along the channels")
    scales, zero_points = np.broadcast_arrays(scales, zero_points)
    domain = "" if g.opset >= QDQ_HAS_AXIS else MICROSOFT  # ONNX Runtime's own DQ has always had one.
    return Quantization(dtype(codes), g.constant(scales), g.constant(zero_points), axis, domain=domain)


def _bias(codes: Value, source: Quantization, weight: Quantization, node: Node, g: Builder) -> Value:
    scale = np.asarray(source.scale * weight.scale * np.float32(attribute(node, "alpha", 1)))
    require(
        weight.is_per_tensor or static_shape(codes)[-1:] == scale.shape, "its bias has not one value for each scale"
    )
    axis = None if weight.is_per_tensor else rank(codes) - 1
    return dequantize(g, codes, Quantization(DataType.INT32, g.constant(scale), None, axis, domain=weight.domain))


@rule(*_ON_CODES, exactness=EXACT, keeps_units=False)
def moved_codes_to_unit(node: Node, g: Builder) -> Replacement:
    """An operator that only moves or picks codes gets a DQ in front and a Q behind, with their parameters."""
    require(op(node) != "Resize" or attribute(node, "mode") == "nearest", "it computes new values")
    return _on_real_values(node, g)


@rule("Resize", exactness=LOSSY, keeps_units=False)
def resized_codes_to_unit(node: Node, g: Builder) -> Replacement:
    """A Resize that interpolates between codes gets a DQ and a Q, and so rounds where ONNX Runtime truncates."""
    return _on_real_values(node, g)


def _on_real_values(node: Node, g: Builder) -> Replacement:
    if dtype(operand(node)) not in _CODE_TYPES or all(map(is_constant, inputs(node))):
        return None
    grid = _grid_of_codes(node)
    require(grid.is_per_tensor and grid.is_increasing and grid.keeps_codes, "its codes have no plain parameters")
    require(op(node) == "Split" or not any(map(use_count, node.outputs[1:])), "its second output is read")
    transformation = attribute(node, "coordinate_transformation_mode", "")
    require(transformation != "tf_crop_and_resize", "it fills in a value that is no code")
    require(set(attribute(node, "dilations", ())) <= {1}, "a dilated window may hold nothing but padding")
    real = [dequantize(g, value, grid) for value in (inputs(node) if op(node) == "Concat" else [operand(node)])]
    filler = {}
    if op(node) == "Pad":
        code = scalar(given) if (given := maybe_input(node, "constant_value")) else 0
        filler["constant_value"] = g.constant(grid.to_values(np.array(code, grid.code_type.numpy())))
    results = zip(g.copy(node, *real, **filler), node.outputs, strict=True)
    return [quantize(g, new, grid) if use_count(old) else None for new, old in results]


def _grid_of_codes(node: Node) -> Quantization:
    """Those of the Q that made them or, for a table or a graph input, of the DQ that they end in."""
    found: Node | None = operand(node).producer()
    if op(found) == Q:
        return Quantization.of(found)
    found = node
    for _ in range(_FURTHEST_MOVES):
        readers = [reader for value in found.outputs for reader in value.consumers() if op(reader) in (DQ, *_ON_CODES)]
        if not readers:
            break
        if op(found := readers[0]) == DQ:
            return Quantization.of(found)
    raise Unproved("it works on integers that are no codes")
