"""Bring activations into the codes that the HTP computes in: one scale for a tensor, one type around an operator."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by, producer, sole_producer, with_constant
from onnx_hone.analysis.quantization import Quantization, quantized_constant
from onnx_hone.analysis.units import KEEP_PARAMETERS
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import constant, is_constant, rank, shape, static_shape
from onnx_hone.graph.kinds import PRODUCTS
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, maybe_input, op, operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import input_grid, output_grid, retyped
from onnx_hone.rewrite.qdq import dequantize, per_tensor, round_trip, transposed_parameters
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, rule
from onnx_hone.targets.qnn_htp.accepted import NORMS
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.unit_limits import is_stored
from onnx_hone.targets.qnn_htp.units import in_float


@rule(DQ, exactness=EXACT, keeps_units=False)
def int16_to_uint16(dq: Node, g: Builder) -> Replacement:
    """Codes of int16, which many operators of the HTP lack, become uint16 with the zero point moved."""
    codes, grid = operand(dq), input_grid(dq.outputs[0])
    if grid is None or grid.code_type != DataType.INT16:
        raise Unproved("it does not have int16 codes with one scale")
    require(is_constant(codes) or not _is_wide_factor(dq.outputs[0], g), "as uint16, a MatMul would cut it to 8 bits")
    unsigned = retyped(grid, DataType.UINT16, g)
    if is_constant(codes):
        moved = g.computed(
            lambda array: array.astype(int) + 2**15, codes, dtype=DataType.UINT16, shape=static_shape(codes)
        )
        return dequantize(g, moved, unsigned)
    q = producer(codes, Q)
    require(Quantization.of(q) == grid and not codes.is_graph_output(), "its Q differs, or makes a graph output")
    mover = made_by(operand(q), *KEEP_PARAMETERS, "Resize")
    require(mover is None or input_grid(operand(mover)) != grid, "it only moves int16 codes, which must change first")
    return round_trip(g, operand(q), unsigned)


def _is_wide_factor(value: Value, g: Builder) -> bool:
    """Whether its one use is as the second input of a MatMul of uint16 activations, on a chip that takes it so."""
    matmul = sole_reader(value)
    if matmul is None or op(matmul) != "MatMul" or is_stored(operand(matmul)):
        return False
    grids = input_grid(operand(matmul)), output_grid(matmul.outputs[0])
    return chip_of(g.options).has_16_bit_weights and all(grid and grid.code_type == DataType.UINT16 for grid in grids)


@rule(Q, exactness=EXACT, keeps_units=False)
def transpose_tied_table(q: Node, g: Builder) -> Replacement:
    """An embedding that is transposed and quantized again for a product is stored transposed, and read by columns."""
    transpose = sole_producer(operand(q), "Transpose")
    table, grid = operand(transpose), Quantization.of(q)
    codes, stored = quantized_constant(table)
    gathers = [reader for reader in table.consumers() if reader is not transpose]
    require(list(permutation(transpose)) == [1, 0] and not grid.is_per_tensor, "it is no matrix with several scales")
    require(grid == transposed_parameters(g, [1, 0], stored) and grid.keeps_codes, "the Q makes other codes")
    require(all(op(node) == "Gather" and axis_of(node) == 0 for node in gathers), "not only Gathers of rows read it")
    require(use_count(codes) == 1 and not table.is_graph_output(), "the old codes would have to stay")
    turned = g.computed(np.transpose, codes, dtype=grid.code_type, shape=static_shape(codes)[::-1])
    replaced = {q.outputs[0]: turned}
    for gather in gathers:
        columns = g.like(gather, dequantize(g, turned, grid), axis=1)
        replaced[gather.outputs[0]] = g.Transpose(columns, perm=[*range(1, rank(gather.outputs[0])), 0])
    return replaced


@rule(DQ, exactness=LOSSY, keeps_units=False)
def one_scale_for_activation(dq: Node, g: Builder) -> Replacement:
    """An activation with a scale for each channel gets the same codes from one scale, between two Muls."""
    q, grid = producer(operand(dq), Q), Quantization.of(dq)
    x, sizes = operand(q), shape(dq.outputs[0])
    require(not grid.is_per_tensor and not grid.block_size, "it does not have a scale for each channel")
    require(grid.scale.size, "it has no channels")
    require(grid == Quantization.of(q) and grid.is_increasing and grid.keeps_codes, "its Q differs, or loses codes")
    require(grid.code_type.is_integer() and not is_constant(x), "it quantizes a constant, or not to integers")
    scale, zero_point = (grid.spread(each.astype(float), sizes) for each in (grid.scale, grid.zero_point))
    common = per_tensor(g, scale.max(), int(zero_point.flat[0]), grid)
    ratio, shift = scale / scale.max(), (zero_point - zero_point.flat[0]) * scale.max()
    even = g.Mul(x, g.constant(1 / ratio, x))
    if not shift.any():
        return g.Mul(round_trip(g, even, common), g.constant(ratio, x))
    rounded = round_trip(g, g.Add(even, g.constant(shift, x)), common)
    return g.Mul(g.Sub(rounded, g.constant(shift, x)), g.constant(ratio, x))


@rule("Conv", exactness=LOSSY, keeps_units=False)
def channel_factors_into_scales(conv: Node, g: Builder) -> Replacement:
    """A Mul by a factor for each channel, between a DQ and a depthwise Conv, folds into the scales of the weight."""
    x, factors = with_constant(sole_producer(operand(conv), "Mul"))
    (codes, grid), channels, bias = quantized_constant(operand(conv, 1)), attribute(conv, "group"), maybe_input(conv, 2)
    features, per_group, *kernel = static_shape(codes)
    require(made_by(x, DQ) and per_group == 1 and shape(x) == shape(operand(conv)), "it is not depthwise behind a DQ")
    each_channel = (channels, *[1] * len(kernel))
    require(static_shape(factors) in (each_channel, (1, *each_channel)), "the factors are not per channel")
    require(
        grid.axis in (None, 0) and not grid.block_size and (constant(factors) > 0).all(), "the scales cannot take them"
    )
    scale = grid.scale.ravel().astype(float) * constant(factors).ravel().repeat(features // channels)
    zero_point = g.constant(np.broadcast_to(grid.zero_point.ravel(), features))
    scaled = replace(grid, scale_value=g.constant(scale, grid.scale_value), zero_point_value=zero_point, axis=0)
    return g.like(conv, x, dequantize(g, codes, scaled), bias and in_float(bias, g))


@rule(*PRODUCTS, *NORMS, exactness=LOSSY, keeps_units=False)
def match_code_types(node: Node, g: Builder) -> Replacement:
    """A product or a normalization between codes of two types gets unsigned ones that can hold both."""
    source, result = input_grid(operand(node)), output_grid(node.outputs[0])
    if source is None or result is None:
        raise Unproved("it is not between a DQ and a Q with one scale each")
    weight = input_grid(operand(node, 1))
    has_unsigned_weight = op(node) in PRODUCTS and weight is not None and weight.code_type == DataType.UINT8
    is_mixed = source.code_type != result.code_type or (source.code_type == DataType.INT8 and has_unsigned_weight)
    require(is_mixed, "its activations have one type")
    widths = {source.code_type.bitwidth, result.code_type.bitwidth}
    require(widths <= {8, 16}, "its activations have neither 8 nor 16 bits")
    common = DataType.UINT16 if 16 in widths else DataType.UINT8
    new = with_input_codes(node, common, g)
    return new if result.code_type == common else round_trip(g, new, retyped(result, common, g))


def with_input_codes(node: Node, code_type: DataType, g: Builder) -> Value:
    """A copy of a node whose activations have this type. Its bias is float again if its scale no longer fits."""

    def converted(value: Value) -> Value:
        grid = input_grid(value)
        if grid is None or grid.code_type == code_type:
            return value
        require(grid.code_type.bitwidth <= code_type.bitwidth, "an operand has more bits than its result")
        return round_trip(g, value, retyped(grid, code_type, g))

    x, weight, *bias = inputs(node)
    is_rescaled = Quantization.of(x.producer()).code_type.bitwidth != code_type.bitwidth
    bias = [in_float(value, g) if is_rescaled and is_stored(value) else value for value in bias]
    return g.like(node, converted(x), weight if is_stored(weight) else converted(weight), *bias)
