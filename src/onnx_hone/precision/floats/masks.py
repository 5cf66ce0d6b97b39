"""Bring attention masks into the range of float16. A row that is hidden entirely gives what it gave."""

from __future__ import annotations

import functools

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import fixed, maybe_shape, rank, shape
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import axis_of, inputs, maybe_input, op, operand
from onnx_hone.precision.floats.extremes import FUSED_ATTENTION, Extremes, query_heads
from onnx_hone.precision.floats.hazards import LARGEST
from onnx_hone.precision.floats.slots import FLOAT, is_float32
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement
from onnx_hone.rules.attention.bias import compress_low_end, other_operand
from onnx_hone.rules.attention.hidden_rows import may_hide_a_row, without_hidden_queries
from onnx_hone.rules.attention.recognition import scores_of
from onnx_hone.rules.masks.hidden_rows import absorbing_level
from onnx_hone.rules.masks.passes import shrink_mask
from onnx_hone.rules.masks.spans import HUGE, trace
from onnx_hone.rules.sharing import common_subexpression

_LARGEST_SCORE = 2000  # Smaller masks hide scores up to here.
_ABSORBING = absorbing_level(FLOAT)
_BIAS = {"Attention": 3, "com.microsoft.Attention": 5, "com.microsoft.MultiHeadAttention": 5}
_CARRY_MASKS = MOVEMENT | {"Add", "Cast", "Concat", "Max", "Min", "Mul", "Sub", "Where"}


def level_shifted_rows(g: Editor) -> None:
    """A mask such as -10000 only shifts a row that it hides entirely. In float16 it would round those scores away."""
    nodes = g.begin_sweep()
    for node in nodes:
        if op(node) == "Softmax" or op(node) in FUSED_ATTENTION:
            g.rewrite(node, functools.partial(_with_level_rows, node, g))
    _share_new_nodes(set(nodes), g)


def _share_new_nodes(old: set[Node], g: Editor) -> None:
    """Layers have one mask. A copy for each would count as often when the Casts are placed, and in the report."""
    for node in g.begin_sweep():
        if node not in old:
            g.rewrite(node, functools.partial(common_subexpression.function, node, g), is_step=False)
    g.settle()


def _with_level_rows(attention: Node, g: Editor) -> Replacement:
    """The greatest of each row is taken off the mask, which a Softmax does not see."""
    reader, index = _last_mask(attention) if op(attention) == "Softmax" else (attention, _BIAS[op(attention)])
    require(is_float32(maybe_input(reader, index)), "it has no mask in float32")
    expand = made_by(operand(reader, index), "Expand")
    small = operand(expand) if expand else operand(reader, index)
    require(_ABSORBING < trace([reader])[operand(reader, index)].deepest < 0, "its mask does more than shift a row")
    require(rank(small) and may_hide_a_row(small, -HUGE), "its mask hides no row entirely")
    level, operands = g.Sub(small, g.ReduceMax(small, axes=[rank(small) - 1])), list(reader.inputs)
    operands[index] = g.like(expand, level) if expand else level
    return dict(zip(reader.outputs, g.copy(reader, *operands), strict=True))


def _last_mask(softmax: Node) -> tuple[Node, int]:
    """The Add in front of the Softmax, and which of its inputs is the mask."""
    _, steps = scores_of(softmax)
    if not steps or op(steps[-1].node) != "Add" or use_count(operand(softmax)) != 1:
        raise Unproved("no mask is added just for it")
    require(axis_of(softmax) == rank(operand(softmax)) - 1, "its Softmax is not over the keys")
    return steps[-1].node, steps[-1].node.inputs.index(other_operand(steps[-1]))


def fit_masks(extremes: Extremes, g: Editor) -> set[Value]:
    """Returns the masks that come from float inputs, with what is made of them. Those are left as they are."""
    nodes = g.begin_sweep()
    attentions = [found for node in nodes if op(node) == "Softmax" and (found := attempt(scores_of, node))]
    scores = [extremes.ranges.get(product.result, Range(0, 0)) for product, _ in attentions]
    given: set[Value] = set()
    for _, steps in attentions:
        for index, step in enumerate(steps):
            if op(step.node) in ("Add", "Sub") and (way := _from_input(other_operand(step))):
                given |= way | {later.node.outputs[0] for later in steps[index:]}
    for node in nodes:
        if op(node) in _BIAS and is_float32(bias := maybe_input(node, _BIAS[op(node)])):
            given |= _from_input(bias)
            if extremes.inner_peaks.get(node, 0) < LARGEST / 4:
                g.rewrite(node, functools.partial(_with_fitting_bias, node, extremes, g))
    _share_new_nodes(set(nodes), g)
    if all(found.magnitude <= _LARGEST_SCORE for found in scores):
        shrink_mask.function(g)
    return given


def _from_input(mask: Value | None) -> frozenset[Value]:
    """The values on the ways from float inputs of the model to this one."""

    @functools.cache
    def way_to(value: Value) -> frozenset[Value]:
        node = value.producer()
        if node is None:
            return frozenset([value] if value.is_graph_input() else [])
        sources = filter(is_float32, inputs(node)) if op(node) in _CARRY_MASKS else ()
        earlier = frozenset[Value]().union(*map(way_to, sources))
        return earlier and earlier | {value}

    return frozenset() if mask is None else way_to(mask)


def _with_fitting_bias(node: Node, extremes: Extremes, g: Editor) -> Replacement:
    """Numbers below -8192 are drawn in to no less than -16384, and -infinity stays."""
    index = _BIAS[op(node)]
    expand = made_by(operand(node, index), "Expand")
    small = operand(expand) if expand else operand(node, index)
    lowest = g.memo("ranges", Ranges).of(small).low
    require(lowest < -LARGEST, "its bias fits")
    fitting = compress_low_end(small, -LARGEST / 2 / float(FLOAT.min), -LARGEST / 2, g)
    operands = list(node.inputs)
    operands[index] = g.like(expand, fitting) if expand else fitting
    if op(node) in FUSED_ATTENTION and lowest <= _ABSORBING and may_hide_a_row(small, _ABSORBING):
        operands[0] = _without_hidden_queries(node, small, g)
    outputs = g.copy(node, *operands)

    seen = Range(-LARGEST, max(extremes.ranges.get(small, Range(0, 0)).high, 0))
    extremes.ranges.update({value: seen for value in (fitting, operands[index]) if value is not None})
    extremes.fitted.add(fitting)
    pairs = [(operand(node), operands[0]), *zip(node.outputs, outputs, strict=True)]
    extremes.ranges.update({new: extremes.ranges[old] for old, new in pairs if new and old in extremes.ranges})
    return outputs


def _without_hidden_queries(node: Node, bias: Value, g: Editor) -> Value:
    query = operand(node)
    require(len(maybe_shape(query) or ()) in (3, 4), "its queries are packed")
    zeros = g.constant(0, query)
    if op(node) != "Attention" and (own := maybe_input(node, 3)) is not None:  # The operator adds it to the query.
        (width,) = fixed(shape(query)[2:])
        zeros = g.computed(lambda vector: -vector[:width], own, dtype=FLOAT, shape=[width])
    return without_hidden_queries(query, zeros, bias, query_heads(node), g)
