"""Compute and store each thing once, and nothing that is not needed."""

from __future__ import annotations

from collections.abc import Hashable

from onnx_ir import Attr, AttributeType, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import byte_size, constant, is_constant
from onnx_hone.graph.kinds import COMMUTATIVE, CONTROL_FLOW, is_deterministic, is_random
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand
from onnx_hone.graph.schemas import signature_of
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.constants import ConstantPool, array_tensor, new_constant
from onnx_hone.rewrite.rule import ANY, EXACT, Replacement, rule

_PLAIN = frozenset((AttributeType.INT, AttributeType.INTS, AttributeType.STRING, AttributeType.STRINGS))
# An Identity that is left names a graph output, so another would take its place.
_NEVER_SHARED = frozenset((DQ, "Constant", "Identity", *CONTROL_FLOW))
_DEEPEST_UNIT = 2  # A Q, a clamp, an operator.


@rule(ANY, exactness=EXACT, otherwise="one of its outputs is read")
def dead_node(node: Node, g: Builder) -> Replacement:
    """A node is removed if nothing reads its outputs."""
    return None if any(map(use_count, node.outputs)) else {}


@rule(ANY, exactness=EXACT, otherwise="none of its constants equals an earlier one")
def share_constants(node: Node, g: Builder) -> Replacement:
    """Equal constants become one."""
    shared = {}
    operands = inputs(node)[1:] if op(node) == DQ else inputs(node)  # `share_codes` looks after the codes.
    for value in operands:
        if value.producer() is None and is_constant(value) and not value.is_graph_output():
            first = g.constants.stand_in(value)
            if first is not value:
                shared[value] = first
    return shared or None


@rule(DQ, exactness=EXACT)
def share_codes(dq: Node, g: Builder) -> Replacement:
    """Equal quantized constants become one, and no two DQs with different parameters read the same codes.

    Qualcomm's compiler keeps one scale for each tensor, and silently computes with the wrong one otherwise.
    """
    codes = operand(dq)
    require(codes.producer() is None and all(map(is_constant, inputs(dq))), "its inputs are not all initializers")
    chosen: dict[Hashable, Value] = g.memo("codes", dict)
    taken: set[Value] = g.memo("taken codes", set)
    pool = g.memo("pool of codes", ConstantPool)  # In the common pool, codes would come to stand for zero points.
    key = (*map(pool.first_equal, inputs(dq)), _attributes_key(dq))
    if key not in chosen:
        require(
            codes not in taken or g.can_afford(byte_size(codes)), "a copy of the codes would make the file too large"
        )
        chosen[key] = new_constant(array_tensor(constant(codes))) if codes in taken else codes
        taken.add(chosen[key])
    if chosen[key] is codes:
        raise Unproved("no earlier DQ has equal codes")
    return g.like(dq, chosen[key])


@rule(ANY, exactness=EXACT, otherwise="no earlier node that may be shared computes the same")
def common_subexpression(node: Node, g: Builder) -> Replacement:
    """Two nodes, or two node units, that compute the same from the same inputs become one."""
    if not _is_shareable(node):
        return None
    seen: dict[Hashable, Node] = g.memo("subexpressions", dict)
    key = _key(node)
    twin = seen.setdefault(key, node)
    if twin is node:
        return None
    if not any(map(use_count, twin.outputs)) or _key(twin) != key:  # It was edited or erased since.
        seen[key] = node
        return None
    return twin.outputs


def _is_shareable(node: Node) -> bool:
    name = op(node)
    if name in _NEVER_SHARED:
        return False
    if name == Q or not node.domain:
        return signature_of(node) is not None and not is_random(node) and not node.overload
    return is_deterministic(node)


def _key(node: Node, depth: int = _DEEPEST_UNIT) -> Hashable:
    name, operands = op(node), list(map(_value_key, node.inputs))
    if depth and (name == Q or (name in ("Relu", "Clip") and depth < _DEEPEST_UNIT)):
        operands[0] = _unit_key(node, depth) or operands[0]
    if name in COMMUTATIVE:
        operands.sort(key=hash)
    left_out = bytes(value.name == "" for value in node.outputs)
    return node.graph, node.domain, name, _attributes_key(node), left_out, *operands


def _unit_key(reader: Node, depth: int) -> Hashable:
    """An operator that only a Q reads cannot be shared without that Q, so it is part of the Q's key."""
    value = reader.inputs[0]
    node = value.producer() if value is not None and sole_reader(value) is reader else None
    if value is None or node is None or not _is_shareable(node):
        return None
    return _key(node, depth - 1), value.index()


def _value_key(value: Value | None) -> Hashable:
    """Equal DQs stay apart, since some back ends need one for each reader, but they count as one value."""
    node = value.producer() if value is not None else None
    if node is None or op(node) != DQ:
        return value
    return node.domain, node.inputs, _attributes_key(node)


def _attributes_key(node: Node) -> Hashable:
    return tuple(_attribute_key(attr) for _, attr in sorted(node.attributes.data.items()))


def _attribute_key(attr: Attr) -> Hashable:
    if attr.type in _PLAIN:
        return attr.name, attr.value
    if attr.type in (AttributeType.FLOAT, AttributeType.FLOATS):
        return attr.name, repr(attr.value)  # 0.0 is not -0.0.
    if attr.type == AttributeType.TENSOR and attr.value.size == 1:
        return attr.name, attr.value.dtype, repr(attr.value.numpy().tolist())
    return id(attr)
