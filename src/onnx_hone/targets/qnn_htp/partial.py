"""Graphs that are only partly quantized, and weights in forms that the HTP refuses. No matrix becomes floats."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import operands_where
from onnx_hone.analysis.quantization import Quantization, quantized_constant, real_constant
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import data_inputs, dequantizer, missing_qdq
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, rank, static_shape
from onnx_hone.graph.kinds import PRODUCTS
from onnx_hone.graph.nodes import DQ, axis_of, inputs, op, operand, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.grids import input_grid, output_grid, reshaped_input, reshaped_output, retyped
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.qdq import dequantize, per_tensor, round_trip, spanning
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.targets.qnn_htp.accepted import NORMS, OPERATORS
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.codes import with_input_codes
from onnx_hone.targets.qnn_htp.unit_limits import (
    has_unfit_batch_norm_weights,
    is_stored,
    needs_unit,
    runs_in_integers,
    weight_fault,
)
from onnx_hone.targets.qnn_htp.units import in_float

_SIGNED = {4: DataType.INT4, 8: DataType.INT8}


@rule(DQ, exactness=EXACT, keeps_units=False)
def symmetric_weight_codes(dq: Node, g: Builder) -> Replacement:
    """A weight with a zero point for each channel gets signed codes without any, if they fit."""
    codes, grid = quantized_constant(dq.outputs[0])
    is_symmetric = grid.code_type.is_signed() and not grid.zero_point.astype(int).any()
    require(not grid.is_per_tensor and not is_symmetric, "it has one scale, or is symmetric already")
    require(grid.code_type.is_integer() and grid.code_type.bitwidth in _SIGNED, "its codes have neither 4 nor 8 bits")
    signed, offsets = _SIGNED[grid.code_type.bitwidth], grid.spread(grid.zero_point.astype(int), static_shape(codes))
    steps = constant(codes).astype(np.int16) - offsets.astype(np.int16)
    require(signed.min <= steps.min(initial=0) and steps.max(initial=0) <= signed.max, "its codes do not fit")
    moved = g.computed(lambda array: array.astype(int) - offsets, codes, dtype=signed, shape=steps.shape)
    zero_point = g.constant(np.zeros(grid.scale.shape, signed.numpy()))
    return dequantize(g, moved, replace(grid, code_type=signed, zero_point_value=zero_point))


@rule("MatMul", exactness=LOSSY, keeps_units=False)
def biased_matmul_to_gemm(matmul: Node, g: Builder) -> Replacement:
    """A MatMul of quantized operands that has its Q only behind the Add of a bias becomes a Gemm, between Reshapes."""
    x, weight, add = operand(matmul), operand(matmul, 1), sole_reader(matmul.outputs[0])
    if add is None or op(add) != "Add" or not input_grid(x) or not is_stored(weight) or not output_grid(add.outputs[0]):
        raise Unproved("it does not lead from DQs through an Add to a Q")
    _, bias = operands_where(add, lambda value: is_constant(value) or is_stored(value), "a constant")
    require(rank(weight) == 2 and static_shape(bias) == static_shape(weight)[1:], "the Add's constant is no bias")
    *rows, depth = static_shape(x)
    product = g.Gemm(reshaped_input(g, x, [math.prod(rows), depth]), weight, in_float(bias, g))
    return {add.outputs[0]: reshaped_output(g, product, add.outputs[0])}


@rule(*PRODUCTS, exactness=LOSSY, keeps_units=False)
def quantize_product_result(node: Node, g: Builder) -> Replacement:
    """A product of quantized operands that cannot run in float gets a 16-bit Q over all that its result can reach.

    With 8-bit activations, that adds far less noise than rounding them has.
    """
    source, weight, chip = input_grid(operand(node)), quantized_constant(operand(node, 1))[1], chip_of(g.options)
    if source is None or output_grid(node.outputs[0]):
        raise Unproved("it has no DQ with one scale, or has its Q")
    require(
        not chip.has_float16 or (needs_unit(weight) and source.code_type.bitwidth == 8), "it is better off in float"
    )
    wide, bias = retyped(source, DataType.UINT16, g), node.inputs[2:]
    require(not weight_fault(node, 1, weight, wide, chip), "the HTP refuses its weight in any case")
    require(all(value is None or is_constant(value) or is_stored(value) for value in bias), "its bias is computed")
    reach = Ranges(read_weights=True).of(node.outputs[0])
    return round_trip(g, with_input_codes(node, DataType.UINT16, g), spanning(g, reach.low, reach.high, wide))


@rule(*OPERATORS - {DQ}, exactness=LOSSY, keeps_units=False, otherwise="it has no int32 constant outside of a unit")
def dequantize_float_weights(node: Node, g: Builder) -> Replacement:
    """An operator that runs in float gets floats for its int32 bias, which take no more room."""
    stored = [value for value in data_inputs(node) if is_stored(value)]
    biases = [value for value in stored if dtype(operand(value.producer() or node)) == DataType.INT32]
    if not biases or (not missing_qdq(node) and op(node) in PRODUCTS | NORMS | {"BatchNormalization"}):
        return None
    return g.copy(node, *(in_float(value, g) if value in biases and value else value for value in node.inputs))


@rule("BatchNormalization", exactness=EXACT, keeps_units=False)
def dequantize_batch_norm_weights(node: Node, g: Builder) -> Replacement:
    """A BatchNormalization's quantized weights become floats, unless it is a unit with an 8-bit scale."""
    require(has_unfit_batch_norm_weights(node), "the HTP takes its scale and bias as they are")
    x, *weights = inputs(node)
    return g.copy(node, x, *(g.constant(real_constant(each)) if is_stored(each) else each for each in weights))


@graph_pass(exactness=ROUNDING, keeps_units=False)
def factor_out_scales(g: Editor) -> None:
    """A weight whose scales the HTP refuses keeps its codes under one scale, and a float Mul applies the others."""
    if chip_of(g.options).has_float16:
        for dq in [node for node in walk(g.model.graph) if op(node) == DQ and is_constant(node.inputs[0])]:
            g.rewrite(dq, functools.partial(_factored, dq, g))


def _factored(dq: Node, g: Builder) -> Replacement:
    weight = dq.outputs[0]
    (codes, grid), readers = quantized_constant(weight), weight.consumers()
    require(needs_unit(grid) and grid.code_type.is_integer() and grid.code_type.bitwidth <= 16, "any operator takes it")
    require(grid.is_increasing and any(_refuses(reader, weight, g) for reader in readers), "its readers take it")
    require(grid.scale.size, "it has no channels")
    sizes, largest = static_shape(codes), float(grid.scale.max())
    if grid.code_type.bitwidth < 8:  # Outside of a unit, the compiler fails on those.
        codes = g.computed(lambda array: array, codes, dtype=DataType.INT8, shape=sizes)
    zero_point = grid.zero_point.astype(int)
    if np.ptp(zero_point):  # The shifts cancel most of a code, which only a power of two leaves exact.
        largest = 2.0 ** math.floor(math.log2(largest))
    common = per_tensor(g, largest, int(zero_point.flat[0]), replace(grid, code_type=dtype(codes)))
    ratio, shift = (
        grid.scale.astype(float) / largest,
        (zero_point - zero_point.flat[0]).reshape(grid.scale.shape) * largest,
    )
    even = dequantize(g, codes, common)
    if grid.block_size:
        return _scaled_in_blocks(even, ratio, shift, grid, g)
    # A table that is also the weight of a unit, as a tied embedding is, keeps its scales there.
    refusing = [reader for reader in readers if _refuses(reader, weight, g)]
    is_table = len(sizes) == 2 and all(op(n) == "Gather" and axis_of(n) in (0, grid.axis) for n in refusing)
    if grid.is_per_tensor or not is_table or weight.is_graph_output():
        ratios, shifts = (g.constant(grid.spread(each, sizes), even) for each in (ratio, shift))
        return _scaled(even, ratios, shifts, g)
    ratios, shifts = (g.constant(each.reshape((1, -1) if grid.axis else (-1, 1)), even) for each in (ratio, shift))

    def looked_up(gather: Node) -> Value:
        """Only the rows that are asked for are turned into floats."""
        rows = round_trip(g, g.like(gather, even), common)
        if grid.axis != axis_of(gather):
            return _scaled(rows, g.constant(ratio, even), g.constant(shift, even), g)
        return _scaled(rows, g.like(gather, ratios), g.like(gather, shifts) if shift.any() else g.constant(0, even), g)

    return {gather.outputs[0]: looked_up(gather) for gather in refusing}


def _refuses(reader: Node, weight: Value, g: Builder) -> bool:
    first = attempt(Quantization.of, dequantizer(next(iter(data_inputs(reader)), None)))
    if first is None or not runs_in_integers(reader):
        return True
    grid, index = quantized_constant(weight)[1], reader.inputs.index(weight)
    return bool(weight_fault(reader, index, grid, first, chip_of(g.options))) or grid.is_per_tensor


def _scaled(x: Value, ratio: Value, shift: Value, g: Builder) -> Value:
    return g.Mul(x if is_constant(shift) and not constant(shift).any() else g.Sub(x, shift), ratio)


def _scaled_in_blocks(x: Value, ratio: Array, shift: Array, grid: Quantization, g: Builder) -> Value:
    sizes, axis = static_shape(x), grid.axis or 0
    before, after = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
    length = math.gcd(sizes[axis], grid.block_size)  # The last block may be short.
    blocks = np.arange(0, sizes[axis], length) // grid.block_size
    factors = (g.constant(each.take(blocks, axis).reshape(before, -1, 1, after), x) for each in (ratio, shift))
    in_blocks = g.Reshape(x, shape=[before, len(blocks), length, after])
    return g.Reshape(_scaled(in_blocks, next(factors), next(factors), g), shape=list(sizes))


@graph_pass(exactness=None)
def warn_of_float_products(g: Editor) -> None:
    """Say so if weights that are stored as codes are multiplied in float16."""
    if steps := [step for step in g.journal.steps if step.author.name == factor_out_scales.name]:
        g.journal.warn(
            f"The HTP takes {len(steps)} quantized constants, such as that of '{steps[0].node}', only in float16: "
            "their operators lack a Q, or it refuses the form of their scales. They stay codes in the file, with at "
            "least 8 bits, but may take 16 on the NPU."
        )
