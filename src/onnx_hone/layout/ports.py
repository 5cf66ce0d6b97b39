"""How the layout of a node decides that of each of its tensors.

A node works on *blocks* of axes, numbered in the order that they have now, and its layout is a new order of them.
Most blocks are one axis. The axes of a larger one, such as those that a Reshape merges, stay together and in order.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from onnx_hone.layout.perms import Perm
from onnx_hone.shapes.dims import Shape

# A permutation that may also add axes of size 1, as an operand of lower rank needs them to broadcast.
Layout: TypeAlias = tuple[int, ...]
NEW = -1


class Port(NamedTuple):
    """An input or an output of a node: the block of each of its axes."""

    blocks: tuple[int, ...]
    broadcasts: bool = False  # It has only the last blocks, and is aligned by its last axis.


def composed(perm: Sequence[int], layout: Layout) -> Layout:
    return tuple(NEW if axis == NEW else perm[axis] for axis in layout)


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
