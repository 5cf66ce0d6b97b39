"""The limits that come from a node's quantization, or from the lack of it. What is no node unit runs in float16."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import (
    data_inputs,
    dequantizer,
    has_unread_part,
    is_float_operator,
    keeps_parameters,
    missing_qdq,
    why_mismatched,
)
from onnx_hone.errors import attempt
from onnx_hone.graph.facts import is_constant, is_float, rank, size, static_shape
from onnx_hone.graph.kinds import PRODUCTS, RESHAPES
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, maybe_input, number, op, operand, positive
from onnx_hone.rewrite.grids import input_grid, middle_code, output_grid
from onnx_hone.targets.placement import is_known_at_load
from onnx_hone.targets.qnn_htp import accepted
from onnx_hone.targets.qnn_htp.chips import Chip
from onnx_hone.targets.qnn_htp.limits import REFUSED, UNKNOWN, WRONG, Limit, Limits, unreliable, when

_FOLD_FIRST = "Optimize the float model first, which folds its constants, and quantize the result"
_FINEST_LOG_STEP = 2**-14


def has_all_qdq(node: Node) -> bool:
    return is_float_operator(node) and missing_qdq(node) is None and not has_unread_part(node)


def runs_in_integers(node: Node) -> bool:
    """Where an operator only moves data, the HTP converts between two scales by itself."""
    return has_all_qdq(node) and (keeps_parameters(node) or why_mismatched(node) is None)


def pair_limits(node: Node) -> Limits:
    """Of a Q or a DQ itself."""
    grid, source = Quantization.of(node), operand(node)
    scale = grid.scale.astype(float)
    if not np.isfinite(scale).all():
        yield Limit(REFUSED, f"a tensor is quantized with a scale of {scale[~np.isfinite(scale)][0]}. {_FOLD_FIRST}")
    yield from when((scale <= 0).any() or grid.extras, UNKNOWN, "its scale is not positive, or it sets a precision")
    if not is_known_at_load(source):
        yield from when(not grid.is_per_tensor, REFUSED, "only constants may have more than one scale")
        is_usual = grid.code_type.bitwidth in (8, 16) and grid.scale.dtype == np.float32
        yield from when(not is_usual, UNKNOWN, "only activations of 8 and 16 bits with float32 scales have been tried")


def quantized_argument_limits(node: Node) -> Limits:
    if op(node) == "Resize" and made_by(maybe_input(node, "scales"), DQ):
        yield Limit(REFUSED, f"its scales are quantized, so the size of its result is not known. {_FOLD_FIRST}")


def unit_limits(node: Node, chip: Chip) -> Limits:
    yield from unreliable(has_unfit_batch_norm_weights(node), "its weights are quantized, but not in an 8-bit unit")
    grids = [attempt(Quantization.of, dequantizer(value)) for value in data_inputs(node)]
    if runs_in_integers(node) and all(grids):
        yield from _in_integers(node, [grid for grid in grids if grid], chip)
        return
    if not chip.has_float16 and grids and op(node) not in ("Cast", "Identity", "Transpose", *RESHAPES):
        yield Limit(REFUSED, f"the {chip.name} has no float16, and it is no node unit")
    yield from when(op(node) in accepted.ONLY_QUANTIZED, REFUSED, f"the HTP has no {op(node)} in float")
    for value, grid in zip(data_inputs(node), grids, strict=True):
        if grid is not None and is_stored(value) and needs_unit(grid):
            kind = "has several scales" if not grid.is_per_tensor else f"is {grid.code_type.name.lower()}"
            yield Limit(REFUSED, f"it lacks a matching DQ or Q, so it runs in float, and a constant of it {kind}")
    is_half_done = any(grids) or output_grid(node.outputs[0]) is not None
    yield from when(is_half_done and op(node) in accepted.ONLY_IN_FLOAT, UNKNOWN, "it is partly quantized")
    has_cache = op(node) == "Attention" and maybe_input(node, "past_key")
    yield from when(is_half_done and has_cache, UNKNOWN, "it is quantized and has a cache")


def has_unfit_batch_norm_weights(node: Node) -> bool:
    if op(node) != "BatchNormalization" or not any(map(is_stored, inputs(node)[1:])):
        return False
    scale = input_grid(operand(node, 1))
    is_fit = runs_in_integers(node) and scale is not None and scale.code_type.bitwidth == 8
    return not is_fit or any(map(is_stored, inputs(node)[3:]))


def needs_unit(grid: Quantization) -> bool:
    """Whether a DQ with these parameters is only taken as a part of a node unit."""
    return not grid.is_per_tensor or grid.code_type.bitwidth not in (8, 16)


def _in_integers(node: Node, grids: list[Quantization], chip: Chip) -> Limits:
    name, (first, *others) = op(node), grids
    is_missing = name in accepted.NO_UNIT_FOR.get(first.code_type, ()) or name in accepted.ONLY_IN_FLOAT - {"Swish"}
    is_missing |= name == "Einsum" and first.code_type.bitwidth == 16
    yield from when(is_missing, REFUSED, f"the HTP has no {name} on {first.code_type.name.lower()} codes")
    yield from when(name == "Attention" and maybe_input(node, "past_key"), REFUSED, "it is quantized and has a cache")
    is_signed_norm = name in accepted.NORMS | {"BatchNormalization"} and first.code_type == DataType.INT16
    yield from when(is_signed_norm, UNKNOWN, "it normalizes int16 codes")
    yield from when(has_wide_slope_across_rows(node), UNKNOWN, "its 16-bit slope does not run along the last axis")
    yield from when(name == "Reciprocal", WRONG, "it is quantized")
    yield from unreliable(name == "Swish", "it is quantized")
    yield from when(name == "Pow" and is_stored(operand(node)), WRONG, "its base is a quantized constant")
    yield from when(name == "Pow" and size(operand(node)) != size(node.outputs[0]), WRONG, "its base is broadcast")
    yield from when(is_narrow_log(node), WRONG, "it has 16 bits, and its results span less than 4")
    yield from when(is_uneven_scatter(node), WRONG, "its operands and its result differ in their scales")
    yield from when(is_sum_across_rows(node), WRONG, "it has 8 bits, and does not run along the last axis")
    yield from when(has_refused_order(node), REFUSED, "it multiplies a 16-bit constant by an asymmetric tensor")
    yield from (
        Limit(REFUSED, fault) for i, grid in enumerate(grids) if (fault := weight_fault(node, i, grid, first, chip))
    )
    if name not in PRODUCTS:
        return
    weight = others[0]
    yield from when(first.code_type == DataType.INT16, UNKNOWN, "it multiplies int16 codes")
    if not is_stored(operand(node, 1)):
        is_tried = name in ("Gemm", "MatMul") or weight.code_type.bitwidth == 8
        yield from when(not is_tried, UNKNOWN, "its weight is computed, and has 16 bits")
    is_wide_volume = name == "Conv" and weight.code_type.bitwidth == 16 and rank(operand(node)) == 5
    yield from when(is_wide_volume, UNKNOWN, "it works along three axes with a 16-bit weight")
    yield from when(weight.code_type.bitwidth == 4 and weight.is_per_tensor, UNKNOWN, "its 4-bit weight has one scale")


def weight_fault(node: Node, index: int, grid: Quantization, first: Quantization, chip: Chip) -> str | None:
    """What is wrong with the quantization of one input of a unit."""
    name, bits = op(node), grid.code_type.bitwidth
    is_weight = index == 1 and name in PRODUCTS | accepted.NORMS
    if index == 2 and grid.code_type == DataType.INT32:
        return None
    if not grid.is_per_tensor:
        is_product_weight = is_weight and name in PRODUCTS and bits <= 8
        only = "only the 4-bit and 8-bit weights of a Conv, Gemm or MatMul may have more than one scale"
        return _channel_fault(node, grid) if is_product_weight else only
    if is_weight and bits > first.code_type.bitwidth:
        return "its weight has more bits than its input"
    is_computed = name == "MatMul" and not is_stored(operand(node, 1))
    if is_weight and bits == 16 and not chip.has_16_bit_weights and not is_computed:
        return f"the {chip.name} has no 16-bit weights"
    if is_weight and bits == 16 and name in accepted.SYMMETRIC_WEIGHTS and grid.zero_point != middle_code(grid):
        return "its second input has 16 bits and is not symmetric"
    if is_weight and name in accepted.NORMS and (bits < 8 or grid.code_type.is_signed() != first.code_type.is_signed()):
        return "its input and its scale are not both signed or both unsigned" if bits >= 8 else "its scale has 4 bits"
    return None


def _channel_fault(node: Node, grid: Quantization) -> str | None:
    if grid.block_size:
        return "its weight is quantized in blocks"
    last = rank(operand(node, 1)) - 1
    output_axes = {"Conv": 0, "ConvTranspose": 1, "Gemm": 1 - attribute(node, "transB", 0), "MatMul": last or None}
    if grid.axis != output_axes[op(node)]:
        return "the scales of its weight do not run along its output channels"
    if op(node) == "ConvTranspose" and (attribute(node, "group") > 1 or last > 3):
        return "its weight has several scales, and it has groups or three axes"
    if not grid.code_type.is_signed() or grid.zero_point.astype(int).any():
        return "its weight has several scales, and is not signed and symmetric"
    return None


def may_count_from_end(node: Node) -> bool:
    """The emulator misreads indices below 0, but for constant ones and those of a Gather in float."""
    if op(node) not in ("Gather", "GatherElements", "ScatterElements"):
        return False
    if op(node) == "Gather" and is_float(operand(node)) and not has_all_qdq(node):
        return False
    return not is_known_at_load(operand(node, 1)) and Ranges().of(operand(node, 1)).low < 0


def has_wide_slope_across_rows(node: Node) -> bool:
    """Behind a Conv the provider puts the channels last, so a slope for each channel is taken there."""
    grid = input_grid(operand(node, 1)) if op(node) == "PRelu" and has_all_qdq(node) else None
    if grid is None or grid.code_type.bitwidth != 16:
        return False
    sizes, source = static_shape(operand(node, 1)), operand(node)
    while (pair := made_by(source, Q, DQ)) is not None:
        source = operand(pair)
    is_by_channel = rank(source) == 4 and len(sizes) > 2 and sizes[-3] == math.prod(sizes)
    return math.prod(sizes[:-1]) > 1 and not (is_by_channel and made_by(source, "Conv"))


def is_narrow_log(node: Node) -> bool:
    grid = output_grid(node.outputs[0]) if op(node) == "Log" and has_all_qdq(node) else None
    return grid is not None and grid.code_type.bitwidth == 16 and grid.scale.item() < _FINEST_LOG_STEP


def is_uneven_scatter(node: Node) -> bool:
    grid = output_grid(node.outputs[0]) if op(node) == "ScatterElements" and has_all_qdq(node) else None
    return grid is not None and any(input_grid(value) != grid for value in data_inputs(node))


def is_sum_across_rows(node: Node) -> bool:
    grid = input_grid(operand(node)) if op(node) == "CumSum" and has_all_qdq(node) else None
    if grid is None or grid.code_type.bitwidth != 8:
        return False
    return positive(number(node, "axis"), rank(operand(node))) != rank(operand(node)) - 1


def has_refused_order(node: Node) -> bool:
    if op(node) != "MatMul" or not is_stored(operand(node, 0)) or is_stored(operand(node, 1)):
        return False
    a, b = map(input_grid, node.inputs)
    return bool(a and b and a.code_type == b.code_type == DataType.UINT16 and b.zero_point != middle_code(b))


def is_stored(value: Value) -> bool:
    """Whether the value is the DQ of what is a constant once the model is loaded."""
    dq = dequantizer(value)
    q = dq and made_by(dq.inputs[0], Q)
    return dq is not None and is_constant((q or dq).inputs[0])
