"""The passes on attention masks. Each deals with all the masks of a graph at once, since layers share them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import FLOAT16_MAX, rank, shape
from onnx_hone.graph.kinds import RESHAPES, names
from onnx_hone.graph.nodes import DQ, Q, axis_of, graphs, inputs, label, op, operand, opset, permutation
from onnx_hone.graph.schemas import SOFTMAX_HAS_ONE_AXIS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import LOSSY, Replacement
from onnx_hone.rules.masks.plan import Plan, make_plan, rebuild, tests_for_zero
from onnx_hone.rules.masks.spans import Span, followed_inputs, trace

# A score this far below the others gets a weight of 2e-9.
_MARGIN = 20.0
# A repair must make some scale this many times finer.
_LEAST_GAIN = 4.0
# Several of these sum within float16, and a 16-bit scale that covers it still resolves the scores.
_FLOAT16_MASK = -4096.0
_FURTHEST_SUM = 32
_KEEP_ROWS = {Q, DQ, *RESHAPES} | names("""
    Add Cast CastLike Clip Concat Div Expand Gather Identity Max Mul Neg Slice Split Sub Tile Transpose Where
""")


@graph_pass(exactness=LOSSY, keeps_units=False)
def repair_mask(g: Editor) -> None:
    """A mask whose huge constant has ruined the scales of the scores gets a constant just beyond their range, and new
    scales.
    """
    rewrite_masks(g, repaired)


@graph_pass(exactness=LOSSY, keeps_units=False)
def shrink_mask(g: Editor) -> None:
    """The constant of a float mask that overflows float16 becomes -4096."""
    rewrite_masks(g, _shrunk)


def rewrite_masks(
    g: Editor, build: Callable[[Graph, Builder], Replacement], applies_to: Callable[[Node], bool] = lambda _: True
) -> None:
    """One replacement for each graph that has such a Softmax."""
    for graph in graphs(g.model.graph):
        softmaxes = (node for node in graph if op(node) == "Softmax" and node not in g.erased and applies_to(node))
        if (first := next(softmaxes, None)) is not None:
            g.rewrite(first, functools.partial(build, graph, g))


def repaired(graph: Graph, g: Builder) -> Replacement:
    plan = _repair_plan(*_survey(graph))
    require(plan.softmaxes, "no mask has ruined a scale")
    replaced = rebuild(plan, g)
    old = min(plan.spans[operand(node)].hidden for node in plan.softmaxes)
    new = -max(map(abs, plan.levels.values()))
    g.tell(
        f"Repaired the attention mask of {_listed(plan.softmaxes)}: its constant {old:.3g} had ruined the scales of "
        f"the scores, and is now {new:.0f}. This changes the results on purpose"
    )
    return replaced


def _shrunk(graph: Graph, g: Builder) -> Replacement:
    spans, masked = _survey(graph)
    chosen = [node for node, span in masked.items() if span.hidden <= -FLOAT16_MAX and not span.is_squeezed]
    plan = make_plan(spans, dict.fromkeys(chosen, _FLOAT16_MASK))
    require(plan.softmaxes, "no mask overflows float16")
    return rebuild(plan, g)


def ruined_masks(model: ir.Model) -> list[str]:
    """The names of the masked scores whose scale a mask's constant has ruined, whether or not it can be repaired."""
    found = []
    for graph in graphs(model.graph):
        if any(op(node) == Q for node in graph):
            spans, masked = _survey(graph)
            unbounded = [node for node, span in masked.items() if span.is_squeezed and math.isinf(span.width)]
            ruined = [*_repair_plan(spans, masked).softmaxes, *(node for node in unbounded if op(node) == "Softmax")]
            found += [_scores(node).name or label(node) for node in ruined]
    return found


def _survey(graph: Graph) -> tuple[dict[Value, Span], dict[Node, Span]]:
    """The spans, and the Softmax nodes and tests for zero that read a masked value, with the span of that."""
    sinks = [node for node in graph if (op(node) == "Softmax" or tests_for_zero(node)) and use_count(node.outputs[0])]
    spans, masked = trace(sinks), {}
    for node in sinks:
        span = min((spans[value] for value in inputs(node)), key=lambda span: span.hidden)
        if span.hidden < 0 and not span.all_hidden and not _shifts_whole_rows(node, spans):
            masked[node] = span
    return spans, masked


def _shifts_whole_rows(sink: Node, spans: dict[Value, Span]) -> bool:
    """Whether the huge term is added alike all along the axis of a Softmax, and so hides nothing."""
    value = operand(sink)
    with contextlib.suppress(Unproved):
        require(op(sink) == "Softmax", "the node is not a Softmax")
        axis = axis_of(sink) - rank(value) if opset(sink) >= SOFTMAX_HAS_ONE_AXIS else -1
        require(rank(value) and shape(value)[axis] != 1, "the Softmax has only one element in a row")
        for _ in range(_FURTHEST_SUM):
            if rank(value) < -axis or shape(value)[axis] == 1:
                return True
            value, axis = _step_back(value, axis, spans)
    return False


def _step_back(value: Value, axis: int, spans: dict[Value, Span]) -> tuple[Value, int]:
    """The one input that brings the hidden entries, and which of its axes this one is, counted from the back."""
    node = producer(value, *_KEEP_ROWS)
    sources = followed_inputs(node)
    require(all(source in spans for source in sources), "an input was not traced")
    carriers = [source for source in sources if spans[source].hidden]
    if op(node) in ("Clip", "Max"):
        carriers = [source for source in carriers if not spans[source].all_hidden]  # The other is the floor.
    require(len(carriers) == 1, "several inputs bring a mask, or none")
    require(
        op(node) != "Mul" or any(spans[source].fill for source in sources),
        "the mask is multiplied by a computed tensor",
    )
    if op(node) in ("Concat", "Where"):
        # Else it replaces the scores.
        require(
            spans[carriers[0]].width > 0 and _chooses_whole_rows(node, axis),
            "the node replaces scores, or chooses within a row",
        )
    elif op(node) in RESHAPES:
        require(shape(carriers[0])[axis:] == shape(value)[axis:], "a reshape changes the rows")
    elif op(node) == "Gather":
        require(
            rank(carriers[0]) == rank(value) or axis_of(node) < rank(carriers[0]) + axis, "a Gather changes the rows"
        )
    return carriers[0], permutation(node)[axis] - rank(value) if op(node) == "Transpose" else axis


def _chooses_whole_rows(node: Node, axis: int) -> bool:
    first = operand(node)
    if op(node) == "Concat":
        return axis_of(node) != rank(first) + axis
    return rank(first) < -axis or shape(first)[axis] == 1


def _repair_plan(spans: dict[Value, Span], masked: dict[Node, Span]) -> Plan:
    """A plan without a Softmax if there is nothing worth a repair."""
    wanted = {
        node: span.visible.low - _MARGIN
        for node, span in masked.items()
        if (span.is_squeezed or op(node) != "Softmax") and _LEAST_GAIN * (span.width + _MARGIN) < -span.hidden
    }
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
    dq = made_by(operand(softmax), DQ)
    return operand((dq and made_by(operand(dq), Q)) or softmax)


def _listed(softmaxes: Iterable[Node]) -> str:
    first, *others = softmaxes
    return f"Softmax '{label(first)}'" + (f" and {len(others)} more" if others else "")
