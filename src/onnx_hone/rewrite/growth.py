"""How much one rewrite may add to the file."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.edges import is_read_only_by, use_count
from onnx_hone.graph.facts import byte_size, is_constant
from onnx_hone.graph.nodes import inputs, values

_LEAST_LIMIT = 64 * 1024
_SMALLEST_WEIGHT = 1024
_TINY_BYTES = 256


def growth_limit(model: ir.Model) -> int:
    """In bytes: 64 KiB, or 1% of the weights if that is more."""
    weights = sum(byte_size(value) for value in values(model.graph) if is_constant(value))
    return max(_LEAST_LIMIT, weights // 100)


def freed_bytes(replaced: Iterable[Value | None]) -> int:
    """Of the constants among these that go when one reader does."""
    return sum(byte_size(v) for v in set(replaced) if v is not None and is_constant(v) and use_count(v) <= 1)


def require_room_to_fold(node: Node, result_bytes: int, limit: int) -> None:
    """The fold must stay within the limit, and copy no weight that others read: a merged decoder would double."""
    operands = set(inputs(node))
    freed = {value for value in operands if is_read_only_by(value, node)}
    growth = result_bytes - sum(map(byte_size, freed))
    require(growth <= limit, "its result would make the file too large")
    if growth > _SMALLEST_WEIGHT:
        is_copied = (_SMALLEST_WEIGHT < byte_size(value) <= 4 * growth for value in operands - freed)
        require(not any(is_copied), "it would copy a weight that other nodes read")


def is_cheap_to_change(weight: Value) -> bool:
    """Whether a changed copy of the constant adds little or nothing to the file."""
    if use_count(weight) == 1 or byte_size(weight) <= _TINY_BYTES:
        return True
    # The branches of a merged decoder share every weight, so there the copies would add up.
    return byte_size(weight) <= _LEAST_LIMIT and len({use.node.graph for use in weight.uses()} - {None}) <= 1
