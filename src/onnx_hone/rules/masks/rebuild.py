"""Build the masks of a plan anew."""

from __future__ import annotations

import contextlib
import math

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.ranges import Range
from onnx_hone.errors import Unproved, attempt
from onnx_hone.graph.facts import dtype, is_constant, is_float, maybe_shape, rank, size
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand, reduced_axes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, quantize, spanning
from onnx_hone.rules.masks.hidden_rows import masked_scores, nan_guards, needs_floor, readers_behind_pairs
from onnx_hone.rules.masks.plan import Plan
from onnx_hone.rules.masks.shifts import softmax_axes
from onnx_hone.rules.masks.spans import HUGE, followed_inputs, stored_numbers


def rebuild(plan: Plan, g: Builder) -> dict[Value, Value]:
    """Copies of the masked Softmax nodes and all that carries their masks. Other readers keep the old values."""
    private = _private_values(plan)
    floored = {masked_scores(softmax) for softmax in plan.softmaxes if needs_floor(softmax, plan.spans)}
    new: dict[Value, Value] = {}
    for value in plan.levels:
        node = value.producer()
        if value in new:  # Another output of the same Split.
            pass
        elif node is None or is_constant(value) or not followed_inputs(node):
            new[value] = _new_source(value, plan, g)
        elif op(node) == Q:
            grid = _new_grid(node, plan.needed_range(value), g)
            new[value] = quantize(g, new.get(operand(node), operand(node)), grid)
        elif op(node) == DQ:
            codes = new[operand(node)]
            q = codes.producer()
            assert q is not None
            new[value] = dequantize(g, codes, Quantization.of(q))
        else:
            copies = g.copy(node, *(new.get(source, source) if source else None for source in node.inputs))
            new.update(zip(node.outputs, copies, strict=True))
        if value in floored:
            new[value] = g.Clip(new[value], min=plan.cutoff(value))
    replaced = {value: new[value] for value in private}
    for softmax in plan.softmaxes:
        if operand(softmax) not in private:
            replaced[softmax.outputs[0]] = g.like(softmax, new[operand(softmax)])
        scores = masked_scores(softmax)
        for guard in nan_guards(softmax) if math.isinf(plan.spans[scores].hidden) else ():
            peaks = g.ReduceMax(new[scores], axes=[axis + rank(scores) for axis in softmax_axes(softmax)])
            is_nan = g.like(guard, replaced.get(operand(guard), operand(guard)))
            replaced[guard.outputs[0]] = g.Or(is_nan, g.Less(peaks, g.constant(plan.cutoff(scores), scores)))
    return replaced


def _private_values(plan: Plan) -> dict[Value, None]:
    """The values that can be replaced for all of their readers, since none of those sees the difference."""
    private: dict[Value, None] = {}
    softmaxes = set(plan.softmaxes)

    def sees_no_difference(reader: Node) -> bool:
        if reader in softmaxes or op(reader) in ("Shape", "Size") or tests_for_zero(reader):
            return True
        if op(reader) == "ReduceMax" and reader.outputs[0] in plan.spans:  # As a stable Softmax subtracts.
            is_by_row = attempt(reduced_axes, reader) == [len(maybe_shape(operand(reader)) or ()) - 1]
            later = readers_behind_pairs(reader.outputs[0])
            return is_by_row and all(node and op(node) == "Sub" and node.outputs[0] in private for node in later)
        return all(result in private for result in reader.outputs)

    for value in reversed(plan.levels):
        is_local = value.producer() is not None and not is_constant(value) and not value.is_graph_output()
        if is_local and all(map(sees_no_difference, value.consumers())):
            private[value] = None
    return private


def tests_for_zero(node: Node) -> bool:
    """Exporters join masks by asking one of them where it is not 0."""
    if op(node) not in ("Cast", "Equal") or not is_float(node.inputs[0]):
        return False
    if op(node) == "Cast":
        return node.outputs[0].dtype == ir.DataType.BOOL
    return any(_is_zero(value) for value in inputs(node))


def _is_zero(value: Value) -> bool:
    with contextlib.suppress(Unproved):
        if (dq := made_by(value, DQ)) and (q := made_by(operand(dq), Q)):
            value = operand(q)
        return size(value) == 1 and not stored_numbers(value).any()
    return False


def _new_source(value: Value, plan: Plan, g: Builder) -> Value:
    numbers = stored_numbers(value)
    numbers = np.where(np.abs(numbers) >= HUGE, plan.levels[value], numbers)
    node = value.producer()
    if node is not None and op(node) == DQ:
        grid = _new_grid(node, plan.needed_range(value), g)
        codes = np.rint(numbers / float(grid.scale.item())) + float(grid.zero_point.item())
        return dequantize(g, g.constant(np.clip(codes, *grid.code_range), grid.code_type), grid)
    if node is not None and op(node) == "ConstantOfShape":
        return g.like(node, value=ir.tensor(numbers.astype(dtype(value).numpy())))
    return g.constant(numbers.astype(dtype(value).numpy()))


def _new_grid(node: Node, needed: Range, g: Builder) -> Quantization:
    return spanning(g, needed.low, needed.high, Quantization.of(node))
