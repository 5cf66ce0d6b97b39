"""Put a plan's Q and DQ nodes into a graph."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence

from onnx_ir import Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.units import dequantizer, quantizer
from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import attribute, label, op, operand
from onnx_hone.precision.static.grid import Grid, Stored
from onnx_hone.precision.static.plan import Plan
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.qdq import dequantize, round_trip
from onnx_hone.rewrite.rule import Replacement


def write_plan(g: Editor, plan: Plan, planned: Sequence[Node]) -> None:
    """The editor's graph has these nodes, or is a copy of the one that has."""
    writer = _Writer(g, plan)
    for original, node in list(zip(planned, g.model.graph, strict=True)):
        has_operands = any((original, index) in plan.operands for index in range(len(node.inputs)))
        if has_operands or any(value in plan.results for value in original.outputs):
            is_written = g.rewrite(node, functools.partial(writer.quantized, original, node))
            if not is_written and not g.journal.is_exhausted:
                raise HoneError(f"--precision: node '{label(node)}' cannot be quantized. Name it in --keep-float")


def hold_in_float(g: Editor, nodes: Collection[Node]) -> None:
    """No later rule may quantize these, and nor may ONNX Runtime.

    On loading a model, it quantizes the float weight of a Conv or Gemm that lies between a DQ and a Q. A Max that does
    no more than the Q's own saturation hides that pattern.
    """
    g.journal.held_in_float.update(nodes)
    for node in [node for node in g.model.graph if node in nodes and op(node) in ("Conv", "ConvTranspose", "Gemm")]:
        _hide_unit(g, node)


def hide_misread_units(g: Editor) -> None:
    """From ONNX Runtime's CPU. It would run them on codes, and that shows only with its optimizations on."""
    for node in list(filter(_is_misread_pool, g.model.graph)):
        g.journal.held_in_float.add(node)
        _hide_unit(g, node)


def _is_misread_pool(node: Node) -> bool:
    """QLinearAveragePool has no `dilations`, and counts what `ceil_mode` adds as padding."""
    if op(node) != "AveragePool":
        return False
    return "dilations" in node.attributes or all(attribute(node, key, 0) for key in ("ceil_mode", "count_include_pad"))


def _hide_unit(g: Editor, node: Node) -> None:
    if dequantizer(node.inputs[0]) and (q := quantizer(node.outputs[0])):
        g.rewrite(q, functools.partial(_behind_max, q, g), is_step=False)


def _behind_max(q: Node, g: Editor) -> Replacement:
    least, _ = Quantization.of(q).value_range
    bounded = g.Max(operand(q), g.constant(least, operand(q)))
    g.journal.held_in_float.add(producer(bounded, "Max"))
    return g.like(q, bounded)


class _Writer:
    def __init__(self, g: Editor, plan: Plan) -> None:
        self._g, self._plan = g, plan
        self._shared: dict[tuple[Value, Grid | Stored], Value] = {}

    def quantized(self, original: Node, node: Node) -> Replacement:
        operands = list(node.inputs)
        for index in range(len(operands)):
            if form := self._plan.operands.get((original, index)):
                operands[index] = self._in_form(operand(node, index), form)
        if divisor := self._plan.guarded.get(original):
            step = self._in_form(operand(node, 1), divisor.store(divisor.scale))
            operands[1] = self._in_form(self._g.Max(operands[1], step), divisor)
        results = self._g.copy(node, *operands)
        grids = [self._plan.results.get(value) for value in original.outputs]
        return [self._in_form(value, grid) if grid else value for value, grid in zip(results, grids, strict=True)]

    def _in_form(self, value: Value, form: Grid | Stored) -> Value:
        g = self._g
        if (value, form) not in self._shared:
            if isinstance(form, Grid):
                made = round_trip(g, value, self._quantization(form))
            else:
                stored = g.constant(form.array)
                made = stored if form.grid is None else dequantize(g, stored, self._quantization(form.grid))
            self._shared[value, form] = made
        return self._shared[value, form]

    def _quantization(self, grid: Grid) -> Quantization:
        is_implied = grid.code_type.bitwidth == 32  # The zero point of a bias can only be 0.
        zero_point = None if is_implied else self._g.constant(grid.zero_point)
        return Quantization(grid.code_type, self._g.constant(grid.scale), zero_point, grid.axis)
