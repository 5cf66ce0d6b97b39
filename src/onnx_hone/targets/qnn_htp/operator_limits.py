"""The limits of single operators that no table in `accepted.py` can hold. Rules take a node out of these forms."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.units import data_inputs, dequantizer, missing_qdq, quantizer
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import INDEX_TYPES, dtype, fixed, is_float, rank, size, static_shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, maybe_input, op, operand, opset, padding, windows
from onnx_hone.rewrite.grids import input_grid, output_grid
from onnx_hone.rules.forms.resizing import factors, resized_shape
from onnx_hone.targets.npu import has_oversized_window
from onnx_hone.targets.placement import is_known_at_load
from onnx_hone.targets.qnn_htp.limits import AVOIDED, REFUSED, UNKNOWN, WRONG, Limits, unreliable, when

_Check = Callable[[Node], Limits]
# A check may give up on a node whose sizes or arguments are not known. That node has another limit.
CHECKS: dict[str, _Check] = {}
_ROW_NORMS = ("LayerNormalization", "LpNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_NO_Q = "all of its operands are quantized, and its result is not"
_MOST_GATHERED_ELEMENTS, _MOST_GATHERED_ROWS, _SHORTEST_GATHERED_ROW = 2048, 16, 64
_FEWEST_SAFE_COLUMNS = 8
_FROM_FLOAT16 = (DataType.FLOAT, DataType.FLOAT16, DataType.INT32, DataType.INT64)


def _limits_of(*names: str) -> Callable[[_Check], _Check]:
    def register(check: _Check) -> _Check:
        CHECKS.update(dict.fromkeys(names, check))
        return check

    return register


@_limits_of("Cast")
def _cast(node: Node) -> Limits:
    before, after = dtype(operand(node)), dtype(node.outputs[0])
    is_missing = before == DataType.FLOAT16 and after not in _FROM_FLOAT16
    yield from when(is_missing, REFUSED, f"the HTP has no Cast from float16 to {after.name.lower()}")
    yield from when((before, after) == (DataType.UINT8, DataType.FLOAT), WRONG, "it turns each uint8 into 0 or 1")


@_limits_of("Dropout", "Identity")
def _copy(node: Node) -> Limits:
    is_kept = op(node) == "Dropout" and node.outputs[0].is_graph_output()
    yield from when(is_kept, REFUSED, "the runtime keeps a Dropout that makes a graph output")
    yield from when(maybe_input(node, 2), UNKNOWN, "it may be in training mode")


@_limits_of("Max", "Mean", "Min", "Sum")
def _variadic(node: Node) -> Limits:
    yield from when(len(node.inputs) == 1, REFUSED, "it has only one operand")
    is_half_mean = op(node) == "Mean" and dtype(operand(node)) == DataType.FLOAT16
    yield from when(is_half_mean, REFUSED, "the HTP has no Mean on float16")
    is_mixed_mean = op(node) == "Mean" and len(node.inputs) > 2 and len(set(map(static_shape, inputs(node)))) > 1
    yield from when(is_mixed_mean, UNKNOWN, "it has several operands of different shapes")
    yield from when(len(node.inputs) > 2 and rank(node.outputs[0]) > 4, UNKNOWN, "it has several operands of 5 axes")


@_limits_of("Add", "Mul")
def _arithmetic(node: Node) -> Limits:
    verdict = WRONG if op(node) == "Add" else UNKNOWN
    yield from when(repeats_matrix_for_norm(node), verdict, "it repeats a matrix, and a normalization reads it")
    yield from when(is_integer_outer_product(node), WRONG, "it is an outer product of reshaped integers")


def is_integer_outer_product(node: Node) -> bool:
    """As of a padding mask with itself. In a batch the emulator returns garbage."""
    if op(node) != "Mul" or is_float(node.outputs[0]):
        return False
    factors = (operand(cast) if (cast := made_by(x, "Cast")) else x for x in inputs(node))
    return all(made_by(x, *RESHAPES) and size(x) != size(node.outputs[0]) for x in factors)


def repeats_matrix_for_norm(node: Node) -> bool:
    """The compiler fuses the two, and then fails or repeats the wrong rows."""
    sizes = static_shape(node.outputs[0])
    if len(sizes) < 3 or sizes[-3] == 1:
        return False
    sources = (operand(expand) if (expand := made_by(value, "Expand")) else value for value in inputs(node))
    tails = ((1, 1, 1, *static_shape(value))[-3:] for value in sources)
    return any(count == 1 and rows > 1 for count, rows, _ in tails) and _feeds_norm(node.outputs[0])


def _feeds_norm(value: Value) -> bool:
    return any(op(n) in _ROW_NORMS or (op(n) in (Q, DQ) and _feeds_norm(n.outputs[0])) for n in value.consumers())


@_limits_of("Expand", "Tile")
def _repeating(node: Node) -> Limits:
    yield from when(not rank(node.outputs[0]), REFUSED, "its result is a scalar")


@_limits_of("Slice")
def _slice(node: Node) -> Limits:
    is_strided = dtype(operand(node)) == DataType.BOOL and any(step != 1 for *_, step in windows(node).values())
    yield from when(is_strided, UNKNOWN, "it steps through booleans")


@_limits_of("ReduceMax")
def _reduce_max(node: Node) -> Limits:
    yield from when(dtype(operand(node)) == DataType.INT64, REFUSED, "the HTP has no ReduceMax on int64")


@_limits_of("TopK")
def _top_k(node: Node) -> Limits:
    yield from when(axis_of(node) != rank(operand(node)) - 1, UNKNOWN, "it does not work along the last axis")


@_limits_of("LogSoftmax")
def _log_softmax(node: Node) -> Limits:
    yield from when(static_shape(operand(node))[axis_of(node)] == 1, WRONG, "its axis has one element")


@_limits_of("ScatterND")
def _scatter(node: Node) -> Limits:
    yield from when(rank(operand(node, 1)) < 2, UNKNOWN, "its indices have only one axis")


@_limits_of("ScatterElements")
def _scatter_elements(node: Node) -> Limits:
    if (reduction := attribute(node, "reduction", "none")) != "none":
        is_in_float = is_float(operand(node)) and missing_qdq(node)
        yield from when(is_in_float, REFUSED, f"the HTP has no ScatterElements with reduction={reduction} in float")
        yield from unreliable(True, "it has a reduction")


@_limits_of("Gather")
def _gather(node: Node) -> Limits:
    yield from when(gathers_many_short_rows(node), WRONG, "it picks many short rows along an inner axis")
    makes_int64_output = dtype(node.outputs[0]) == DataType.INT64 and node.outputs[0].is_graph_output()
    yield from when(makes_int64_output and not rank(operand(node, 1)), UNKNOWN, "one index makes an int64 graph output")


def gathers_many_short_rows(gather: Node) -> bool:
    """The emulator mixes those up, in float only if they are single elements."""
    sizes, axis, indices = static_shape(operand(gather)), axis_of(gather), operand(gather, 1)
    outer, inner = math.prod(sizes[:axis]), math.prod(sizes[axis + 1 :])
    count = math.prod(static_shape(indices))
    if outer > 1 and inner == 1:
        return rank(indices) > 1 and count > _MOST_GATHERED_ELEMENTS
    is_quantized = dequantizer(operand(gather)) is not None
    return is_quantized and outer > 1 and inner < _SHORTEST_GATHERED_ROW and count > _MOST_GATHERED_ROWS


@_limits_of("GatherND")
def _gather_nd(node: Node) -> Limits:
    yield from when(static_shape(operand(node, 1))[-1] > 4, UNKNOWN, "it indexes 5 axes")
    yield from when(not rank(node.outputs[0]), REFUSED, "its result is a scalar")


@_limits_of("HardSigmoid")
def _hard_sigmoid(node: Node) -> Limits:
    yield from when(is_reshaped_16_bit_gate(node), WRONG, "it has 16 bits, and its result is reshaped")


def is_reshaped_16_bit_gate(gate: Node) -> bool:
    """The provider gives its result a scale of 2^-16, of which a Reshape behind it knows nothing."""
    grid = output_grid(gate.outputs[0])
    is_rescaled = grid is not None and grid.code_type.bitwidth == 16 and abs(grid.scale.item() * 2**16 - 1) > 1e-3
    return is_rescaled and not missing_qdq(gate) and any(op(node) in RESHAPES for node in _readers(gate.outputs[0]))


def _readers(value: Value) -> list[Node]:
    """Behind its Qs and DQs."""
    return [
        last for node in value.consumers() for last in (_readers(node.outputs[0]) if op(node) in (Q, DQ) else [node])
    ]


@_limits_of("PRelu")
def _prelu(node: Node) -> Limits:
    yield from when(is_known_at_load(operand(node)), UNKNOWN, "its input is a constant")


@_limits_of("RoiAlign")
def _roi_align(node: Node) -> Limits:
    yield from when(opset(node) < 16, WRONG, "it is older than opset 16. Pass --opset 16")


@_limits_of("Pad")
def _pad(node: Node) -> Limits:
    yield from when(maybe_input(node, 3), REFUSED, "it names its axes")
    mode, amounts = attribute(node, "mode"), [fixed(pair) for pair in padding(node)]
    crops = any(min(pair) < 0 for pair in amounts)
    yield from when(crops and mode != "constant", UNKNOWN, "it crops, and is not in constant mode")
    yield from when(mode == "edge" and any(amounts[-1]), WRONG, "it repeats the edge of the last axis")
    yield from when(pads_with_negative_code(node), WRONG, "it has no constant_value, and a negative zero point")
    is_lopsided = amounts[-1][0] <= 0 < amounts[-1][1] and any(map(any, amounts[:-1]))
    yield from when(mode == "constant" and is_lopsided, WRONG, "it pads another axis, and the last only at its end")


def pads_with_negative_code(pad: Node) -> bool:
    grid = input_grid(operand(pad))
    is_implicit = attribute(pad, "mode") == "constant" and maybe_input(pad, 2) is None
    return is_implicit and grid is not None and grid.zero_point.item() < 0


@_limits_of("AveragePool", "LpPool", "MaxPool")
def _pool(node: Node) -> Limits:
    sizes, kernel = static_shape(operand(node))[2:], attribute(node, "kernel_shape")
    strides, pads = attribute(node, "strides", [1] * len(sizes)), attribute(node, "pads", [0, 0] * len(sizes))
    is_same = attribute(node, "auto_pad").startswith("SAME")
    rooms = [size + pads[i] + pads[i + len(sizes)] - kernel[i] for i, size in enumerate(sizes)]
    yield from when(has_oversized_window(node), REFUSED, "its window is larger than the image")
    yield from when(len(sizes) > 2, WRONG, "it pools three axes")
    skips = any(stride > length for stride, length in zip(strides, kernel, strict=True))
    yield from when(is_same and skips, WRONG, "it pads by itself, and its stride exceeds its window")
    if op(node) == "MaxPool" and len(sizes) == 2:
        yield from when(kernel[0] > kernel[1] == 1 < strides[1], UNKNOWN, "its window is one column, and it skips some")
    overhangs = attribute(node, "ceil_mode", 0) and any(room % step for room, step in zip(rooms, strides, strict=True))
    yield from when(overhangs and attribute(node, "count_include_pad", 0), WRONG, "it counts what lies past the pads")
    last_starts = (-(-room // step) * step for room, step in zip(rooms, strides, strict=True))
    is_outside = overhangs and any(start >= sizes[i] + pads[i] for i, start in enumerate(last_starts))
    yield from when(is_outside and not is_same, UNKNOWN, "ceil_mode would start its last window past the image")
    if op(node) != "MaxPool":
        if is_same:
            totals = [max(k - 1 - (n - 1) % step, 0) for n, k, step in zip(sizes, kernel, strides, strict=True)]
            pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        borders = list(zip(kernel, pads[: len(sizes)], pads[len(sizes) :], strict=True))
        is_wide = any(before + after >= length for length, before, after in borders)
        is_uneven = any(before != after or 2 * before not in (0, length - 1) for length, before, after in borders)
        is_uneven |= bool(overhangs) and max(kernel) > 2
        is_in_float = op(node) == "LpPool" or missing_qdq(node)
        is_lopsided = overhangs and any(before != after for _, before, after in borders)
        yield from when(is_lopsided, WRONG, "it has ceil_mode, and its pads differ at the two ends")
        pads_one_axis = {before + after > 0 for _, before, after in borders} == {True, False}
        counts_pads = is_in_float and attribute(node, "count_include_pad", 0)
        yield from when(counts_pads and pads_one_axis, WRONG, "it counts its pads, and only one axis has any")
        yield from unreliable(is_wide or (is_uneven and is_in_float), "its pads are not half of its window each")


@_limits_of("Gemm")
def _gemm(node: Node) -> Limits:
    yield from when(has_odd_quantized_bias(node), UNKNOWN, "its weight is quantized, and its bias is no row")
    yield from when(lacks_only_q(node), REFUSED, _NO_Q)


def lacks_only_q(node: Node) -> bool:
    """The runtime makes a unit with a float result of such a Gemm or Einsum, which the HTP does not have."""
    return all(map(dequantizer, data_inputs(node))) and is_float(operand(node)) and missing_qdq(node) is not None


def has_odd_quantized_bias(gemm: Node) -> bool:
    bias, columns = maybe_input(gemm, 2), static_shape(gemm.outputs[0])[1]
    is_row = bias is None or static_shape(bias) in ((columns,), (1, columns))
    # The runtime itself quantizes a float weight between a DQ and a Q.
    is_between = dequantizer(gemm.inputs[0]) and quantizer(gemm.outputs[0])
    return not is_row and bool(made_by(gemm.inputs[1], DQ) or is_between)


@_limits_of("MatMul")
def _matmul(node: Node) -> Limits:
    yield from when(is_reshaped_to_five_axes(node), UNKNOWN, "it has 4 axes, and its result is reshaped to 5")
    is_narrow = rank(operand(node, 1)) == 2 and static_shape(operand(node, 1))[1] < _FEWEST_SAFE_COLUMNS
    wide = (reader for reader in _readers(node.outputs[0]) if op(reader) in RESHAPES and rank(reader.outputs[0]) == 5)
    is_turned = is_narrow and any(op(last) == "Transpose" for each in wide for last in _readers(each.outputs[0]))
    yield from when(is_turned, UNKNOWN, "it has few columns, and its result is transposed on 5 axes")


def is_reshaped_to_five_axes(matmul: Node) -> bool:
    """The compiler crashes on some such products with a matrix."""

    def reaches_reshape(value: Value) -> bool:
        return any(
            rank(reader.outputs[0]) == 5 if op(reader) in RESHAPES else reaches_reshape(reader.outputs[0])
            for reader in value.consumers()
            if op(reader) in (Q, DQ, "Transpose", *RESHAPES)
        )

    return (rank(operand(matmul)), rank(operand(matmul, 1))) == (4, 2) and reaches_reshape(matmul.outputs[0])


@_limits_of("Conv")
def _conv(node: Node) -> Limits:
    is_dilated = any(step > 1 for step in attribute(node, "dilations", ()))
    yield from when(is_dilated and rank(operand(node)) == 5, REFUSED, "the HTP has no dilated Conv over three axes")


@_limits_of("ConvTranspose")
def _conv_transpose(node: Node) -> Limits:
    kernel = static_shape(operand(node, 1))[2:]
    strides = attribute(node, "strides", [1] * len(kernel))
    yield from unreliable(len(kernel) > 2, "it works along three axes")
    yield from when(attribute(node, "group") > 1 and max(strides) > 1, WRONG, "it has groups and strides")
    leaves_gaps = any(stride > length for stride, length in zip(strides, kernel, strict=True))
    yield from unreliable(leaves_gaps, "its stride exceeds its kernel")
    added = attribute(node, "output_padding", [0] * len(kernel))
    ends_in_gap = any(more and stride >= length for more, stride, length in zip(added, strides, kernel, strict=True))
    yield from when(ends_in_gap, WRONG, "it has an output_padding, and its windows do not overlap")


@_limits_of("Resize")
def _resize(node: Node) -> Limits:
    before, mode = static_shape(operand(node)), attribute(node, "mode")
    yield from when(opset(node) < 11, UNKNOWN, "it is older than opset 11")
    after, transformation = resized_shape(node), attribute(node, "coordinate_transformation_mode")
    yield from when(len(before) < 3, REFUSED, "the HTP resizes no tensor of fewer than 3 axes")
    yield from when(list(before[:2]) != after[:2], REFUSED, "the HTP does not resize the first two axes")
    yield from when(len(before) != 4, AVOIDED if mode == "linear" else UNKNOWN, "it does not have 4 axes")
    yield from when(len(before) > 4, WRONG, "it has 5 axes")
    if mode == "nearest":
        rounding = attribute(node, "nearest_mode")
        is_plain = (transformation, rounding) == ("asymmetric", "floor")
        is_missing = rounding == "ceil" or (transformation == "asymmetric" and not is_plain)
        yield from when(is_missing, UNKNOWN, f"it rounds by {rounding} after {transformation}")
        yield from when(not is_plain, WRONG, "it may pick other pixels than the nearest")
    elif mode == "cubic":
        yield from when(transformation == "pytorch_half_pixel", REFUSED, "it is cubic with pytorch_half_pixel")
        yield from when(attribute(node, "cubic_coeff_a") != -0.75, UNKNOWN, "it has a cubic coefficient of its own")
    is_to_one = transformation == "pytorch_half_pixel" and any(
        new == 1 < old for old, new in zip(before, after, strict=True)
    )
    yield from when(is_to_one, WRONG, "it shrinks an axis to one element with pytorch_half_pixel")
    is_inexact = any(old * scale != new for old, scale, new in zip(before, factors(node) or (), after, strict=False))
    yield from when(is_inexact, WRONG, "its scales do not give whole sizes")


@_limits_of("GridSample")
def _grid_sample(node: Node) -> Limits:
    yield from when(rank(operand(node)) != 4, UNKNOWN, "it does not have 4 axes")


@_limits_of("GroupNormalization")
def _group_norm(node: Node) -> Limits:
    yield from when(rank(operand(node)) < 3, REFUSED, "it has fewer than 3 axes")
    yield from when(rank(operand(node)) == 3 and static_shape(operand(node))[0] > 1, WRONG, "it has a batch of rows")


@_limits_of("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _norm(node: Node) -> Limits:
    sizes, axis = static_shape(operand(node)), attribute(node, "axis", -1)
    yield from when(axis not in (-1, len(sizes) - 1), REFUSED, "it normalizes over more than the last axis")
    yield from when(sizes[-1] == 1, UNKNOWN, "it normalizes single elements")
    is_broadcast = any(static_shape(weight) != sizes[axis:] for weight in inputs(node)[1:])
    yield from when(is_broadcast, UNKNOWN, "its scale or bias does not have the shape of the normalized axes")


@_limits_of("GRU", "LSTM")
def _recurrent(node: Node) -> Limits:
    yield from unreliable(maybe_input(node, "sequence_lens"), "the compiler ignores the lengths of its sequences")
    yield from unreliable(attribute(node, "input_forget", 0), "the compiler ignores input_forget")


@_limits_of("Attention")
def _attention(node: Node) -> Limits:
    mask = maybe_input(node, "attn_mask")
    yield from when(mask is not None and not is_float(mask), REFUSED, "its mask is boolean")
    has_more = maybe_input(node, 6) or any(map(use_count, node.outputs[3:]))
    yield from when(has_more, UNKNOWN, "it takes the lengths of its keys, or returns its scores")


@_limits_of("Einsum")
def _einsum(node: Node) -> Limits:
    terms, _, result = attribute(node, "equation").replace(" ", "").partition("->")
    a, _, b = terms.partition(",")
    is_batched = 2 <= len(a) == len(b) == len(result) <= 4 and a[:-2] == b[:-2] == result[:-2] and "." not in a
    is_plain = is_batched and a[-2] == result[-2] and {a[-1], result[-1]} == set(b[-2:]) and a[-1] != result[-1]
    yield from when(len(node.inputs) != 2, REFUSED, "it does not have two operands")
    is_special = _in_first_letters(f"{terms}->{result}") in _SPECIAL_EQUATIONS
    yield from when(not is_plain and not is_special, REFUSED, "its equation is none of the few that the HTP has")
    yield from when(lacks_only_q(node), REFUSED, _NO_Q)
    yield from when(True, AVOIDED, "with 16-bit codes it is refused")


def _in_first_letters(equation: str) -> str:
    letters = list(dict.fromkeys(filter(str.isalpha, equation)))
    return "".join(chr(ord("a") + letters.index(char)) if char in letters else char for char in equation)


_SPECIAL_EQUATIONS = frozenset(map(_in_first_letters, ("bhwc,hkc->bhwk", "bhwc,wkc->bhwk", "bchq,bkhc->bkhq")))


@_limits_of("Pow")
def _power(node: Node) -> Limits:
    yield from when(
        node.inputs[1] is not None and node.inputs[1].dtype in INDEX_TYPES, REFUSED, "its exponent is an integer"
    )


@_limits_of("Reciprocal")
def _reciprocal(node: Node) -> Limits:
    yield from when(True, AVOIDED, "once it is quantized, the emulator cuts its large results off")
