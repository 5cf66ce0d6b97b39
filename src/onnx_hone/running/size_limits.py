"""Find the sizes at which a model changes what it does: where a Slice begins to cut, or a size meets a threshold."""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Atom, Dim
from onnx_hone.graph.estimates import SizeEstimates
from onnx_hone.graph.facts import INDEX_TYPES, constant, dtype, elements, facts, is_constant, maybe_shape, scalar, shape
from onnx_hone.graph.kinds import COMPARISONS, ELEMENTWISE, MOVEMENT, names
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, op, operand, walk
from onnx_hone.running.inputs import required_inputs

Shapes: TypeAlias = dict[str, list[int]]

_LONGEST = 1 << 20  # A larger number stands for "to the end".
_SMALLEST_LIMIT = 3  # The usual rounds are on both sides of the ones below.
_MOST_ELEMENTS = 1 << 25
_STRIDE = 32
_FEW_POSITIONS = 3
_WINDOWED = names("""
    AveragePool Conv ConvInteger ConvTranspose GlobalAveragePool GlobalMaxPool MaxPool QLinearConv Resize
""")  # fmt: skip


class Limit(NamedTuple):
    """The least lengths of some free axes at which a size reaches a number, and at which it passes it."""

    axes: tuple[tuple[str, int], ...]
    lengths: tuple[int, ...]

    def __str__(self) -> str:
        return "axis {1} of '{0}' reaches {2:,}".format(*self.axes[0], self.lengths[0])


class SizeLimits:
    def __init__(self, model: ir.Model, start: Shapes) -> None:
        """The other axes keep their sizes in `start`."""
        self._start, self._nodes = start, list(walk(model.graph))
        self._axes: dict[Atom, list[tuple[str, int]]] = {}
        for value in required_inputs(model):
            for axis, size in enumerate((maybe_shape(value) or ())[: len(start.get(value.name or "", ()))]):
                for atom in dims.atoms_in(size):
                    self._axes.setdefault(atom, []).append((value.name or "", axis))

    @functools.cached_property
    def limits(self) -> dict[Hashable, Limit]:
        """Two models have the same key where they treat a limit alike."""
        nodes, limit_of = self._nodes if self._axes else [], functools.cache(functools.partial(attempt, self._limit))
        gaps: list[tuple[Dim, Node | None]] = [(gap, node) for node in nodes for gap in attempt(_gaps, node) or ()]
        gaps += [(gap, None) for gap in _window_gaps(nodes)]
        return {(limit, node and _treatment(node)): limit for gap, node in gaps if (limit := limit_of(gap))}

    def room_for_windows(self, tried: Sequence[Shapes]) -> Limit | None:
        """Where each convolution and pool has a few positions, if some had one in all these runs."""
        nodes = (node for node in self._nodes if self._axes and op(node) in _WINDOWED)
        lengths = dict.fromkeys(length for node in nodes for length in (maybe_shape(node.inputs[0]) or ())[2:])
        runs = [SizeEstimates(self._sizes(shapes)) for shapes in tried]
        stuck = (length for length in lengths if all(attempt(sizes.of, length) == 1 for sizes in runs))
        limits = [limit for length in stuck if (limit := attempt(self._limit, length - _FEW_POSITIONS))]
        axes = tuple(dict.fromkeys(axis for limit in limits for axis in limit.axes))
        return Limit(axes, (max(limit.lengths[0] for limit in limits),)) if limits else None

    def shapes_at(self, limit: Limit) -> Iterator[list[Shapes]]:
        """For each length, shapes to try until the model runs. Strides may need a round one, and axes may be tied."""
        tied = {axis for axes in self._axes.values() if any(index for _, index in axes) for axis in axes}
        for length in limit.lengths:
            lengths = dict.fromkeys((length, length + -length % _STRIDE))
            alike = [self._with(axes, n) for axes in ({*limit.axes}, {*limit.axes, *tied}) for n in lengths]
            yield [*alike, self._with_mask_to_match(limit, length)]

    def are_affordable(self, shapes: Shapes) -> bool:
        sizes = SizeEstimates(self._sizes(shapes))
        tensors = {maybe_shape(value) or () for node in self._nodes for value in (*inputs(node), *node.outputs)}
        free = (tensor for tensor in tensors if dims.atoms_in(*tensor))
        return all(math.prod(attempt(sizes.of, d) or 1 for d in tensor) <= _MOST_ELEMENTS for tensor in free)

    def _with(self, axes: set[tuple[str, int]], length: int) -> Shapes:
        shapes = self._start.items()
        return {name: [length if (name, i) in axes else n for i, n in enumerate(sizes)] for name, sizes in shapes}

    def _with_mask_to_match(self, limit: Limit, length: int) -> Shapes:
        """A decoder's tokens and its mask, which also covers the cache, grow by the same number."""
        name, axis = limit.axes[0]
        free = {name for axes in self._axes.values() for name, axis in axes if axis == 1}
        rows = {name: sizes for name, sizes in self._start.items() if len(sizes) == 2 and name in free}
        growth = max(length - self._start[name][axis], 0)
        return self._start | {name: [batch, count + growth] for name, (batch, count) in rows.items()}

    def _sizes(self, shapes: Shapes) -> dict[Atom, int]:
        return {atom: shapes[axes[0][0]][axes[0][1]] for atom, axes in self._axes.items()}

    def _limit(self, gap: Dim) -> Limit:
        """The last free axis that the gap depends on grows, since the first is most often the batch."""
        start = self._sizes(self._start)
        for atom in reversed(self._axes):

            def sign(length: int, atom: Atom = atom) -> int:
                return int(np.sign(SizeEstimates(start | {atom: length}).of(gap)))

            if (last := sign(_LONGEST)) and sign(_SMALLEST_LIMIT - 1) == -last:
                reaches, passes = (
                    bisect.bisect_left(range(_LONGEST), least, _SMALLEST_LIMIT, key=lambda n: sign(n) * last)
                    for least in (0, 1)
                )
                return Limit(tuple(self._axes[atom]), tuple(dict.fromkeys((reaches, passes))))
        raise Unproved("it keeps its sign")


def _gaps(node: Node) -> list[Dim]:
    """Expressions in the free sizes whose sign decides what the node does."""
    if op(node) in COMPARISONS:
        require(any(facts(value).elements is not None for value in inputs(node)), "it compares no sizes")
        return list(np.ravel(elements(operand(node)) - elements(operand(node, 1))))
    if op(node) not in ("Clip", "Max", "Min", "Slice"):
        return []
    result = facts(node.outputs[0])
    sizes = [*(result.shape or ()), *(() if result.elements is None else result.elements.flat)]
    atoms, gaps = dims.atoms_in(*sizes), []
    for atom in atoms:
        if atom.kind in ("min", "max"):
            first, second = atom.args
            gaps.append(first - second)
        if atom.kind in ("min", "max", "quotient"):
            atoms += [inner for inner in dims.atoms_in(*atom.args) if inner not in atoms]
    return gaps


def _window_gaps(nodes: list[Node]) -> Iterator[Dim]:
    """Positions and a number that they meet: a sliding window, the longest distance with a bucket, a table's end."""
    counts: dict[Value, Dim] = {}
    for node in nodes:
        with contextlib.suppress(Unproved):
            count = next((counts[value] for value in inputs(node) if value in counts), None)
            if op(node) in ("CumSum", "Range"):
                counts[node.outputs[0]] = shape(node.outputs[0])[-1]
            elif op(node) == "Trilu":
                yield shape(node.inputs[0])[-1] - abs(scalar(maybe_input(node, "k"))) - 1
            elif (window := attribute(node, "local_window_size", 0)) > 0:
                yield shape(node.inputs[0])[1] - window - 1
            elif count is not None and op(node) == "Gather" and is_constant(node.inputs[0]):
                yield count - shape(node.inputs[0])[attribute(node, "axis")]
            elif count is not None and op(node) in ELEMENTWISE | MOVEMENT and dtype(node.inputs[-1]) in INDEX_TYPES:
                counts[node.outputs[0]] = count
                numbers = (attempt(scalar, value) for value in inputs(node) if op(node) in ELEMENTWISE)
                yield from (count - abs(number) - 1 for number in numbers if number and abs(number) > _SMALLEST_LIMIT)


def _treatment(node: Node) -> Hashable:
    """The last rows of a table of positions are only read at its limit."""
    if op(node) == "Slice" and is_constant(node.inputs[0]) and constant(node.inputs[0]).dtype != object:
        return zlib.crc32(constant(node.inputs[0]).tobytes())
    return op(node) if op(node) in COMPARISONS else None
