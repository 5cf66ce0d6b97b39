"""Links: the nodes that only bring a tensor into another layout. The solver takes them all out and puts new ones in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from onnx_ir import Node, Value

from onnx_hone.analysis.grid import grid_of
from onnx_hone.analysis.match import producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.analysis.units import dequantizer, has_same_parameters
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.facts import is_constant, rank, shape
from onnx_hone.graph.nodes import DQ, Q, op, operand, permutation
from onnx_hone.graph.perms import Perm, identity, inverse, is_identity, keeps_order, permuted
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import round_trip
from onnx_hone.rules.layout.ports import NEW, Layout, arranged, normalized, without_new

MOVERS = ("Transpose", "Reshape")
Step: TypeAlias = tuple[str, dict[str, Any]]  # An operator and its arguments.


def constant_behind(value: Value) -> Value | None:
    """The constant that the value is, or is the DQ of. It can be laid out anew in the file."""
    dq = dequantizer(value)
    found = value if dq is None else operand(dq)
    return found if is_constant(found) else None


def link_perm(node: Node) -> Perm | None:
    """The permutation that the node applies, if it is a link.

    Links are Transposes, Reshapes that stand for one, DQs, and the Q that closes the unit of such a Transpose. So a
    tensor in a quantized graph is its codes, and the DQ belongs to the way in which a node reads them.
    """
    if op(node) not in (*MOVERS, DQ, Q):
        return None
    try:
        require(constant_behind(operand(node)) is None, "it reads a constant")
        if op(node) == "Transpose":
            perm = permutation(node)
            require(len(perm) == rank(node.outputs[0]), "its perm does not fit its tensor's rank")
            return perm
        if op(node) == "Reshape":
            require(is_constant(operand(node, 1)), "its target is computed")
            return _perm_of_ones(shape(operand(node)), shape(node.outputs[0]))
        require(
            dequantizer(node.outputs[0]) if op(node) == DQ else _closes_unit(node),
            "the Q or DQ does not just carry codes to another layout",
        )
        return identity(rank(node.outputs[0]))
    except Unproved:
        return None


def _perm_of_ones(before: Shape, after: Shape) -> Perm:
    """The Transpose that does the same as a Reshape that only moves axes of size 1."""
    require(
        len(before) == len(after) and [s for s in before if s != 1] == [s for s in after if s != 1],
        "the Reshape moves more than axes of size 1",
    )
    old, new = (tuple(sorted(range(len(s)), key=[size == 1 for size in s].__getitem__)) for s in (before, after))
    return permuted(old, inverse(new))


def _closes_unit(q: Node) -> bool:
    mover = operand(q).producer()
    if mover is None or op(mover) not in MOVERS or link_perm(mover) is None:
        return False
    dq = producer(operand(mover), DQ)
    return mover.graph is dq.graph is q.graph and has_same_parameters(dq, q) and Quantization.of(q).keeps_codes


def steps_between(sizes: Shape, have: Perm, want: Layout) -> list[Step]:
    """The new links that take a tensor, which had these sizes at first, from a layout to a normalized one."""
    if normalized(sizes, have) == want:
        return []
    before = permuted(sizes, have)
    ones = iter([axis for axis, size in enumerate(before) if size == 1])
    layout = tuple(next(ones, NEW) if axis == NEW else have.index(axis) for axis in want)
    perm = without_new(layout)
    if keeps_order(before, perm) and (target := constant_target(before, arranged(before, layout))):
        return [("Reshape", {"shape": target})]
    steps: list[Step] = [] if is_identity(perm) else [("Transpose", {"perm": perm})]
    if NEW in layout:
        steps.append(("Unsqueeze", {"axes": [place for place, axis in enumerate(layout) if axis == NEW]}))
    return steps


def take_steps(g: Builder, value: Value, steps: Sequence[Step]) -> Value:
    """New nodes in a row. Behind a DQ they get a Q and a DQ between them, which makes them units."""
    for index, (name, arguments) in enumerate(steps):
        value = g.op(name, requantized(g, value) if index else value, **arguments)
    return value


def requantized(g: Builder, moved: Value) -> Value:
    """The result of data movement. If that reads a DQ, it gets a Q and a DQ with the same parameters."""
    grid = grid_of(moved)
    return round_trip(g, moved, grid) if grid is not None and grid.keeps_codes else moved
