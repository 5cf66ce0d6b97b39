"""Work back from each Softmax to how far out its hidden entries need to lie, and build the mask anew with that."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import Unproved
from onnx_hone.graph.facts import dtype, is_constant, is_float, rank, size
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand, reduced_axes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, quantize, spanning
from onnx_hone.rules.masks.spans import HUGE, Span, followed_inputs, stored_numbers


@dataclass(frozen=True)
class Plan:
    spans: dict[Value, Span]
    softmaxes: list[Node]
    # For each value that carries hidden entries, how far out they must lie. In the order of `spans`.
    levels: dict[Value, float]

    def needed_range(self, value: Value) -> tuple[float, float]:
        """Hidden entries beyond their level may saturate, so the range ends there."""
        span, level = self.spans[value], self.levels[value]
        return min(span.visible.low, level), max(span.visible.high, level)


def make_plan(spans: dict[Value, Span], wanted: dict[Node, float]) -> Plan:
    """`wanted` says for each Softmax, and each test for zero, where the hidden entries of its input must lie."""
    levels: dict[Value, float] = {}

    def ask(value: Value, level: float) -> None:
        if spans[value].hidden:
            levels[value] = max(level, levels.get(value, 0.0), key=abs)

    for sink, level in wanted.items():
        for value in inputs(sink):
            ask(value, level)
    for value in reversed(spans):
        node = value.producer()
        if value in levels and node is not None and not is_constant(value):
            for source, level in _asked_of_inputs(node, levels[value], spans):
                ask(source, level)
    softmaxes = [node for node in wanted if op(node) == "Softmax"]
    return Plan(spans, softmaxes, {value: levels[value] for value in spans if value in levels})


def _asked_of_inputs(node: Node, level: float, spans: dict[Value, Span]) -> Iterator[tuple[Value, float]]:
    sources, name = followed_inputs(node), op(node)
    for index, source in enumerate(sources):
        other = spans[sources[index - 1]]
        if name in ("Add", "Sub"):
            low, high = -other.visible if (name, index) == ("Sub", 0) else other.visible
            against = high if level < 0 else low
            rest = level - (against if math.isfinite(against) else 0)
            yield source, -rest if (name, index) == ("Sub", 1) else rest
        elif name == "Mul":
            yield source, level / (other.factor or 1)
        elif name == "Div":
            yield source, level * other.factor
        else:
            yield source, -level if name == "Neg" else level


def rebuild(plan: Plan, g: Builder) -> dict[Value, Value]:
    """Copies of the masked Softmax nodes and all that carries their masks. Other readers keep the old values."""
    private = _private_values(plan)
    new: dict[Value, Value] = {}
    for value in plan.levels:
        node = value.producer()
        if value in new:
            continue
        if node is None or is_constant(value) or not followed_inputs(node):
            new[value] = _new_source(value, plan, g)
        elif op(node) == Q:
            grid = spanning(g, *plan.needed_range(value), Quantization.of(node))
            new[value] = quantize(g, new.get(operand(node), operand(node)), grid)
        elif op(node) == DQ:
            codes = new[operand(node)]
            q = codes.producer()
            assert q is not None
            new[value] = dequantize(g, codes, Quantization.of(q))
        else:
            copies = g.copy(node, *(new.get(source, source) if source else None for source in node.inputs))
            new.update(zip(node.outputs, copies, strict=True))
    replaced = {value: new[value] for value in private}
    for softmax in plan.softmaxes:
        if operand(softmax) not in private:
            replaced[softmax.outputs[0]] = g.like(softmax, new[operand(softmax)])
    return replaced


def _private_values(plan: Plan) -> dict[Value, None]:
    """The values that can be replaced for all of their readers, since none of those sees the difference."""
    private: dict[Value, None] = {}
    softmaxes = set(plan.softmaxes)

    def is_blind(reader: Node) -> bool:
        if reader in softmaxes or op(reader) in ("Shape", "Size") or tests_for_zero(reader):
            return True
        if op(reader) == "ReduceMax" and reader.outputs[0] in plan.spans:  # It is subtracted to steady the Softmax.
            return reduced_axes(reader) == [rank(operand(reader)) - 1]
        return all(result in private for result in reader.outputs)

    for value in reversed(plan.levels):
        is_local = value.producer() is not None and not is_constant(value) and not value.is_graph_output()
        if is_local and all(map(is_blind, value.consumers())):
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
        grid = spanning(g, *plan.needed_range(value), Quantization.of(node))
        codes = np.rint(numbers / float(grid.scale.item())) + float(grid.zero_point.item())
        return dequantize(g, g.constant(np.clip(codes, *grid.code_range), grid.code_type), grid)
    if node is not None and op(node) == "ConstantOfShape":
        return g.like(node, value=ir.tensor(numbers.astype(dtype(value).numpy())))
    return g.constant(numbers.astype(dtype(value).numpy()))
