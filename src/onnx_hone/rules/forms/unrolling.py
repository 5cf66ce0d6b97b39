"""Loops of known length and sequences of known members, written out."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx_ir import DataType, Graph, Node, SequenceType, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import called, elements, fixed, is_constant, rank, scalar, shape
from onnx_hone.graph.kinds import is_random
from onnx_hone.graph.nodes import attribute, axis_of, inputs, maybe_input, op, operand, opset, positive, subgraphs, walk
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.structure import sequences
from onnx_hone.rules.structure.slices import computed_parts, sliced

_MOST_NODES = 20_000
_TOO_LONG = f"written out, it would have more than {_MOST_NODES} nodes"
_EDITS = ("SequenceInsert", "SequenceErase", "Identity")
_READERS = ("ConcatFromSequence", "SequenceAt", "SequenceLength")
_MAKERS = ("SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap", "SplitToSequence")


@rule("Loop", exactness=EXACT, keeps_units=False)
def unroll_loop(loop: Node, g: Builder) -> Replacement:
    """A Loop whose number of trips follows from constants becomes a copy of its body for each."""
    trips, condition, body = maybe_input(loop, 0), maybe_input(loop, 1), attribute(loop, "body")
    require(trips is None or is_constant(trips), "its number of trips is not a constant")
    require(condition is None or is_constant(condition), "its condition is not known at the start")
    most = _MOST_NODES if trips is None else scalar(trips)
    # ONNX Runtime gives the counter and the condition the rank that the body declares for them.
    counter, flag = (() if value.shape is not None and not len(value.shape) else (1,) for value in body.inputs[:2])
    require(all(v.shape is not None or not use_count(v) for v in body.inputs[:2]), "its counter has no declared rank")
    carried = [operand(loop, index) for index in range(2, len(loop.inputs))]
    stacks: list[list[Value]] = []
    stages = zip(carried, body.inputs[2:], loop.outputs, strict=False)
    require(all(x.type == y.type == (z.type or y.type) for x, y, z in stages), "a carried value changes type")
    goes_on, room = condition is None or scalar(condition), _room_for(body)
    require(not goes_on or most <= room or _may_stop(body), _TOO_LONG)
    while goes_on and (trip := len(stacks)) < most:
        require(trip < room, _TOO_LONG)
        state = g.constant([trip] if counter else trip, DataType.INT64), g.constant([True] if flag else True)
        verdict, *results = g.inline(body, [*state, *carried])
        carried = results[: len(carried)]
        stacks.append(results[len(carried) :])
        goes_on = trip + 1 == most or attempt(lambda value: elements(value).item(), verdict)
        require(goes_on is not None, "its body may end it early")
        require(goes_on or condition, "runtimes disagree on whether a body can end a Loop that has no condition")
    return [*carried, *(stacked(rows, 0, g) for rows in zip(*stacks, strict=True))]


@rule("Scan", exactness=EXACT, keeps_units=False)
def unroll_scan(scan: Node, g: Builder) -> Replacement:
    """A Scan along an axis of fixed size becomes a copy of its body for each step."""
    require(opset(scan) >= 9, "it has the batch axis of opset 8")
    body, count = attribute(scan, "body"), attribute(scan, "num_scan_inputs")
    carried, scanned, stacks = inputs(scan)[:-count], inputs(scan)[-count:], []
    axes = list(map(positive, attribute(scan, "scan_input_axes", [0] * count), map(rank, scanned)))
    (length,) = fixed([shape(scanned[0])[axes[0]]])
    require(length <= _room_for(body), _TOO_LONG)
    sources = list(zip(scanned, axes, attribute(scan, "scan_input_directions", [0] * count), strict=True))
    for step in range(length):
        rows = [g.Gather(x, indices=length - 1 - step if back else step, axis=axis) for x, axis, back in sources]
        results = g.inline(body, [*carried, *rows])
        carried = results[: len(carried)]
        stacks.append(results[len(carried) :])
    ways = (attribute(scan, name, itertools.repeat(0)) for name in ("scan_output_axes", "scan_output_directions"))
    outputs = zip(zip(*stacks, strict=True), *ways, strict=False)
    return [*carried, *(stacked(rows[::-1] if back else rows, axis, g) for rows, axis, back in outputs)]


@rule(*_READERS, *_MAKERS, exactness=EXACT, keeps_units=False)
def sequence_to_tensors(node: Node, g: Builder) -> Replacement:
    """What is read from a sequence whose members are known is computed from those, which removes the sequence."""
    reader = node if op(node) in _READERS else _next_reader(node)
    members, result = _members(operand(reader), g), reader.outputs[0]
    if op(reader) == "SequenceLength":
        return {result: g.constant(len(members), result)}
    require(members, "the sequence is empty")
    if op(reader) == "ConcatFromSequence":
        axis = attribute(reader, "axis")
        return {result: stacked(members, axis, g) if attribute(reader, "new_axis") else g.Concat(*members, axis=axis)}
    position = operand(reader, 1)
    if is_constant(position):
        return {result: members[positive(scalar(position), len(members))]}
    require(len(set(map(shape, members))) == 1, "the position is computed, and the members may differ in shape")
    require(rank(position) == 0, "the position is not a scalar")
    return {result: g.Gather(stacked(members, 0, g), position, axis=0)}


def stacked(members: Sequence[Value], axis: int, g: Builder) -> Value:
    return g.Concat(*(g.Unsqueeze(member, axes=[axis]) for member in members), axis=axis)


def _may_stop(body: Graph) -> bool:
    goes_on = body.outputs[0]
    while identity := made_by(goes_on, "Identity"):
        goes_on = operand(identity)
    return goes_on is not body.inputs[1] and not (is_constant(goes_on) and scalar(goes_on))


def _room_for(body: Graph) -> int:
    """How many copies of it may be made."""
    require(not any(map(is_random, walk(body))), "its body draws random numbers, and copies of it may draw the same")
    return _MOST_NODES // (_written_size(body) + 1)


def _written_size(body: Graph) -> int:
    """Its number of nodes once the Loops in it are written out too."""

    def trips(node: Node) -> int:
        is_counted = op(node) == "Loop" and is_constant(maybe_input(node, 0)) and not _may_stop(attribute(node, "body"))
        return max(scalar(operand(node)), 1) if is_counted else 1

    return sum(1 + trips(node) * sum(map(_written_size, subgraphs(node))) for node in body)


def _next_reader(node: Node) -> Node:
    """A node that takes a tensor from the sequence, or from one that is made of it."""
    while op(node) not in _READERS:
        sequence = next(filter(use_count, node.outputs), node.outputs[0])
        require(not sequence.is_graph_output(), "the sequence is an output of its graph")
        require(sequence.consumers(), "nothing reads the sequence")
        reader = sequence.consumers()[0]
        require(reader.graph is node.graph, "a subgraph reads the sequence")
        require(op(reader) in (*_READERS, *_EDITS, "SequenceMap"), f"a {op(reader)} takes the sequence")
        node = reader
    return node


def _members(sequence: Value, g: Builder) -> list[Value]:
    edits = []
    while edit := made_by(sequence, *_EDITS):
        edits.append(edit)
        sequence = operand(edit)
    members = _first_members(sequence, g)
    for edit in reversed(edits):
        if op(edit) != "Identity":
            sequences.apply_edit(edit, members)
    return members


def _first_members(sequence: Value, g: Builder) -> list[Value]:
    node = made_by(sequence, "SequenceConstruct", "SequenceEmpty", "SequenceMap", "SplitToSequence")
    if node is None:
        origin = op(sequence.producer())
        raise Unproved(f"the sequence {called(sequence)} comes from {f'a {origin}' if origin else 'outside its graph'}")
    if op(node) == "SplitToSequence":
        x, axis, lengths = operand(node), axis_of(node), maybe_input(node, "split")
        if lengths is not None and not is_constant(lengths) and rank(lengths) == 1 and not sequences.drops_axis(node):
            return computed_parts(x, axis, lengths, g)
        cuts = sequences.cuts_of(node)
        require(len(cuts) <= _MOST_NODES, "the sequence is too long")
        if sequences.drops_axis(node):
            return [g.Gather(x, indices=index, axis=axis) for index in cuts[:-1]]
        return [sliced(g, x, {axis: (start, end, 1)}) for start, end in itertools.pairwise(cuts)]
    if op(node) != "SequenceMap":
        return inputs(node)
    body, lists = attribute(node, "body"), {x: _members(x, g) for x in inputs(node) if type(x.type) is SequenceType}
    require(operand(node) in lists and len(set(map(len, lists.values()))) == 1, "its sequences differ in length")
    length = len(lists[operand(node)])
    require(length <= _room_for(body), _TOO_LONG)
    calls = ([lists[x][index] if x in lists else x for x in inputs(node)] for index in range(length))
    return [g.inline(body, arguments)[node.outputs.index(sequence)] for arguments in calls]
