"""The matrix products of a model, grouped by the tensor that they read, and how to write each group in a form."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import attempt
from onnx_hone.graph.facts import Array, constant, static_shape
from onnx_hone.graph.nodes import maybe_input, op, operand
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.precision import saturation
from onnx_hone.precision.cpu import padding
from onnx_hone.precision.cpu.channels import Channels
from onnx_hone.precision.cpu.editing import replace
from onnx_hone.precision.cpu.forms import Form, Freedom, forms_of
from onnx_hone.precision.equalize import Slot, slots_that_take_it
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.products import Product
from onnx_hone.precision.rounding import round_weight
from onnx_hone.precision.static.grid import Grid
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement

# The kernels add in an int32, which holds this many products of a uint8 and an int8.
MOST_TERMS = 2**31 // (255 * 127)
_LEAST_PEAK = 1e-30  # Of a row, so that one of zeros can be divided by it.


@dataclass(eq=False)
class Group:
    channels: Channels
    forms: list[Form]
    slots: list[Slot] = field(default_factory=list)  # The constants that take its factors. Without any, a Mul does.


@dataclass(frozen=True, eq=False)
class _Weight:
    codes: Array  # As [term, output].
    scales: Array
    bias_shift: Array
    of_outliers: Array


class _Input(NamedTuple):
    scaled: Value
    quantized: Sequence[Value]  # Its codes, scale and zero point, unless the product makes them.
    row_peaks: Value | None  # What the rows were divided by before that.
    outliers: Value | None


class Products:
    def __init__(
        self, graph: ir.Graph, seen: Calibration, found: Sequence[Channels], kept: Collection[Node], is_real: bool
    ) -> None:
        """`is_real` says whether there are enough real samples to fix a range."""
        given, has_mask = padding.with_callers_rows(graph), padding.may_have_a_mask(graph)
        self._seen = seen
        self._sharing: defaultdict[tuple[Value, int], list[Product]] = defaultdict(list)
        matrices = {node: product for node, product in seen.products.items() if op(node) != "Conv"}
        for product in matrices.values():
            self._sharing[product.weight, product.axis].append(product)
        self.groups = []
        for channels in found:
            channels.readers = [product for product in channels.readers if product.node not in kept]
            if channels.readers:
                slots = attempt(slots_that_take_it, channels.readers, matrices, kept) or []
                is_own = all(len(self._sharing[product.weight, product.axis]) == 1 for product in channels.readers)
                has_wild_rows = (has_mask or channels.has_padding) and channels.readers[0].x in given
                freedom = Freedom(bool(slots), is_own, is_real and channels.runs > 1, not has_wild_rows)
                self.groups.append(Group(channels, forms_of(channels, seen.rows, freedom), slots))
        self._rounded = functools.cache(self._round)

    def weight(self, product: Product, form: Form) -> _Weight:
        sharing = self._sharing[product.weight, product.axis]
        return self._rounded(sharing[0].node, form if form.outliers or form.factors is not None else None)

    def _round(self, node: Node, form: Form | None) -> _Weight:
        product = self._seen.products[node]
        sampled = [self._seen.rows[other.node] for other in self._sharing[product.weight, product.axis]]
        matrix, rows = np.array(product.matrices()[0], order="C"), np.concatenate([found.read() for found in sampled])
        if form is not None and form.factors is not None:
            matrix *= form.factors[:, None]
            rows /= form.factors
        outliers = list(form.outliers if form else ())
        of_outliers = matrix[outliers]
        matrix[outliers], rows[..., outliers] = 0, 0  # A term that is always 0 takes on no error, so its codes stay 0.
        grid = Grid.over(matrix, DataType.INT8, True, 1, saturation.least_scales(matrix, 1))
        importance = np.concatenate([found.importance for found in sampled])
        rounded = round_weight(matrix[None], grid.scale, (-127, 127), rows, importance, has_bias=len(sampled) == 1)
        # Error feedback and a corrected bias would let a sum of powers fall below 0, and a sum of nothing leave it.
        is_mixed = (matrix.min(0) < 0) & (matrix.max(0) > 0)
        codes = rounded.codes[0].astype(np.int16)
        codes[:, ~is_mixed] = np.rint(matrix[:, ~is_mixed] / grid.scale[~is_mixed])
        bounded = saturation.within_bound(codes, 1).astype(np.int8)
        return _Weight(bounded, grid.scale, rounded.bias_shift * is_mixed, of_outliers)


class Writer:
    """Writes the groups in their forms into a graph, or a copy of it. `nodes` leads from the one to the other."""

    def __init__(self, g: Editor, products: Products, forms: Mapping[Group, Form], nodes: Mapping[Node, Node]) -> None:
        self._g, self._products, self._nodes = g, products, nodes
        self._places: dict[Node, tuple[Product, Group, Form]] = {}
        self._divisors: defaultdict[Node, dict[int, Array]] = defaultdict(dict)
        self._inputs: dict[Group, _Input] = {}
        self._codes: dict[_Weight, Value] = {}
        for group, form in forms.items():
            if not form.is_float:
                self._places |= {product.node: (product, group, form) for product in group.channels.readers}
            for node, index, axis in group.slots if form.factors is not None else ():
                assert form.factors is not None
                self._divisors[node][index] = form.factors.reshape(-1, *[1] * (-1 - axis))

    def write(self) -> None:
        g = self._g
        for original, node in self._nodes.items():
            if node not in g.erased and (original in self._places or original in self._divisors):
                build = self._in_int8 if original in self._places else self._divided
                replace(g, node, functools.partial(build, original, node))

    def _divided(self, original: Node, node: Node) -> Replacement:
        operands = list(node.inputs)
        for index, divisor in self._divisors[original].items():
            old, divide = operand(node, index), functools.partial(np.multiply, 1 / divisor)
            operands[index] = self._g.computed(divide, old, dtype=DataType.FLOAT, shape=static_shape(old))
        return self._g.copy(node, *operands)

    def _in_int8(self, original: Node, node: Node) -> Replacement:
        g, (product, group, form) = self._g, self._places[original]
        weight, slot = self._products.weight(product, form), product.bias_input
        # A factor for each output changes no code.
        divisor = self._divisors[original][1].ravel() if 1 in self._divisors.get(original, ()) else 1
        numbers = weight.bias_shift + (constant(operand(*slot)) if slot else 0)
        scales, bias = (g.constant((array / divisor).astype(np.float32)) for array in (weight.scales, numbers))
        if weight not in self._codes:
            self._codes[weight] = g.constant(weight.codes)
        if group not in self._inputs:
            self._inputs[group] = self._input(operand(node), group, form)
        (x, quantized, row_peaks, outliers), codes = self._inputs[group], self._codes[weight]
        if quantized:
            operands = quantized[0], codes, quantized[1], scales, quantized[2], None, None if row_peaks else bias
            y = g.op("MatMulIntegerToFloat", *operands, domain=MICROSOFT)
            y = g.Add(g.Mul(y, row_peaks), bias) if row_peaks else y
        else:
            y = g.op("DynamicQuantizeMatMul", x, codes, scales, None, bias, domain=MICROSOFT)
        if outliers is not None:
            y = g.Add(y, g.MatMul(outliers, g.constant(weight.of_outliers / divisor)))
        if slot is None and (addend := maybe_input(node, 2)) is not None:
            y = g.Add(y, addend)
        return {self._nodes[slot[0] if slot else original].outputs[0]: y}

    def _input(self, x: Value, group: Group, form: Form) -> _Input:
        g, row_peaks = self._g, None
        quantized: Sequence[Value] = ()
        if form.factors is not None and not group.slots:
            x = g.Mul(x, g.constant(1 / form.factors))
        if form.grid is not None:
            parameters = g.constant(form.grid.scale), g.constant(form.grid.zero_point)
            quantized = g.QuantizeLinear(x, *parameters), *parameters
        elif form.is_by_row:
            row_peaks = g.Max(g.ReduceMax(g.Abs(x), axes=[-1]), g.constant(_LEAST_PEAK, x))
            parameters = g.constant(1 / 127, x), g.constant(128, DataType.UINT8)
            quantized = g.QuantizeLinear(g.Div(x, row_peaks), *parameters), *parameters
        elif len(group.channels.readers) > 1:
            quantized = g.ops("DynamicQuantizeLinear", x, count=3)
        outliers = g.Gather(x, g.constant(form.outliers, DataType.INT64), axis=-1) if form.outliers else None
        return _Input(x, quantized, row_peaks, outliers)
