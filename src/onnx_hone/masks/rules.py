"""The rules on attention masks. Each deals with all the masks of a graph at once, since layers share them."""

from __future__ import annotations

import math
from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.nodes import Q, graphs, label, op, operand
from onnx_hone.masks.plan import Plan, make_plan, rebuild
from onnx_hone.masks.spans import Span, trace
from onnx_hone.qdq.quantization import Quantization
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule

# A score this far below the others gets a weight of 2e-9.
_MARGIN = 20.0
# A repair must make some scale this many times finer.
_LEAST_GAIN = 4.0
_FLOAT16_MAX = 65504.0
# Several of these sum within float16, and a 16-bit scale that covers it still resolves the scores.
_FLOAT16_MASK = -4096.0


@rule("Softmax", exactness=LOSSY, keeps_units=False)
def repair_mask(softmax: Node, g: Builder) -> Replacement:
    """A mask whose huge constant has ruined the scales of the scores gets a constant just beyond their range, and new
    scales.
    """
    plan = _repair_plan(_once(softmax, g, "repair"))
    require(plan.softmaxes)
    replaced = rebuild(plan, g)
    old = min(plan.spans[operand(node)].hidden for node in plan.softmaxes)
    new = -max(map(abs, plan.levels.values()))
    g.journal.changes.append(
        f"Repaired the attention mask of {_listed(plan.softmaxes)}: its constant {old:.3g} had ruined the scales of "
        f"the scores, and is now {new:.0f}. This changes the results on purpose"
    )
    return replaced


@rule("Softmax", exactness=LOSSY, keeps_units=False)
def shrink_mask(softmax: Node, g: Builder) -> Replacement:
    """The constant of a float mask that overflows float16 becomes -4096."""
    graph = _once(softmax, g, "shrink")
    spans = trace(_softmaxes(graph))
    masked = {node: spans[operand(node)] for node in _masked(graph, spans)}
    chosen = [node for node, span in masked.items() if span.hidden <= -_FLOAT16_MAX and not span.is_squeezed]
    require(chosen)
    return rebuild(make_plan(spans, dict.fromkeys(chosen, _FLOAT16_MASK)), g)


def ruined_masks(model: ir.Model) -> list[str]:
    """The names of the masked scores whose scale a mask's constant has ruined, whether or not it can be repaired."""
    names = []
    for graph in graphs(model.graph):
        if not any(op(node) == Q for node in graph):
            continue
        plan = _repair_plan(graph)
        spans = plan.spans
        unbounded = [node for node in _squeezed(graph, spans) if math.isinf(spans[operand(node)].width)]
        names += [_scores(node).name or label(node) for node in (*plan.softmaxes, *unbounded)]
    return names


def _once(softmax: Node, g: Builder, purpose: str) -> Graph:
    """The node's graph, for the first Softmax in it that asks in this sweep."""
    seen: set[Graph] = g.memo(("masks", purpose), set)
    if softmax.graph is None or softmax.graph in seen:
        raise Unproved
    seen.add(softmax.graph)
    return softmax.graph


def _softmaxes(graph: Graph) -> list[Node]:
    return [node for node in graph if op(node) == "Softmax" and use_count(node.outputs[0])]


def _masked(graph: Graph, spans: dict[Value, Span]) -> list[Node]:
    return [node for node in _softmaxes(graph) if (span := spans[operand(node)]).hidden < 0 and not span.all_hidden]


def _squeezed(graph: Graph, spans: dict[Value, Span]) -> list[Node]:
    return [node for node in _masked(graph, spans) if spans[operand(node)].is_squeezed]


def _repair_plan(graph: Graph) -> Plan:
    """A plan without a Softmax if there is nothing worth a repair."""
    spans = trace(_softmaxes(graph))
    wanted = {}
    for node in _squeezed(graph, spans):
        span = spans[operand(node)]
        if _LEAST_GAIN * (span.width + _MARGIN) < -span.hidden:
            wanted[node] = span.low - _MARGIN
    plan = make_plan(spans, wanted)
    return plan if any(_gain(value, plan) >= _LEAST_GAIN for value in plan.levels) else make_plan(spans, {})


def _gain(value: Value, plan: Plan) -> float:
    """How many times finer the plan makes the scale of these codes."""
    node = value.producer()
    if node is None or op(node) != Q:
        return 1.0
    grid, (low, high) = Quantization.of(node), plan.needed_range(value)
    first, last = grid.code_range
    gain = float(grid.scale.item()) * (last - first) / (high - low)
    return gain if math.isfinite(gain) else math.inf


def _scores(softmax: Node) -> Value:
    """The Softmax's input as it was before it was quantized."""
    value = operand(softmax)
    dq = value.producer()
    q = dq.inputs[0].producer() if dq is not None and dq.inputs and dq.inputs[0] is not None else None
    return operand(q) if q is not None and op(q) == Q else value


def _listed(softmaxes: Iterable[Node]) -> str:
    first, *others = softmaxes
    return f"Softmax '{label(first)}'" + (f" and {len(others)} more" if others else "")
