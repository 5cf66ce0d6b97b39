"""Rewrite what the HTP refuses into operators and types that it takes."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into, made_by
from onnx_hone.analysis.ranges import grid_range
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import INDEX_TYPES, constant, dtype, fixed, is_float, static_shape
from onnx_hone.graph.kinds import MOVEMENT, RESHAPES
from onnx_hone.graph.nodes import attribute, maybe_input, number, op, operand, padding
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import grid_over, input_grid, on_grid, output_grid, stored_on
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.targets.qnn_htp.chains import QUANTIZED
from onnx_hone.targets.qnn_htp.operator_limits import pads_with_negative_code
from onnx_hone.targets.qnn_htp.refusals import safe_rank
from onnx_hone.targets.ranks import LOWERED, lowered

_BOOLEAN_DATA = {
    "Equal": (0, 1),
    "GatherND": (0,),
    "Pad": (0, 2),
    "ReduceMax": (0,),
    "ReduceMin": (0,),
    "ScatterElements": (0, 2),
}
_PICKING = MOVEMENT - RESHAPES - {"Transpose"}
_LARGEST_EXACT_FLOAT16 = 2048


@rule(*LOWERED, exactness=EXACT, keeps_units=False)
def lower_rank_to_four(node: Node, g: Builder) -> Replacement:
    """An operator that the HTP has only for 4 axes runs on that many or fewer, between Reshapes."""
    require(safe_rank(node) == 4, "the HTP takes it with more than 4 axes")
    return lowered(node, g, 4)


@rule(*_BOOLEAN_DATA, exactness=EXACT)
def booleans_to_int32(node: Node, g: Builder) -> Replacement:
    """An Equal, GatherND, Pad, ReduceMax, ReduceMin or ScatterElements of booleans is done in int32, between Casts."""
    require(dtype(operand(node)) == DataType.BOOL, "it does not work on booleans")
    require(all(static_shape(operand(node))), "its input is empty")
    require(attribute(node, "reduction", "none") == "none", "it has a reduction")
    require(
        op(node) != "Pad" or padding(node)[-1:] == [(0, 0)],
        "it pads the last axis, where the HTP gets cast booleans wrong",
    )
    data = _BOOLEAN_DATA[op(node)]
    operands = [g.Cast(x, to=DataType.INT32) if x and index in data else x for index, x in enumerate(node.inputs)]
    result = g.like(node, *operands)
    return result if op(node) == "Equal" else g.Cast(result, to=DataType.BOOL)


@rule("Cast", exactness=EXACT)
def int64_output_by_int32(cast: Node, g: Builder) -> Replacement:
    """A graph output that is cast to int64 from booleans or narrow integers passes through int32."""
    x, result = operand(cast), cast.outputs[0]
    require(result.is_graph_output() and dtype(result) == DataType.INT64, "its result is not an int64 graph output")
    require(dtype(x) in (DataType.BOOL, DataType.UINT8, DataType.UINT16), "its input is not bool, uint8 or uint16")
    return g.like(cast, g.Cast(x, to=DataType.INT32))


@rule("Cast", exactness=EXACT, keeps_units=False)
def picked_booleans_to_where(cast: Node, g: Builder) -> Replacement:
    """A Cast of gathered or sliced booleans in front of a Q becomes a Where between two quantized constants.

    The compiler fails on the whole model otherwise.
    """
    x, grid = operand(cast), output_grid(cast.outputs[0])
    if grid is None or dtype(x) != DataType.BOOL or not made_by(x, *_PICKING):
        raise Unproved("it does not lead from gathered or sliced booleans to a Q")
    return g.Where(x, *(stored_on(g, np.array(number), grid) for number in (1.0, 0.0)))


@rule("Pad", exactness=EXACT)
def spell_out_pad_value(pad: Node, g: Builder) -> Replacement:
    """A Pad of codes with a negative zero point names its value of 0, without which the emulator pads with another."""
    require(pads_with_negative_code(pad) and maybe_input(pad, "pads"), "it needs no value, or is older than opset 11")
    return g.like(pad, constant_value=g.constant(0, operand(pad)))


@rule("Pow", exactness=LOSSY, keeps_units=False)
def cube_to_products(power: Node, g: Builder) -> Replacement:
    """A quantized cube becomes two Muls, since the HTP's 16-bit Pow gets it wrong."""
    x, grid, cubes = operand(power), input_grid(operand(power)), output_grid(power.outputs[0])
    if grid is None or grid.code_type.bitwidth != 16 or cubes is None:
        raise Unproved("it is not between a 16-bit DQ and a Q")
    require(QUANTIZED.equals(operand(power, 1), 3), "its exponent is not 3")
    require(broadcasts_into(operand(power, 1), x), "its exponent may broadcast the result to a larger shape")
    # Where the result's Q clamps, the squares may too, or their steps would swallow all that is left.
    largest = min(grid_range(grid).magnitude, 2 * grid_range(cubes).magnitude ** (1 / 3))
    squares = grid_over(g, 0, largest**2, grid)
    return g.Mul(round_trip(g, g.Mul(x, x), squares), x)


@rule("Pad", exactness=EXACT)
def pad_every_axis(pad: Node, g: Builder) -> Replacement:
    """A Pad that names its axes lists the amounts for all of them instead."""
    require(maybe_input(pad, 3), "it names no axes")
    amounts = padding(pad)
    return g.like(pad, pads=fixed([pair[side] for side in (0, 1) for pair in amounts]), axes=None)


@rule("Pow", exactness=ROUNDING, keeps_units=False)
def float_exponent(power: Node, g: Builder) -> Replacement:
    """The constant integer exponent of a float becomes a float."""
    base, exponent = operand(power, 0), constant(operand(power, 1))
    require(is_float(base), "its base is not a float")
    require(exponent.dtype.kind in "iu", "its exponent is not an integer")
    require((np.abs(exponent) <= _LARGEST_EXACT_FLOAT16).all(), "its exponent is too large for float16 to hold exactly")
    return g.like(power, base, g.constant(exponent, base))


@rule("CumSum", exactness=EXACT, keeps_units=False)
def forward_cumsum(node: Node, g: Builder) -> Replacement:
    """A CumSum that runs backwards runs forwards, between Slices that turn the axis round."""
    require(attribute(node, "reverse"), "it runs forwards already")
    x, axis = operand(node), number(node, "axis")
    backwards = {"starts": [-1], "ends": [DataType.INT32.min], "axes": [axis], "steps": [-1]}
    sums = g.like(node, on_grid(g, g.Slice(x, **backwards), input_grid(x)), reverse=None)
    return g.Slice(on_grid(g, sums, output_grid(node.outputs[0])), **backwards)


@rule("CumSum", exactness=EXACT)
def inclusive_cumsum(node: Node, g: Builder) -> Replacement:
    """An exclusive CumSum of integers becomes the inclusive one, less its input."""
    x = operand(node)
    require(attribute(node, "exclusive"), "it is inclusive already")
    require(dtype(x) in INDEX_TYPES, "it does not work on int32 or int64")
    return g.Sub(g.like(node, exclusive=None), x)
