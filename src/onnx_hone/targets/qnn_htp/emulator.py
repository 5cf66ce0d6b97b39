"""Forms that the compiler takes and the emulator gets wrong. It is not the chip, so each rewrite is equal in value."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import dtype, static_shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, label, op, operand, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.grids import (
    input_grid,
    on_grid,
    output_grid,
    reshaped_input,
    reshaped_output,
    retyped,
    stored_on,
)
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.qdq import per_tensor
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, rule
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.limits import WRONG
from onnx_hone.targets.qnn_htp.operator_limits import (
    gathers_many_short_rows,
    is_integer_outer_product,
    is_reshaped_16_bit_gate,
    repeats_matrix_for_norm,
)
from onnx_hone.targets.qnn_htp.refusals import reason_for
from onnx_hone.targets.qnn_htp.unit_limits import (
    is_narrow_log,
    is_sum_across_rows,
    is_uneven_scatter,
    may_count_from_end,
)


@rule("Reciprocal", exactness=EXACT, keeps_units=False)
def reciprocal_to_div(node: Node, g: Builder) -> Replacement:
    """A Reciprocal becomes a Div of 1, since the emulator cuts off the large results of a quantized one."""
    x = operand(node)
    grid = input_grid(x)
    return g.Div(g.constant(1, x) if grid is None else stored_on(g, np.array(1.0), per_tensor(g, 1, 0, grid)), x)


@rule("Add", "Mul", exactness=EXACT, keeps_units=False)
def broadcast_apart_from_norm(node: Node, g: Builder) -> Replacement:
    """An Add or Mul that broadcasts a matrix into a normalization gets one more axis, so the compiler fuses nothing."""
    require(repeats_matrix_for_norm(node), "it repeats no matrix for a normalization")
    shapes = [(value, static_shape(value)) for value in inputs(node)]
    spaced = [reshaped_input(g, x, [*sizes[:-2], 1, *sizes[-2:]]) if sizes[:-2] else x for x, sizes in shapes]
    return reshaped_output(g, g.like(node, *spaced), node.outputs[0])


@rule("Mul", exactness=EXACT)
def expand_integer_factor(mul: Node, g: Builder) -> Replacement:
    """An outer product of reshaped integers gets an Expand of one factor, without which the emulator gets it wrong."""
    require(is_integer_outer_product(mul), "it is no outer product of reshaped integers")
    return g.like(mul, g.Expand(operand(mul), shape=list(static_shape(mul.outputs[0]))))


@rule("Log", exactness=LOSSY, keeps_units=False)
def log_in_float(node: Node, g: Builder) -> Replacement:
    """A 16-bit Log whose results span less than 4 becomes 2 log(sqrt x), which is no unit and runs in float16."""
    require(is_narrow_log(node), "it is no 16-bit unit, or its results span more")
    require(chip_of(g.options).has_float16, "the chip has no float16")
    half = g.Log(g.Sqrt(operand(node)))
    return g.Add(half, half)


@rule("HardSigmoid", exactness=LOSSY, keeps_units=False)
def hard_sigmoid_in_float(node: Node, g: Builder) -> Replacement:
    """A 16-bit HardSigmoid in front of a Reshape, which would misread its scale, is spelled out and runs in float16."""
    require(is_reshaped_16_bit_gate(node), "it is no 16-bit unit in front of a Reshape, or has the scale 2^-16")
    require(chip_of(g.options).has_float16, "the chip has no float16")
    x = operand(node)
    alpha, beta = (g.constant(attribute(node, name), x) for name in ("alpha", "beta"))
    return g.Clip(g.Add(g.Mul(x, alpha), beta), min=0.0, max=1.0)


@rule("CumSum", exactness=LOSSY, keeps_units=False)
def cumsum_in_16_bits(node: Node, g: Builder) -> Replacement:
    """An 8-bit CumSum along another axis than the last gets 16-bit codes. A tie may round otherwise."""
    x, result = input_grid(operand(node)), output_grid(node.outputs[0])
    if x is None or result is None or not is_sum_across_rows(node):
        raise Unproved("it is no 8-bit unit, or runs along the last axis")
    sums = g.like(node, on_grid(g, operand(node), retyped(x, DataType.UINT16, g)))
    return on_grid(g, sums, retyped(result, DataType.UINT16, g))


@rule("ScatterElements", exactness=EXACT, keeps_units=False)
def scatter_in_one_scale(node: Node, g: Builder) -> Replacement:
    """The operands of a quantized ScatterElements get the scale of its result, whose Q would round them alike."""
    require(attribute(node, "reduction", "none") == "none", "it has a reduction")
    require(is_uneven_scatter(node), "it is no unit, or has one scale already")
    (x, indices, updates), grid = inputs(node), output_grid(node.outputs[0])
    require(grid and grid.code_type != DataType.INT16, "its result has int16 codes, which become unsigned first")
    x, updates = (value if input_grid(value) == grid else on_grid(g, value, grid) for value in (x, updates))
    return g.like(node, x, indices, updates)


@rule("Gather", "GatherElements", "ScatterElements", exactness=EXACT)
def count_indices_from_start(node: Node, g: Builder) -> Replacement:
    """Indices that may be negative get the length of their axis added, where the emulator misreads them."""
    require(may_count_from_end(node), "its indices are constants or never negative, or it is a Gather in float")
    x, indices, *updates = inputs(node)
    zero, length = (g.constant(number, indices) for number in (0, static_shape(x)[axis_of(node)]))
    wrapped = g.Where(g.Less(indices, zero), g.Add(indices, length), indices)
    return g.like(node, x, g.Max(wrapped, zero), *updates)  # The Max is what proves the sign to a later run.


@rule("Gather", exactness=EXACT, keeps_units=False)
def gather_along_first_axis(node: Node, g: Builder) -> Replacement:
    """A Gather of many short rows along an inner axis runs along the first, between Transposes."""
    require(gathers_many_short_rows(node), "it picks few or long rows, or along the first axis")
    (x, indices), axis, grid = inputs(node), axis_of(node), input_grid(operand(node))
    sizes = static_shape(x)
    blocks = reshaped_input(g, x, [math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])])
    table = on_grid(g, g.Transpose(blocks, perm=[1, 0, 2]), grid)
    rows = on_grid(g, g.like(node, table, reshaped_input(g, indices, [math.prod(static_shape(indices))]), axis=0), grid)
    result = on_grid(g, g.Transpose(rows, perm=[1, 0, 2]), grid)
    return g.Reshape(result, shape=list(static_shape(node.outputs[0])))


@rule("Cast", exactness=EXACT)
def cast_in_two_steps(cast: Node, g: Builder) -> Replacement:
    """A Cast from uint8 to float32 passes through int32, and one from float16 that the HTP lacks through float32."""
    x, result = operand(cast), cast.outputs[0]
    if (dtype(x), dtype(result)) == (DataType.UINT8, DataType.FLOAT):
        return g.like(cast, g.Cast(x, to=DataType.INT32))
    require(dtype(x) == DataType.FLOAT16 and dtype(result) in (DataType.BOOL, DataType.UINT8), "the HTP has this Cast")
    return g.like(cast, g.Cast(x, to=DataType.FLOAT))


@graph_pass(exactness=None)
def warn_of_wrong_forms(g: Editor) -> None:
    """Warn of the first node that no rule could take out of such a form."""
    for node in walk(g.model.graph):
        if reason := reason_for(WRONG, node, g.options):
            g.journal.warn(
                f"Qualcomm's emulator has computed nodes like '{label(node)}' ({op(node)}) wrongly: {reason}. "
                "Check with --emulate."
            )
            return
