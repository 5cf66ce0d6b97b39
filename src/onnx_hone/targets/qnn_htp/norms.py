"""Normalizations. Spelled out, they keep squares in 8 or 16 bits, which costs most of their accuracy."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.ranges import Ranges, grid_range
from onnx_hone.analysis.scales import LARGEST_BIAS_CODE
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.facts import FLOAT16_MAX, Array, dtype, rank, shape, size, static_shape
from onnx_hone.graph.nodes import Q, axis_of, inputs, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.grids import (
    bounds,
    grid_over,
    input_grid,
    reshaped_input,
    reshaped_output,
    stored_on,
    stored_on_own_grid,
)
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rewrite.rule import EXACT, LOSSY, ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.patterns.norms import Norm, l2_norm, norm
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.targets.qnn_htp.chains import QUANTIZED, Chain, numbers_of
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.clamps import require_no_clamp, signed_values

HIGHEST_RANK = 4
_FIRST_OPSET_WITH_RMS_NORM = 23
_LEAST_EPSILON = 1e-12
# An epsilon with this share of a mean square moves the result by a thousandth.
_NEGLIGIBLE = 2e-3
# The share of the input's range that may stand for epsilon. A larger one is no guard, and keeps the root well resolved.
_LARGEST_ELEMENT = 0.25
_FEWEST_BIAS_CODES = 2**8
_EIGHT_BITS = {DataType.UINT16: DataType.UINT8, DataType.INT16: DataType.INT8}


@rule("Sqrt", "Pow", exactness=LOSSY, keeps_units=False)
def fuse_quantized_layer_norm(anchor: Node, g: Builder) -> Replacement:
    """The quantized operators that spell out a layer normalization become one quantized LayerNormalization."""
    last, found, chain, grid = _find(anchor, "layer")
    scale = stored_scale(_along_last_axis(found.scale, found.x), grid, g)
    bias = found.bias and stored_bias(_along_last_axis(found.bias, found.x), grid, scale, g)
    epsilon = max(found.epsilon, _LEAST_EPSILON)
    return {last.outputs[0]: g.LayerNormalization(chain.x, scale, bias, axis=-1, epsilon=epsilon)}


@rule("Sqrt", "Pow", exactness=LOSSY, keeps_units=False)
def fuse_quantized_rms_norm(anchor: Node, g: Builder) -> Replacement:
    """The quantized operators that spell out an RMS normalization become one quantized RMSNormalization. Below opset 23
    they become an LpNormalization and a Mul, with one more element in each row where epsilon matters.
    """
    last, found, chain, grid = _find(anchor, "rms")
    scale = _along_last_axis(found.scale, found.x)
    element = _epsilon_element(found, chain, grid)
    if g.opset >= _FIRST_OPSET_WITH_RMS_NORM or abs(element) > _LARGEST_ELEMENT * grid_range(grid).magnitude:
        epsilon = max(found.epsilon, _LEAST_EPSILON)
        return {last.outputs[0]: g.RMSNormalization(chain.x, stored_scale(scale, grid, g), axis=-1, epsilon=epsilon)}
    root = math.sqrt(scale.size)
    low, high = _normalized_range(found, chain, root)
    x, lengths = chain.x, grid_over(g, low / root, high / root, grid)
    if element:
        sizes = (*static_shape(x)[:-1], 1)
        require(g.can_afford(2 * math.prod(sizes)), "a column for epsilon would grow the file too much")
        x = round_trip(g, g.Concat(x, stored_on(g, np.full(sizes, element), grid), axis=len(sizes) - 1), grid)
    unit = round_trip(g, g.LpNormalization(x, axis=-1, p=2), lengths)
    if element:
        unit = round_trip(g, g.Slice(unit, starts=[0], ends=[scale.size], axes=[rank(x) - 1]), lengths)
    return {last.outputs[0]: g.Mul(unit, stored_on_own_grid(g, scale * root, grid))}


@rule("ReduceL2", "Sqrt", "Pow", exactness=LOSSY, keeps_units=False)
def fuse_quantized_l2_norm(anchor: Node, g: Builder) -> Replacement:
    """The quantized operators that divide a tensor by its length along an axis become one LpNormalization."""
    last, found = QUANTIZED.first_match(anchor, l2_norm)
    chain = Chain.between(found.x, last)
    require_no_clamp(found, chain)
    x = chain.x
    grid = input_grid(x)
    # A length is 0 or at least one step, so a lower bound below that only serves to keep 0 / 0 away.
    require(len(found.axes) == 1, "the length is taken over several axes")
    require(
        grid is not None and found.epsilon <= grid.scale.item(),
        "its input is not quantized, or the length's lower bound is above one step",
    )
    return {last.outputs[0]: g.LpNormalization(x, axis=found.axes[0], p=2)}


@graph_pass(exactness=None)
def tell_of_fused_ranges(g: Editor) -> None:
    """A Q that shows no sign of a clamp may stand for one all the same, which only the user can know."""
    for fusion in (fuse_quantized_layer_norm, fuse_quantized_rms_norm, fuse_quantized_l2_norm):
        if nodes := [step.node for step in g.journal.steps if step.author.name == fusion.name]:
            more = f" and {len(nodes) - 1} more" if nodes[1:] else ""
            g.journal.changes.append(
                f"Fused the quantized normalization at '{nodes[0]}'{more}, and dropped the Qs inside. If the float "
                f"model has a Clip there that the quantizer left to a Q, pass --skip {fusion.name}"
            )


@rule("Sqrt", "Pow", exactness=ROUNDING)
def float_norm_without_squares(anchor: Node, g: Builder) -> Replacement:
    """A spelled-out float normalization, whose squares overflow float16 from 256 on, becomes an LpNormalization and a
    Mul, with one more element in each row for epsilon.
    """
    require(chip_of(g.options).has_float16, "the chip has no float16")
    last, found = PLAIN.first_match(anchor, norm)
    x, (*rows, length) = found.x, static_shape(found.x)
    is_early = g.options.precision and not any(op(node) == Q for node in g.model.graph)
    require(not is_early, "--precision may yet quantize it")
    require(found.axes == (len(rows),) and rank(x) <= HIGHEST_RANK, "it does not work along the last of at most 4 axes")
    require(dtype(x) == DataType.FLOAT and size(x) and found.epsilon, "it is not float32, is empty, or has no epsilon")
    reach = g.memo("ranges", Ranges).of(x).magnitude * (2 if found.form == "layer" else 1)
    require(reach > math.sqrt(FLOAT16_MAX), "its squares are proved to fit float16")
    require(g.can_afford(4 * math.prod(rows)), "a column for epsilon would grow the file too much")
    if found.form == "layer":
        x = g.Sub(x, g.ReduceMean(x, axes=[len(rows)]))
    column = g.constant(np.full((*rows, 1), math.sqrt(length * found.epsilon)), x)
    unit = g.LpNormalization(g.Concat(x, column, axis=len(rows)), axis=-1, p=2)
    result = g.Mul(g.Slice(unit, starts=[0], ends=[length], axes=[len(rows)]), g.constant(math.sqrt(length), x))
    result = result if found.scale is None else g.Mul(result, found.scale)
    return {last.outputs[0]: result if found.bias is None else g.Add(result, found.bias)}


@rule("LayerNormalization", "RMSNormalization", exactness=EXACT, keeps_units=False)
def flatten_norm(node: Node, g: Builder) -> Replacement:
    """A normalization over several axes, or of more than 4, runs on a matrix, between Reshapes."""
    sizes, axis = static_shape(operand(node)), axis_of(node)
    require(axis < len(sizes) - 1 or len(sizes) > HIGHEST_RANK, "it works along the last of at most 4 axes already")
    rows, columns = math.prod(sizes[:axis]), math.prod(sizes[axis:])
    x, *weights = inputs(node)
    require(
        all(static_shape(weight) == sizes[axis:] for weight in weights),
        "its scale or bias does not have the shape of the normalized axes",
    )
    flat = [reshaped_input(g, weight, [columns]) for weight in weights]
    return reshaped_output(g, g.like(node, reshaped_input(g, x, [rows, columns]), *flat, axis=-1), node.outputs[0])


def stored_scale(numbers: Array, x: Quantization, g: Builder) -> Value:
    """A weight with as many bits as the input, if the chip has them."""
    if x.code_type in _EIGHT_BITS and chip_of(g.options).has_16_bit_weights:
        return stored_on_own_grid(g, numbers, x, symmetric=True)
    return stored_on_own_grid(g, numbers, replace(x, code_type=_EIGHT_BITS.get(x.code_type, x.code_type)))


def stored_bias(numbers: Array, x: Quantization, scale: Value, g: Builder, of_norm: bool = True) -> Value:
    """Its step is the product of the other two. A normalization's result does not grow with x, so its step may not."""
    step = float(x.scale.item()) * float(Quantization.of(scale.producer()).scale.item())
    peak = float(np.abs(numbers).max())
    step = max(min(step, peak / _FEWEST_BIAS_CODES) if of_norm and peak else step, peak / LARGEST_BIAS_CODE)
    values = g.constant(step, x.scale_value), g.constant(0, DataType.INT32)
    return stored_on(g, numbers, Quantization(DataType.INT32, *values, domain=x.domain))


def _find(anchor: Node, form: str) -> tuple[Node, Norm, Chain, Quantization]:
    """The normalization around the anchor, with as much of its scale and bias as the operator can take."""
    require(
        op(anchor) == "Sqrt" or not QUANTIZED.equals(QUANTIZED.operand(anchor, 1), 2),
        "it is a square, and the rule starts from the root",
    )
    last, found = QUANTIZED.first_match(anchor, norm)
    require(found.form == form, "it is another kind of normalization")
    require(found.axes == (rank(found.x) - 1,), "it does not work along the last axis alone")
    chain = _checked_chain(last, found)
    while found.bias is None and (reader := QUANTIZED.reader(last.outputs[0])) is not None:
        longer = attempt(norm, reader, QUANTIZED)
        if longer is None or (longer.form, longer.x) != (form, found.x) or (form == "rms" and longer.bias):
            break
        longer_chain = attempt(_checked_chain, reader, longer)
        if longer_chain is None:
            break
        last, found, chain = reader, longer, longer_chain
    grid = input_grid(chain.x)
    if grid is None or not chain.is_quantized:
        raise Unproved("the operators are not quantized")
    return last, found, chain, grid


def _checked_chain(last: Node, found: Norm) -> Chain:
    for weight in (found.scale, found.bias):
        _along_last_axis(weight, found.x)
    chain = Chain.between(found.x, last)
    require_no_clamp(found, chain)
    return chain


def _along_last_axis(weight: Value | None, x: Value) -> Array:
    length = static_shape(x)[-1]
    numbers = np.ones(1, np.float32) if weight is None else numbers_of(weight)
    require(length > 1, "the last axis has size 1")
    require(
        numbers.ndim <= rank(x) and set(numbers.shape[:-1]) <= {1},
        "the scale or bias varies along another axis than the last",
    )
    require(np.isfinite(numbers).all(), "the scale or bias is not finite")
    return np.broadcast_to(numbers.ravel(), length)


def _epsilon_element(found: Norm, chain: Chain, grid: Quantization) -> float:
    """The number that does the work of epsilon as one more element of each row, or 0 if no row needs it."""
    element = math.sqrt(static_shape(found.x)[-1] * found.epsilon)
    for value in chain.inner:
        node, inverse = QUANTIZED.source(value).producer(), input_grid(value)
        is_inverse = op(node) in ("Div", "Pow", "Reciprocal") and shape(value) != shape(found.x)
        # Calibration saw no row so quiet that epsilon had a share in its root.
        if is_inverse and inverse and found.epsilon * grid_range(inverse).magnitude ** 2 <= _NEGLIGIBLE:
            return 0
    low, high = bounds(grid)
    return 0 if element < grid.scale.item() / 2 else math.copysign(element, low + high)


def _normalized_range(found: Norm, chain: Chain, limit: float) -> tuple[float, float]:
    """The calibrated range of x / rms(x), if the chain has that value."""
    for value in signed_values(found, chain):
        node, grid = QUANTIZED.source(value).producer(), input_grid(value)
        plain = attempt(norm, node, QUANTIZED)
        if grid is not None and plain is not None and plain.scale is None:
            return bounds(grid)
    return -limit, limit
