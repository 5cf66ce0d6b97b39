"""Bring attention masks into the range of float16. A row that is hidden entirely gives what it gave."""

from __future__ import annotations

import functools

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import constant, fixed, is_constant, maybe_shape, rank, shape
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import inputs, maybe_input, op, operand
from onnx_hone.precision.floats.extremes import FUSED_ATTENTION, Extremes
from onnx_hone.precision.floats.hazards import LARGEST
from onnx_hone.precision.floats.slots import FLOAT, is_float32
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement
from onnx_hone.rules.attention.bias import drawn_in, other_operand
from onnx_hone.rules.attention.recognition import scores_of
from onnx_hone.rules.masks.passes import shrink_mask

_LARGEST_SCORE = 2000  # Smaller masks hide scores up to here.
_ABSORBING = -1e9  # In float32 a row of masks this low is even, whatever its scores.
_BIAS = {"Attention": 3, "com.microsoft.Attention": 5, "com.microsoft.MultiHeadAttention": 5}
_CARRY_MASKS = MOVEMENT | {"Add", "Cast", "Concat", "Max", "Min", "Mul", "Sub", "Where"}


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
    g.settle()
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
    fitting = drawn_in(small, -LARGEST / 2 / float(FLOAT.min), -LARGEST / 2, g)
    operands = list(node.inputs)
    operands[index] = g.like(expand, fitting) if expand else fitting
    if op(node) in FUSED_ATTENTION and lowest <= _ABSORBING and _may_hide_a_row(small):
        operands[0] = _without_hidden_queries(node, small, g)
    outputs = g.copy(node, *operands)

    seen = Range(-LARGEST, max(extremes.ranges.get(small, Range(0, 0)).high, 0))
    extremes.ranges.update(dict.fromkeys((fitting, operands[index]), seen))
    pairs = [(operand(node), operands[0]), *zip(node.outputs, outputs, strict=True)]
    extremes.ranges.update({new: extremes.ranges[old] for old, new in pairs if new and old in extremes.ranges})
    return outputs


def _may_hide_a_row(bias: Value) -> bool:
    return not is_constant(bias) or bool((constant(bias) <= _ABSORBING).all(-1).any())


def _without_hidden_queries(node: Node, bias: Value, g: Editor) -> Value:
    """A smaller mask does not absorb the scores. A query of zeros makes its row even all the same."""
    query = operand(node)
    require(len(maybe_shape(query) or ()) in (3, 4), "its queries are packed")
    full = bias if rank(bias) == 4 else g.Unsqueeze(bias, axes=list(range(4 - rank(bias))))
    peaks = g.ReduceMax(full, axes=[3]) if rank(query) == 4 else g.Squeeze(g.ReduceMax(full, axes=[1, 3]), axes=[1])
    zeros = g.constant(0, query)
    if op(node) != "Attention" and (own := maybe_input(node, 3)) is not None:  # The operator adds it to the query.
        (width,) = fixed(shape(query)[2:])
        zeros = g.computed(lambda vector: -vector[:width], own, dtype=FLOAT, shape=[width])
    return g.Where(g.Greater(peaks, g.constant(_ABSORBING, peaks)), query, zeros)
