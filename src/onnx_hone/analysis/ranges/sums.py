"""Ranges of reductions, products and normalizations."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import is_real_constant, real_constant
from onnx_hone.analysis.ranges.handlers import Operands, bounds, count_range
from onnx_hone.analysis.ranges.interval import Range, hull
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import SMALL_BYTES, Array, byte_size, rank, shape
from onnx_hone.graph.kinds import uses_batch_statistics
from onnx_hone.graph.nodes import attribute, axis_of, number, op, operand, positive, reduced_axes

_ZERO = Range(0, 0)
# Those of scaling a sum, adding a bias, taking a root and so on.
_OTHER_ROUNDINGS = 8


def _error_share(count: float, x: Operands) -> float:
    """The error of a sum, as a share of its terms' magnitudes. No addition errs by more than the term that it adds."""
    return min(2 * (count + _OTHER_ROUNDINGS) * x.rounding, 1)


def _total(terms: Range, count: Range, x: Operands) -> Range:
    """The sum of this many terms, in any order."""
    terms = terms.stored_as(x.type)
    total = terms * count
    if x.rounding:
        total = total.widened(_error_share(count.high, x) * total.magnitude)
    total = total.stored_as(x.type)
    return total.or_nan(total.low == -math.inf and total.high == math.inf)


def _mean(terms: Range, count: Range, x: Operands) -> Range:
    require(x.rounding, "runtimes round the mean of integers in several ways")
    total = _total(terms, count, x)
    mean = terms.widened(_error_share(count.high, x) * terms.magnitude)
    overflows = [end for end in total if math.isinf(end)]
    return hull([*mean, *overflows, *([] if count.low else [0])]).or_nan(total.may_be_nan or not count.low)


def _reduced_count(node: Node) -> Range:
    return count_range([shape(node.inputs[0])[axis] for axis in reduced_axes(node)])


@bounds("ReduceSum", "ReduceL1", "ReduceSumSquare")
def _sum(node: Node, x: Operands) -> Range:
    require(reduced_axes(node), "runtimes disagree on a reduction of no axes")
    terms = {"ReduceSum": x[0], "ReduceL1": abs(x[0]), "ReduceSumSquare": x[0].squared()}[op(node)]
    return _total(terms, _reduced_count(node), x)


@bounds("ReduceL2")
def _length(node: Node, x: Operands) -> Range:
    require(reduced_axes(node) and x.rounding, "it reduces no axes, or integers")
    return hull(map(math.sqrt, _total(x[0].squared(), _reduced_count(node), x)))


@bounds("ReduceMean")
def _reduced_mean(node: Node, x: Operands) -> Range:
    return _mean(x[0], _reduced_count(node), x)


@bounds("GlobalAveragePool")
def _global_mean(node: Node, x: Operands) -> Range:
    return _mean(x[0], count_range(shape(node.inputs[0])[2:]), x)


@bounds("AveragePool")
def _window_mean(node: Node, x: Operands) -> Range:
    """Padding may count as zeros."""
    return _mean(x[0] | _ZERO, count_range(attribute(node, "kernel_shape")), x)


@bounds("CumSum")
def _running_sum(node: Node, x: Operands) -> Range:
    sizes = shape(node.inputs[0])
    longest = count_range([sizes[positive(number(node, "axis"), len(sizes))]]).high
    return _total(x[0], Range(0 if attribute(node, "exclusive") else min(1, longest), longest), x)


@bounds("LogSoftmax")
def _log_softmax(node: Node, x: Operands) -> Range:
    count = count_range(shape(node.inputs[0])).high
    least = (x[0] - x[0]).low - math.log(2 * count + 1)
    return Range(least * (1 + _OTHER_ROUNDINGS * x.rounding), 0).or_nan(not x[0].is_bounded)


@bounds("MatMul")
def _matmul(node: Node, x: Operands) -> Range:
    return _products(node, [max(rank(node.inputs[1]) - 2, 0)], x)


@bounds("Gemm")
def _gemm(node: Node, x: Operands) -> Range:
    products = _products(node, [int(bool(attribute(node, "transB")))], x) * hull([attribute(node, "alpha")])
    return _with_bias(products, x.get(2, 0) * hull([attribute(node, "beta")]), x)


@bounds("Conv", "ConvTranspose")
def _conv(node: Node, x: Operands) -> Range:
    summed = [1 if op(node) == "Conv" else 0, *range(2, rank(node.inputs[1]))]
    return _with_bias(_products(node, summed, x, may_skip=True), x.get(2, 0), x)


def _products(node: Node, summed: list[int], x: Operands, may_skip: bool = False) -> Range:
    """The sums of input times weight along these axes of the weight. Padding and strides skip some of the terms."""
    source, weight = x[0] | _ZERO if may_skip else x[0], operand(node, 1)
    require(source.is_bounded, "its input has no bounds")
    count = count_range([shape(weight)[axis] for axis in summed])
    numbers = _weights(weight, x) if x.rounding else None
    if numbers is None:
        return _total(source * x[1], count, x)
    above = np.maximum(numbers, 0).sum(tuple(summed), np.float64)
    below = np.minimum(numbers, 0).sum(tuple(summed), np.float64)
    reach = float(np.max(above - below, initial=0)) * source.magnitude
    error = _error_share(count.high, x) * reach
    require(reach + error < float(x.type.max), "a partial sum may overflow")
    ends = np.stack([above * source.low + below * source.high, above * source.high + below * source.low])
    found = Range.of_array(ends)
    return found.widened(error) if numbers.min(initial=0) >= 0 <= source.low else found + Range(-error, error)


def _weights(weight: Value, x: Operands) -> Array | None:
    if not is_real_constant(weight):
        return None
    require(x.reads_weights or byte_size(weight) <= SMALL_BYTES, "its weights were not asked for")
    numbers = attempt(real_constant, weight)
    return numbers if numbers is None or numbers.dtype.kind == "f" else numbers.astype(np.float32)


def _with_bias(products: Range, bias: Range, x: Operands) -> Range:
    """A kernel may add the bias first or last, with or without rounding the products."""
    require(x.rounding, "it computes on integers")
    products, bias = products.stored_as(x.type), bias.stored_as(x.type)
    return (products + bias).widened(_OTHER_ROUNDINGS * x.rounding * (products.magnitude + bias.magnitude))


@bounds("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def _layer_norm(node: Node, x: Operands) -> Range:
    sizes = shape(node.inputs[0])
    axis = axis_of(node) if "axis" in node.attributes else len(sizes) - 1
    return _normalized(node, count_range(sizes[axis:]), x)


@bounds("InstanceNormalization", "GroupNormalization")
def _channel_norm(node: Node, x: Operands) -> Range:
    return _normalized(node, count_range(shape(node.inputs[0])[2 if op(node) == "InstanceNormalization" else 1 :]), x)


def _normalized(node: Node, count: Range, x: Operands) -> Range:
    """One element can make up all of the variance, and no more."""
    require(attribute(node, "epsilon", 1) > 0, "it may divide by 0")
    limit = math.sqrt(count.high) * (1 + _error_share(count.high, x))
    squares = _total((x[0] - x[0]).squared() | x[0].squared(), count, x)
    return _with_bias(Range(-limit, limit) * x[1], x.get(2, 0), x).or_nan(not squares.is_bounded)


@bounds("BatchNormalization")
def _batch_norm(node: Node, x: Operands) -> Range:
    require(not uses_batch_statistics(node), "it is in training mode")
    source, scale, bias, mean, variance = x.all()
    variance += hull([attribute(node, "epsilon")])
    require(variance.low > 0, "it may divide by 0")
    factor = scale / hull(map(math.sqrt, variance))
    return _with_bias(source * factor, _with_bias(-mean * factor, bias, x), x)


@bounds("LpNormalization")
def _unit_vectors(node: Node, x: Operands) -> Range:
    signs = Range(-1 if x[0].low < 0 else 0, 1 if x[0].high > 0 else 0)
    return signs.widened(_OTHER_ROUNDINGS * x.rounding).or_nan(not x[0].is_bounded)
