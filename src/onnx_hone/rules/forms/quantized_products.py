"""ONNX Runtime's own operators on quantized numbers, in standard ones."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, byte_size, dtype, fixed, rank, shape, size, static_shape
from onnx_hone.graph.nodes import DQ, Q, attribute, maybe_input, op, operand
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.fused_layers import as_type, plus
from onnx_hone.rules.reshaping import dynamic_reshape

_FULL_ACCURACY = (0, 1)  # At other accuracy levels a MatMulNBits may round its input to 16 or 8 bits.


@rule(Q, DQ, exactness=EXACT)
def standard_quantization(node: Node, g: Builder) -> Replacement:
    """ONNX Runtime's Q and DQ become the standard's, if the opset has them for their type."""
    require(node.domain == MICROSOFT, "it is the standard's own, which has no equal form")
    axis = attribute(node, "axis") if size(operand(node, 1)) != 1 else None
    return g.op(op(node), *node.inputs, axis=axis)


@rule(f"{MICROSOFT}.DynamicQuantizeMatMul", f"{MICROSOFT}.MatMulIntegerToFloat", exactness=ROUNDING, keeps_units=False)
def spell_out_integer_matmul(node: Node, g: Builder) -> Replacement:
    """DynamicQuantizeMatMul and MatMulIntegerToFloat become a MatMulInteger that is cast and scaled."""
    if node.op_type == "DynamicQuantizeMatMul":
        a, a_scale, a_zero = g.ops("DynamicQuantizeLinear", operand(node), count=3)
        b_scale, bias = operand(node, 2), maybe_input(node, 4)
        product = g.MatMulInteger(a, operand(node, 1), a_zero, maybe_input(node, 3))
    else:
        a_scale, b_scale, bias = operand(node, 2), operand(node, 3), maybe_input(node, 6)
        product = g.MatMulInteger(*(maybe_input(node, index) for index in (0, 1, 4, 5)))
    require(rank(operand(node, 1)) > 1 and rank(operand(node)) > 1, "an operand is a vector")
    scales = g.Mul(as_type(a_scale, DataType.FLOAT, g), as_type(b_scale, DataType.FLOAT, g))
    return plus(as_type(g.Mul(g.Cast(product, to=DataType.FLOAT), scales), dtype(a_scale), g), bias, g)


@rule(f"{MICROSOFT}.MatMulNBits", exactness=ROUNDING, keeps_units=False)
def unpack_block_weights(node: Node, g: Builder) -> Replacement:
    """MatMulNBits becomes a MatMul with the DQ of 4-bit or 8-bit blocks, from opset 21."""
    require(attribute(node, "accuracy_level", 0) in _FULL_ACCURACY, "its accuracy level lets it round its input")
    return _matmul_of_blocks(node, g)


@rule(f"{MICROSOFT}.MatMulNBits", exactness=LOSSY, keeps_units=False)
def unpack_rounding_block_weights(node: Node, g: Builder) -> Replacement:
    """A MatMulNBits whose accuracy level lets it round its input becomes a MatMul with a DQ, which does not."""
    require(attribute(node, "accuracy_level", 0) not in _FULL_ACCURACY, "it does not round its input")
    return _matmul_of_blocks(node, g)


@rule(f"{MICROSOFT}.GatherBlockQuantized", exactness=ROUNDING, keeps_units=False)
def gather_then_dequantize(node: Node, g: Builder) -> Replacement:
    """GatherBlockQuantized on rows of bytes becomes Gathers of codes and scales, and arithmetic on those rows."""
    table, indices, scale = (operand(node, index) for index in range(3))
    bits, block = attribute(node, "bits", 4), attribute(node, "block_size", 128)
    require(dtype(table) == DataType.UINT8 and bits in (4, 8), "its codes are not 4 or 8 bits, stored as uint8")
    require(rank(table) == 2 and attribute(node, "quantize_axis", 1) in (1, -1), "its blocks do not lie along rows")
    width, blocks = fixed([shape(table)[1] * (8 // bits), shape(scale)[1]])
    require(width == blocks * block, "its last block is not full")
    (rows,) = fixed(shape(table)[:1])
    if Ranges().of(indices).is_within(-rows, rows - 1):
        return gathered_blocks(g, table, indices, scale, maybe_input(node, 3), bits, block)
    # It gives zeros for an index that is out of range, where a Gather fails.
    nearest = g.Min(g.Max(indices, g.constant(-rows, indices)), g.constant(rows - 1, indices))
    is_inside = g.Unsqueeze(g.Cast(g.Equal(nearest, indices), to=dtype(scale)), axes=[rank(indices)])
    return g.Mul(gathered_blocks(g, table, nearest, scale, maybe_input(node, 3), bits, block), is_inside)


def gathered_blocks(
    g: Builder, table: Value, indices: Value, scale: Value, zero: Value | None, bits: int, block: int
) -> Value:
    """Rows of a table that is laid out as GatherBlockQuantized takes it, in whole blocks."""
    blocks = static_shape(scale)[1]

    def rows(packed: Value, *sizes: int) -> Value:
        codes = g.Cast(g.Gather(packed, indices, axis=0), to=DataType.INT32)
        if bits == 4:
            pairs, sixteen = g.Unsqueeze(codes, axes=[rank(codes)]), g.constant(16, codes)
            high = g.Div(pairs, sixteen)
            halves = g.Concat(g.Sub(pairs, g.Mul(high, sixteen)), high, axis=rank(codes))
            flat = dynamic_reshape(g, halves, (*shape(indices), 2 * shape(packed)[1]), [indices])
            codes = g.Slice(flat, starts=[0], ends=[math.prod(sizes)], axes=[rank(indices)])
        return dynamic_reshape(g, codes, (*shape(indices), *sizes), [indices])

    zeros = g.constant(1 << bits - 1, DataType.INT32) if zero is None else rows(zero, blocks, 1)
    scales = g.Unsqueeze(g.Gather(scale, indices, axis=0), axes=[rank(indices) + 1])
    numbers = g.Mul(g.Cast(g.Sub(rows(table, blocks, block), zeros), to=dtype(scale)), scales)
    return dynamic_reshape(g, numbers, (*shape(indices), blocks * block), [indices])


def _matmul_of_blocks(node: Node, g: Builder) -> Value:
    bits, block, rows, columns = attribute(node, "bits", 4), *(attribute(node, n) for n in ("block_size", "K", "N"))
    require(bits in (4, 8) and not attribute(node, "weight_prepacked", 0), "its weights are not plain 4 or 8 bits")
    require(maybe_input(node, 4) is None, "its rows are assigned to blocks by an index")
    kind, blocks = DataType.UINT4 if bits == 4 else DataType.UINT8, math.ceil(rows / block)

    def unpacked(packed: Value, count: int) -> Value:
        """It holds the codes of each column one after the other, the lower half of a byte first."""
        require(dtype(packed) == DataType.UINT8, "its zero points are floats")
        require(byte_size(packed) % columns == 0 and 8 * byte_size(packed) >= bits * count * columns, "it lacks codes")

        def codes(array: Array) -> Array:
            halves = np.stack([array & 15, array >> 4], -1) if bits == 4 else array
            return halves.reshape(columns, -1)[:, :count].T

        return g.computed(codes, packed, dtype=kind, shape=(count, columns))

    scale, zero = operand(node, 2), maybe_input(node, 3)
    require(size(scale) == blocks * columns, "it does not have one scale for each block")
    scales = g.computed(lambda s: s.reshape(columns, blocks).T, scale, dtype=dtype(scale), shape=(blocks, columns))
    if zero is None:
        zeros = g.computed(lambda: np.full((blocks, columns), 1 << bits - 1), dtype=kind, shape=(blocks, columns))
    else:
        zeros = unpacked(zero, blocks)
    weight = g.op(DQ, unpacked(operand(node, 1), rows), scales, zeros, axis=0, block_size=block)
    return plus(g.MatMul(operand(node), weight), maybe_input(node, 5), g)
