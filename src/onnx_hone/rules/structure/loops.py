"""Loops that build a sequence only to have it stacked."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import edges
from onnx_hone.graph.declared import corrected_shape
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import dtype, rank, static_shape
from onnx_hone.graph.nodes import attribute, maybe_input, operand, positive, values
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_FIRST_CARRIED = 2  # A Loop's inputs, and its body's, start with the trips and the condition.


@rule("ConcatFromSequence", exactness=EXACT)
def stacking_loop(join: Node, g: Builder) -> Replacement:
    """A Loop that appends one tensor to a sequence on each trip, only to have them joined, uses a scan output."""
    sequence = operand(join)
    loop, index = producer(sequence, "Loop", alone=True), sequence.index()
    assert index is not None
    require(loop.graph is join.graph, "the Loop is in another graph")
    require(made_by(maybe_input(loop, _FIRST_CARRIED + index), "SequenceEmpty"), "the sequence may not start empty")
    member = operand(_appending(attribute(loop, "body"), index), 1)
    body = _truly_declared_body(loop, g)
    _stack_instead(body, index)
    operands = [value for place, value in enumerate(loop.inputs) if place != _FIRST_CARRIED + index]
    *others, stacked = g.ops("Loop", *operands, count=len(loop.outputs), body=body)
    kept = [value for value in loop.outputs if value is not sequence]
    return {join.outputs[0]: _joined(join, stacked, member, g), **dict(zip(kept, others, strict=True))}


def _appending(body: ir.Graph, index: int) -> Node:
    """The node that appends to the carried sequence, which nothing else may touch."""
    before, after = body.inputs[_FIRST_CARRIED + index], body.outputs[1 + index]
    insert = made_by(after, "SequenceInsert")
    if insert is None or sole_reader(before) is not insert or use_count(after) > 1 or body.outputs.count(after) > 1:
        raise Unproved("the Loop does more with the sequence than to append one tensor")
    require(maybe_input(insert, "position") is None, "the Loop does not append at the end")
    return insert


def _truly_declared_body(loop: Node, g: Builder) -> ir.Graph:
    """A copy without false shapes, from which onnx would infer a false one for the stack."""
    body = attribute(loop, "body")
    copy, has_stack = g.clone(body), len(loop.outputs) > len(loop.inputs[_FIRST_CARRIED:])
    for value, copied in zip(values(body), values(copy), strict=True):
        if (corrected := corrected_shape(value)) is not None:
            require(not has_stack, "its body declares a false shape, on which that of an empty stack depends")
            copied.shape = corrected
    return copy


def _stack_instead(body: ir.Graph, index: int) -> None:
    insert = _appending(body, index)
    member, name = operand(insert, 1), insert.outputs[0].name
    result = Value(name=name, type=ir.TensorType(dtype(member)))
    body.insert_before(
        insert, Node("", "Identity", [member], outputs=[result], version=insert.version, name=insert.name)
    )
    body.outputs.pop(1 + index)
    body.outputs.append(result)
    edges.detach(insert)
    body.remove(insert)
    body.inputs.pop(_FIRST_CARRIED + index)


def _joined(join: Node, stacked: Value, member: Value, g: Builder) -> Value:
    axis, has_new_axis = attribute(join, "axis"), attribute(join, "new_axis")
    axis = positive(axis, rank(member) + bool(has_new_axis)) if axis else 0  # Along axis 0 the rank need not be known.
    if axis:
        stacked = g.Transpose(stacked, perm=[*range(1, axis + 1), 0, *range(axis + 1, rank(member) + 1)])
    if has_new_axis:
        return stacked
    sizes = static_shape(member)  # Free ones may differ from trip to trip.
    require(sizes and all(sizes), "the tensors are scalars, or empty")
    return g.Reshape(stacked, shape=[*sizes[:axis], -1, *sizes[axis + 1 :]])
