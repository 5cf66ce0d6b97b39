"""What a Softmax makes of a row that is hidden entirely, which a smaller constant must not change.

Under -inf the row is NaN, which a guard behind the Softmax may replace. A huge finite constant absorbs the scores that
it is added to, so the row is uniform. One like -10000 only shifts them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from onnx_ir import DataType, Graph, Node, Value

from onnx_hone.analysis.match import made_by, with_constant
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import dtype, rank
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand, subgraphs, walk
from onnx_hone.rules.masks.shifts import softmax_axes
from onnx_hone.rules.masks.span_arithmetic import Span
from onnx_hone.rules.masks.spans import HUGE, stored_numbers

# Where neighbouring floats lie this far apart, usual scores round to one of them.
_ABSORBING_GAP = 8


def absorbing_level(kind: DataType) -> float:
    """From here down a mask absorbs the scores that it is added to."""
    return -_ABSORBING_GAP / float(kind.eps)


def before_pairs(value: Value) -> Value:
    while (dq := made_by(value, DQ)) and (q := made_by(operand(dq), Q)):
        value = operand(q)
    return value


def readers_behind_pairs(value: Value) -> Iterator[Node | None]:
    """None stands for a graph's outputs."""
    yield from [None] * value.is_graph_output()
    for reader in value.consumers():
        yield from readers_behind_pairs(reader.outputs[0]) if op(reader) in (Q, DQ) else [reader]


def masked_scores(softmax: Node) -> Value:
    """The Softmax's input, as it was before its rows' maxima were subtracted."""
    difference = made_by(before_pairs(operand(softmax)), "Sub")
    subtracts_maximum = difference is not None and made_by(before_pairs(operand(difference, 1)), "ReduceMax")
    return operand(difference if difference is not None and subtracts_maximum else softmax)


def needs_floor(softmax: Node, spans: dict[Value, Span]) -> bool:
    """Whether the constant absorbs the scores of a row that may be hidden entirely."""
    scores = masked_scores(softmax)
    span = spans[scores]
    absorbs = span.has_scores and -math.inf < span.hidden <= absorbing_level(dtype(scores))
    return absorbs and not attempt(_shows_part_of_each_row, softmax, spans)


def _shows_part_of_each_row(softmax: Node, spans: dict[Value, Span]) -> bool:
    """As a stored causal mask does."""
    total = made_by(masked_scores(softmax), "Add")
    if total is None:
        return False
    scores, mask = with_constant(total)
    require(not spans[scores].hidden, "there is a second mask")
    axes = tuple(axis for axis in softmax_axes(softmax) if -axis <= rank(mask))
    return bool((np.abs(stored_numbers(mask)) < HUGE).any(axes).all())


def is_nan_test(node: Node | None) -> bool:
    return node is not None and (op(node) == "IsNaN" or (op(node) == "Equal" and node.inputs[0] is node.inputs[1]))


def nan_guards(softmax: Node) -> list[Node]:
    """The IsNaN nodes that read its result."""
    return [node for node in readers_behind_pairs(softmax.outputs[0]) if node is not None and op(node) == "IsNaN"]


def tested_for_nan(main: Graph) -> set[Value]:
    """The values whose NaN may reach a test for it. One that a Where replaces gets no further."""
    pending, found = [operand(node) for node in walk(main) if is_nan_test(node)], set()
    while pending:
        value = pending.pop()
        if value not in found and (node := value.producer()) is not None:
            found.add(value)
            pending += inputs(node)[1:2] if _replaces_nan(node) else inputs(node)
            pending += [result for body in subgraphs(node) for result in body.outputs]
    return found


def has_other_nan_tests(softmax: Node, tested: set[Value]) -> bool:
    """Whether its NaN may reach a test other than its `nan_guards`."""
    readers = list(readers_behind_pairs(softmax.outputs[0]))
    if None in readers and softmax.outputs[0] in tested and not nan_guards(softmax):  # It leaves a subgraph.
        return True
    others = (node for node in readers if node is not None and op(node) != "IsNaN" and not _replaces_nan(node))
    return any(is_nan_test(node) or not tested.isdisjoint(node.outputs) for node in others)


def _replaces_nan(node: Node) -> bool:
    test = made_by(operand(node), "IsNaN") if op(node) == "Where" else None
    return test is not None and operand(test) is node.inputs[2]
