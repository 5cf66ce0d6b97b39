"""Find patterns. A function here that returns no `None` or `bool` gives up the rule when it finds nothing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.grid import before_idle_pair
from onnx_hone.errors import Unproved
from onnx_hone.graph import dims
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import called, constant, dtype, facts, is_constant, maybe_shape
from onnx_hone.graph.kinds import COMMUTATIVE, MOVEMENT
from onnx_hone.graph.nodes import DQ, attribute, op, operand
from onnx_hone.graph.tensors import FileTensor, leading_bytes

_FURTHEST_MOVES = 8


def made_by(value: Value | None, *ops: str, alone: bool = False) -> Node | None:
    """The node that makes the value, if it is one of these operators and, with `alone`, has no other reader.

    A Q and DQ that change nothing are looked through, so rules on data movement work in quantized graphs too.
    """
    node = value.producer() if value is not None else None
    if value is None or node is None or (alone and use_count(value) > 1):
        return None
    name = op(node)
    if name in ops:
        return node
    if name == DQ and not MOVEMENT.isdisjoint(ops) and not (alone and use_count(operand(node)) > 1):
        return made_by(before_idle_pair(value), *ops, alone=alone)
    return None


def producer(value: Value | None, *ops: str, alone: bool = False) -> Node:
    """The node that makes the value, which must be one of these operators."""
    node = made_by(value, *ops, alone=alone)
    if node is None:
        raise _NotMadeBy(value, ops, alone)
    return node


class _NotMadeBy(Unproved):
    """Most attempts end with this, so its reason is only put into words if `--why` asks."""

    def __str__(self) -> str:
        value, ops, alone = self.args
        if alone and made_by(value, *ops):
            return f"{called(value)} has other readers"
        maker = op(value and value.producer())
        origin = f"comes from {maker}, not" if maker else "does not come"
        return f"{called(value)} {origin} from {' or '.join(sorted(ops))}"


def sole_producer(value: Value | None, *ops: str) -> Node:
    """The node that makes the value, which must have one reader, so that the node goes when that reader does."""
    return producer(value, *ops, alone=True)


def operand_orders(node: Node) -> Iterator[tuple[Value, Value]]:
    """The two inputs as they stand and, for a commutative operator, swapped."""
    a, b = operand(node, 0), operand(node, 1)
    yield a, b
    if op(node) in COMMUTATIVE:
        yield b, a


def operands_where(
    node: Node, test: Callable[[Value], object], wanted: str = "of the kind needed"
) -> tuple[Value, Value]:
    """The inputs (x, y) in an order that the operator allows and in which y passes the test, which `wanted` words."""
    for x, y in operand_orders(node):
        try:
            if test(y):
                return x, y
        except Unproved:
            continue
    which = "no operand of {} is" if op(node) in COMMUTATIVE else "the second operand of {} is not"
    raise Unproved(f"{which.format(node.op_type)} {wanted}")


def with_constant(node: Node) -> tuple[Value, Value]:
    """The inputs (x, c) of `x op c`, or of `c op x` if the operator is commutative."""
    return operands_where(node, is_constant, "a constant")


def fill(value: Value | None) -> Any:
    """The number that every element equals, of a constant or of what is made from one, or None."""
    for _ in range(_FURTHEST_MOVES):
        node = value.producer() if value is not None else None
        if is_constant(value):
            return _constant_fill(value)
        if node is not None and op(node) == "ConstantOfShape":
            return attribute(node, "value").numpy().item() if "value" in node.attributes else 0.0
        if node is None or op(node) not in MOVEMENT:
            break
        value = node.inputs[0]
    return None


def _constant_fill(value: Value | None) -> Any:
    known = facts(value)
    if known.fill is ... and isinstance(known.tensor, FileTensor) and known.tensor.dtype.bitwidth >= 8:
        start = np.frombuffer(leading_bytes(known.tensor), known.tensor.dtype.numpy())
        known.fill = ... if (start == start[:1]).all() else None  # Most weights need not be read whole.
    if known.fill is ...:
        flat = constant(value).ravel()
        known.fill = flat[:1].item() if flat.size and flat[0] == flat[-1] and (flat == flat[0]).all() else None
    return known.fill


def is_filled_with(value: Value | None, number: float) -> bool:
    """Whether every element equals the number exactly."""
    return fill(value) == number


def is_about(value: Value | None, number: float) -> bool:
    """Whether every element is within one rounding, in its own type, of a number such as the square root of 2."""
    found = fill(value)
    if found is None or not dtype(value).is_floating_point():
        return False
    return bool(np.abs(found - number) <= float(dtype(value).eps) * abs(number))


def broadcasts_into(small: Value | None, *others: Value | None) -> bool:
    """Whether leaving `small` out of a broadcast with the others gives the same shape, wherever that one works."""
    sizes = maybe_shape(small)
    if sizes is None:
        return False
    known = [found for found in map(maybe_shape, others) if found is not None]
    if len(sizes) > max(map(len, known), default=0):
        return False
    columns = itertools.zip_longest(*map(reversed, known), fillvalue=1)
    return all(
        size == 1 or any(dims.broadcast(other, size) == other for other in column)
        for size, column in zip(reversed(sizes), columns, strict=False)
    )
