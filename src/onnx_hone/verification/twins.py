"""What no input exercises is equal all the same if both models compute it by the same nodes from equal tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import attempt
from onnx_hone.graph.facts import facts
from onnx_hone.graph.nodes import attribute, number, op, operand, reads, walk


def frontier(name: str | None, first: ir.Model, second: ir.Model) -> list[Value | None]:
    """The tensors from which both models compute this one by the same nodes. Inputs and equal constants are left out.

    None stands for one that the models do not name alike, and for this one if its own nodes differ.
    """
    ends = [value for model in (first, second) for node in model.graph for value in node.outputs if value.name == name]
    if len(ends) != 2:
        return [None]
    found, seen, pending = list[Value | None](), set(), [(ends[0], ends[1])]
    while pending:
        ours, theirs = pair = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if (operands := _operand_pairs(_origin(ours), _origin(theirs))) is not None:
            pending += operands
        else:
            found.append(None if ours is ends[0] else _shared(ours, theirs))
    return found


def suppression_settings(model: ir.Model) -> set[tuple[object, ...]]:
    """Of each NonMaxSuppression. Few boxes come near its thresholds, so equal results say little about those."""
    nodes = (node for node in walk(model.graph) if op(node) == "NonMaxSuppression")
    limits = ("max_output_boxes_per_class", "iou_threshold", "score_threshold")
    return {(attribute(node, "center_point_box"), *(attempt(number, node, n, 0) for n in limits)) for node in nodes}


def _aliases(value: Value) -> Iterator[Value]:
    yield value
    while (producer := value.producer()) is not None and op(producer) == "Identity":
        yield (value := operand(producer))


def _origin(value: Value) -> Value:
    return list(_aliases(value))[-1]


def _shared(ours: Value, theirs: Value) -> Value | None:
    names = {value.name for value in _aliases(theirs) if not value.is_graph_input()}
    return next((value for value in _aliases(ours) if value.name in names and not value.is_graph_input()), None)


def _operand_pairs(ours: Value, theirs: Value) -> list[tuple[Value, Value]] | None:
    """What must be equal for these two to be, or None if they are not made alike."""
    if _are_constants(ours, theirs):
        return [] if _are_equal_constants(ours, theirs) else None
    first, second = ours.producer(), theirs.producer()
    if first is None or second is None:
        return [] if first is second and ours.name == theirs.name else None
    if ours.index() != theirs.index() or form_of(first) != form_of(second):
        return None
    pairs = list(zip(reads(first), reads(second), strict=True))
    outer = [(a, b) for a, b in pairs if a.graph is first.graph or b.graph is second.graph]
    return None if any(_are_constants(a, b) and not _are_equal_constants(a, b) for a, b in outer) else outer


def form_of(node: Node) -> Hashable:
    attributes = (ir.serde.serialize_attribute(node.attributes[name]) for name in sorted(node.attributes))
    return node.op_identifier(), *(value is None for value in node.inputs), *(a.SerializeToString() for a in attributes)


def _are_constants(*values: Value) -> bool:
    return all(facts(value).tensor is not None for value in values)


def _are_equal_constants(ours: Value, theirs: Value) -> bool:
    first, second = facts(ours).tensor, facts(theirs).tensor
    assert first is not None and second is not None
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    is_text = first.dtype == ir.DataType.STRING
    return bool((first.numpy() == second.numpy()).all()) if is_text else first.tobytes() == second.tobytes()
