"""The passes on attention masks. Each deals with all the masks of a graph at once, since layers share them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import FLOAT16_MAX
from onnx_hone.graph.nodes import DQ, Q, graphs, inputs, label, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import LOSSY, Replacement
from onnx_hone.rules.masks.hidden_rows import has_other_nan_tests, nan_guards, tested_for_nan
from onnx_hone.rules.masks.plan import Plan, make_plan
from onnx_hone.rules.masks.rebuild import rebuild, tests_for_zero
from onnx_hone.rules.masks.shifts import shifts_whole_rows
from onnx_hone.rules.masks.span_arithmetic import Span
from onnx_hone.rules.masks.spans import trace

# A score this far below the others gets a weight of 2e-9.
_MARGIN = 20.0
# And one this far below gets none at all in float32, which a Log can tell apart.
_UNDERFLOW_MARGIN = 105.0
# A repair must make some scale this many times finer.
_LEAST_GAIN = 4.0
# Several of these sum within float16, and a 16-bit scale that covers it still resolves the scores.
_FLOAT16_MASK = -4096.0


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
    wanted = {
        node: min(_FLOAT16_MASK, 2 * span.visible.low if span.visible.is_bounded else 0)
        for node, span in masked.items()
        if span.hidden <= -FLOAT16_MAX and not span.is_squeezed
    }
    require(any(op(node) == "Softmax" for node in wanted), "no mask overflows float16")
    if infinite := [node for node in wanted if op(node) == "Softmax" and math.isinf(masked[node].deepest)]:
        tested = tested_for_nan(g.model.graph)
        for node in infinite:
            # A new guard could not tell the rows that were NaN from those under a finite constant.
            if has_other_nan_tests(node, tested) or (nan_guards(node) and math.isfinite(masked[node].hidden)):
                del wanted[node]
    plan = make_plan(spans, {node: level for node, level in wanted.items() if level > -FLOAT16_MAX / 2})
    require(plan.softmaxes, "a later node tests for the NaN of a hidden row, or the scores leave the mask no room")
    if unbounded := [node for node in plan.softmaxes if not masked[node].visible.is_bounded]:
        g.tell(
            f"Shrank the mask of {_listed(unbounded)} to {_FLOAT16_MASK:.0f}, to fit float16. It hides scores that lie "
            f"within {-_FLOAT16_MASK / 2 - _MARGIN:.0f} of 0; if they can be larger, pass --skip shrink_mask"
        )
    return rebuild(plan, g)


def masked_softmaxes(graph: Graph) -> list[Node]:
    """Those of a float graph whose scores a huge constant hides."""
    return [node for node in _survey(graph)[1] if op(node) == "Softmax"]


def shrunk_to(graph: Graph, levels: dict[Node, float], g: Builder) -> Replacement:
    """The masks of these Softmax nodes with other constants."""
    spans, masked = _survey(graph)
    tests = {node: min(levels.values()) for node in masked if op(node) != "Softmax"}
    return rebuild(make_plan(spans, tests | levels), g)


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
        is_masked = span.hidden < 0 and not span.all_hidden
        if is_masked and not (op(node) == "Softmax" and shifts_whole_rows(node, spans)):
            masked[node] = span
    return spans, masked


def _repair_plan(spans: dict[Value, Span], masked: dict[Node, Span]) -> Plan:
    """A plan without a Softmax if there is nothing worth a repair."""
    wanted = {
        node: span.visible.low - _margin(node)
        for node, span in masked.items()
        if (span.is_squeezed or op(node) != "Softmax") and _LEAST_GAIN * (span.width + _MARGIN) < -span.hidden
    }
    plan = make_plan(spans, wanted)
    return plan if any(_gain(value, plan) >= _LEAST_GAIN for value in plan.levels) else make_plan(spans, {})


def _margin(sink: Node) -> float:
    weights = sink.outputs[0]
    is_rounded = all(op(reader) == Q for reader in weights.consumers())
    return _MARGIN if is_rounded or not comes_near_a_pole(weights) else _UNDERFLOW_MARGIN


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
