"""How the layout of a node decides that of each of its tensors.

A node works on *blocks* of axes, numbered in the order that they have now, and its layout is a new order of them.
Most blocks are one axis. The axes of a larger one, such as those that a Reshape merges, stay together and in order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from onnx_ir import Value

from onnx_hone.errors import require
from onnx_hone.graph.dims import Shape, product
from onnx_hone.graph.perms import Perm

# A permutation that may also add axes of size 1, as an operand of lower rank needs them to broadcast.
Layout: TypeAlias = tuple[int, ...]
NEW = -1


class Port(NamedTuple):
    """An input or an output of a node: the block of each of its axes."""

    blocks: tuple[int, ...]
    broadcasts: bool = False  # It has only the last blocks, and is aligned by its last axis.


Arguments: TypeAlias = dict[str, Any]


class Picked(NamedTuple):
    """Elements of a vector that is only known at run time, which takes a Gather."""

    vector: Value
    indices: Sequence[int]


RESULT = "result"  # The argument that picks from the node's own output.


@dataclass(frozen=True, slots=True)
class Recipe:
    """How one node runs on permuted tensors. An input without a port stays as it is."""

    blocks: int
    inputs: Sequence[Port | None]
    outputs: Sequence[Port]
    # The arguments that change with the order. Raises `Unproved` for an order that the node cannot take.
    arguments: Callable[[Perm], Arguments] = lambda order: {}
    # Whether another order adds floats up in another sequence.
    rounds: bool = False


def composed(perm: Sequence[int], layout: Layout) -> Layout:
    return tuple(NEW if axis == NEW else perm[axis] for axis in layout)


@functools.cache
def without_new(layout: Layout) -> Perm:
    return tuple(axis for axis in layout if axis != NEW)


def normalized(sizes: Shape, layout: Layout) -> Layout:
    """Equal for layouts that give the same tensor, since one axis of size 1 is as good as another."""
    return tuple(NEW if axis == NEW or sizes[axis] == 1 else axis for axis in layout)


def arranged(sizes: Shape, layout: Layout) -> Shape:
    return tuple(1 if axis == NEW else sizes[axis] for axis in layout)


@functools.cache
def layout_at(port: Port, order: Perm) -> Layout:
    """The layout of the tensor when its node has this order."""
    if port.broadcasts:
        axes = (port.blocks.index(block) if block in port.blocks else NEW for block in order)
        return tuple(itertools.dropwhile(lambda axis: axis == NEW, axes))
    return tuple(sorted(range(len(port.blocks)), key=lambda axis: order.index(port.blocks[axis])))


@functools.cache
def order_for(port: Port, layout: Perm, present: Perm) -> Perm | None:
    """An order that gives the tensor this layout, if any. The blocks that it lacks stay where they are."""
    wanted = iter(dict.fromkeys(port.blocks[axis] for axis in layout))
    order = tuple(next(wanted) if block in port.blocks else block for block in present)
    return order if without_new(layout_at(port, order)) == layout else None


def reshape_ports(*shapes: Shape) -> list[Port]:
    """A block ends wherever both shapes have the same product so far. An axis of size 1 there is a block by itself."""
    products = [[product(sizes[:end]) for end in range(len(sizes) + 1)] for sizes in shapes]
    require(
        products[0][-1] == products[1][-1] != 0, "the Reshape is not proved to keep a number of elements other than 0"
    )
    borders = [border for border in dict.fromkeys(products[0]) if border in products[1]]
    places = []
    for side, sizes in enumerate(shapes):
        passed, found = 0, []
        for axis, size in enumerate(sizes):
            at_border = products[side][axis] in borders
            passed = borders.index(products[side][axis]) if at_border else passed
            found.append((passed, side, axis) if at_border and size == 1 else (passed, len(shapes), 0))
        places.append(found)
    blocks = sorted({*places[0], *places[1]})
    return [Port(tuple(map(blocks.index, found))) for found in places]
