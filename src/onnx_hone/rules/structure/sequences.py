"""Sequences whose length is known, which are only lists of tensors."""

from __future__ import annotations

import itertools

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.errors import require
from onnx_hone.graph.facts import constant, fixed, rank, scalar, shape
from onnx_hone.graph.nodes import attribute, axis_of, inputs, maybe_input, op, operand, positive
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.structure.slices import sliced

_LONGEST = 256  # Each insertion copies the list.


@rule("SequenceAt", exactness=EXACT)
def sequence_at(node: Node, g: Builder) -> Replacement:
    """An element of a sequence is the tensor that was put there, or a Slice or Gather of the one that was split."""
    split, position = made_by(operand(node), "SplitToSequence"), operand(node, 1)
    if split is None:
        members = _members(operand(node))
        return members[positive(scalar(position), len(members))]
    if drops_axis(split):
        require(rank(position) == 0, "its position is not a scalar")
        return g.Gather(operand(split), position, axis=axis_of(split))
    bounds = g.memo(("cuts", split), lambda: cuts_of(split))
    index = positive(scalar(position), len(bounds) - 1)
    return sliced(g, operand(split), {axis_of(split): (bounds[index], bounds[index + 1], 1)})


@rule("SequenceLength", exactness=EXACT)
def sequence_length(node: Node, g: Builder) -> Replacement:
    """The length of a sequence becomes a constant where it is known."""
    split = made_by(operand(node), "SplitToSequence")
    return g.constant(len(cuts_of(split)) - 1 if split else len(_members(operand(node))), node.outputs[0])


@rule("SequenceInsert", "SequenceErase", exactness=EXACT)
def sequence_edit(node: Node, g: Builder) -> Replacement:
    """Inserting into or erasing from a known list of tensors becomes a SequenceConstruct of the new list."""
    members = _members(operand(node))
    require(len(members) < _LONGEST, "the sequence is too long")
    apply_edit(node, members)
    require(members, "it would leave the sequence empty")
    return g.SequenceConstruct(*members)


def apply_edit(node: Node, members: list[Value]) -> None:
    """Do to the list what a SequenceInsert or SequenceErase does."""
    position = maybe_input(node, "position")
    if op(node) == "SequenceInsert":
        index = len(members) if position is None else scalar(position)
        require(abs(index) <= len(members), "the position is out of range")
        members.insert(index, operand(node, 1))
    else:
        del members[positive(-1 if position is None else scalar(position), len(members))]


@rule("ConcatFromSequence", exactness=EXACT)
def concat_from_sequence(node: Node, g: Builder) -> Replacement:
    """Joining a known list of tensors is a Concat, and joining what was split gives the tensor back."""
    axis, stacks = attribute(node, "axis"), attribute(node, "new_axis")
    if split := made_by(operand(node), "SplitToSequence"):
        x = operand(split)
        require(
            bool(stacks) == drops_axis(split), "one of the split and the join keeps the axis and the other does not"
        )
        require(positive(axis, rank(x)) == axis_of(split), "it joins along another axis than was split")
        return x
    members = _members(operand(node))
    require(members, "the sequence is empty")
    return g.Concat(*(g.Unsqueeze(member, axes=[axis]) if stacks else member for member in members), axis=axis)


def _members(sequence: Value) -> list[Value]:
    return inputs(producer(sequence, "SequenceConstruct", "SequenceEmpty"))


def drops_axis(split: Node) -> bool:
    keeps = bool(attribute(split, "keepdims"))
    # With lengths the standard ignores `keepdims`, and ONNX Runtime does not always.
    require(
        keeps or maybe_input(split, "split") is None,
        "runtimes disagree on a SplitToSequence with both lengths and keepdims=0",
    )
    return not keeps


def cuts_of(split: Node) -> list[int]:
    """Where the parts of a SplitToSequence begin, and where the last one ends."""
    lengths = maybe_input(split, "split")
    if lengths is not None and rank(lengths) == 1:
        return [0, *itertools.accumulate(constant(lengths).tolist())]
    (total,), each = fixed([shape(operand(split))[axis_of(split)]]), 1 if lengths is None else scalar(lengths)
    require(each > 0, "the length of the parts is not positive")
    return [*range(0, total, each), total]
