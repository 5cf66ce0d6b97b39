"""Count and move edges in constant time.

onnx-ir's public calls copy a value's readers or loop over a node's inputs, which is quadratic for a shared scale or
a wide Concat. This is the only file that uses its private fields.
"""

from __future__ import annotations

from onnx_ir import Node, Value

_FEW_INPUTS = 16


def use_count(value: Value) -> int:
    """How many node inputs read the value, counting a graph output as one more."""
    return len(value._uses) + value.is_graph_output()


def sole_reader(value: Value | None) -> Node | None:
    """The node that reads the value, if it is read exactly once and is no graph output."""
    if value is None or len(value._uses) != 1 or value.is_graph_output():
        return None
    return next(iter(value._uses)).node


def is_read_only_by(value: Value, *nodes: Node) -> bool:
    """Whether nothing but these nodes needs the value."""
    return not value.is_graph_output() and all(use.node in nodes for use in value._uses)


def set_input(node: Node, index: int, value: Value | None) -> None:
    if len(node.inputs) <= _FEW_INPUTS or node.device_configurations:
        node.replace_input_with(index, value)
        return
    old = node._inputs[index]
    node._inputs = node._inputs[:index] + (value,) + node._inputs[index + 1 :]  # noqa: RUF005
    if old is not None:
        old._remove_usage(node, index)
    if value is not None:
        value._add_usage(node, index)


def detach(node: Node) -> None:
    """Stop counting the node as a reader of its inputs, which it still lists."""
    for index, value in enumerate(node.inputs):
        if value is not None:
            value._remove_usage(node, index)


def attach(node: Node) -> None:
    """Undo `detach`."""
    for index, value in enumerate(node.inputs):
        if value is not None:
            value._add_usage(node, index)


def has_meta(value: Value) -> bool:
    """Asking for `value.meta` would make the store, which is larger than the value."""
    return value._metadata is not None
