"""Choose the order of each member of a region, so that the fewest elements are transposed.

A *candidate* gives connected members orders that fit each other. Which of them take it and which keep their order is
a minimum cut. With two layouts, one cut for each finds the optimum. With more, cuts are repeated while the cost falls.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import Unproved
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import op
from onnx_hone.graph.perms import Perm, inverse, is_identity, permuted
from onnx_hone.rules.layout.cost import typical_sizes
from onnx_hone.rules.layout.cut import Cut
from onnx_hone.rules.layout.links import steps_between
from onnx_hone.rules.layout.ports import Layout, Picked, Port, normalized, order_for, without_new
from onnx_hone.rules.layout.region import Member, Region, Tensor

Candidate: TypeAlias = dict[Member, Perm]
Readers: TypeAlias = dict[Member | None, None]  # An ordered set. None is outside of the region.

# A cost is one integer, in which an element that is moved outweighs any number of nodes.
_NODE, _ELEMENT, _BROKEN_UNIT = 1, 1 << 32, 1 << 384
# The search ends when it has looked at each tensor this many times, so that it is linear whatever the graph.
_VISITS_PER_TENSOR, _SPARE_VISITS = 16, 20_000


class Search:
    def __init__(self, region: Region, may_move: Callable[[Member], bool]) -> None:
        self._region = region
        self._movable = set(filter(may_move, region.members))
        self._elements = _element_counts(region)
        self._inside_units = {tensor for tensor in region.tensors if quantizer(tensor.value) is not None}
        self._visits_left = _SPARE_VISITS + _VISITS_PER_TENSOR * sum(1 + len(t.readers) for t in region.tensors)
        self._steps = functools.cache(steps_between)
        self._normalized = functools.cache(normalized)
        self._added_nodes = functools.cache(_added_nodes)
        self._spent: set[tuple[Member, Perm]] = set()  # What was tried since the cost last fell.

    def run(self) -> list[Tensor]:
        """Sets the members' orders, and returns the tensors at which one changed. If that gains nothing, none does."""
        while self._improve():
            pass
        moved = [member for member in self._region.members if not is_identity(member.order)]
        touched = list(dict.fromkeys(tensor for member in moved for tensor, _ in member.ends))
        added = sum(self._added_nodes(member, member.order) or 0 for member in moved)
        if added + sum(map(self._cost, touched)) < sum(map(self._cost_in_graph, touched)):
            return touched
        for member in moved:
            member.order = tuple(sorted(member.order))
        return []

    def _improve(self) -> bool:
        """Try each candidate once. Returns whether the cost fell."""
        tried, improved = set(self._spent), False
        for tensor, layout in self._seeds():
            if self._visits_left <= 0:
                return False
            if not tried.issuperset(self._changes_at(tensor, layout)):
                candidate = self._spread(tensor, layout)
                if self._adopt({member: order for member, order in candidate.items() if order != member.order}):
                    improved = True
                    self._spent.clear()
                tried.update(candidate.items())
                self._spent.update(candidate.items())
        return improved

    def _seeds(self) -> Iterator[tuple[Tensor, Perm]]:
        """The cost can only fall if some tensor that is needed in several layouts does with fewer."""
        for tensor in self._region.tensors:
            layouts = dict.fromkeys(end.layout() for end in (tensor.source, *tensor.readers))
            if len(layouts) > 1:
                yield from ((tensor, without_new(layout)) for layout in layouts)

    def _orders_at(self, tensor: Tensor, layout: Perm) -> Iterator[tuple[Member, Perm]]:
        """The members that can make or read the tensor in this layout, and their orders then."""
        self._visits_left -= 1 + len(tensor.readers)
        for _, via, member, port in (tensor.source, *tensor.readers):
            if member is not None and member in self._movable:
                order = _order_through(via, port, layout, member.order)
                if order is not None and self._added_nodes(member, order) is not None:
                    yield member, order

    def _changes_at(self, tensor: Tensor, layout: Perm) -> Iterator[tuple[Member, Perm]]:
        return ((member, order) for member, order in self._orders_at(tensor, layout) if order != member.order)

    def _spread(self, seed: Tensor, layout: Perm) -> Candidate:
        """The orders that follow from one tensor's layout. Where two ways disagree, that over larger tensors wins."""
        candidate: Candidate = {}
        serial, reached = itertools.count(), {seed}
        heap = [(0, next(serial), seed, layout)]
        while heap:
            _, _, tensor, layout = heapq.heappop(heap)
            for member, order in self._orders_at(tensor, layout):
                if member not in candidate:
                    candidate[member] = order
                    for other, end in member.ends:
                        if other not in reached:
                            reached.add(other)
                            follows = without_new(end.layout(order))
                            heapq.heappush(heap, (-self._elements[other], next(serial), other, follows))
        return candidate

    def _adopt(self, candidate: Candidate) -> bool:
        """Let those members take the candidate's order for which that costs least. Returns whether any did."""
        cut, vertices = Cut(len(candidate)), {member: vertex for vertex, member in enumerate(candidate)}
        for member, order in candidate.items():
            cut.charge(vertices[member], *(self._added_nodes(member, found) or 0 for found in (member.order, order)))
        for tensor in dict.fromkeys(tensor for member in candidate for tensor, _ in member.ends):
            self._charge(cut, tensor, candidate, vertices)
        moved = list(itertools.compress(candidate, cut.solve()))
        for member in moved:
            member.order = candidate[member]
        return bool(moved)

    def _charge(self, cut: Cut, tensor: Tensor, candidate: Candidate, vertices: dict[Member, int]) -> None:
        """Each layout that readers need is paid for once.

        Where the candidate's orders do not fit each other a cut cannot state the cost, and is charged more than it,
        though never for staying. So what it finds is a true gain.
        """
        maker = tensor.source.member
        source = None if maker is None else vertices.get(maker)
        made = tensor.source.layout(), tensor.source.layout(candidate.get(maker) if maker else None)
        for layout, needers in self._needs(tensor, candidate).items():
            if_stays, if_moves = (self._conversion(tensor, have, layout) for have in made)
            if not needers[False].keys().isdisjoint(needers[True]):  # It is needed whatever happens.
                if source is not None:
                    cut.charge(source, if_stays, if_moves)
                continue
            for moves, alike, apart in ((False, if_stays, if_moves), (True, if_moves, if_stays)):
                if needers[moves]:
                    reader = cut.any_of([vertices[member] for member in needers[moves] if member], moves)
                    cut.charge(reader, *((0, alike) if moves else (alike, 0)))
                    if source is not None and apart > alike:
                        cut.charge_split(*((source, reader) if moves else (reader, source)), apart - alike)

    def _needs(self, tensor: Tensor, candidate: Candidate) -> dict[Layout, tuple[Readers, Readers]]:
        """For each layout of the tensor, the readers that need it if they stay, and those that do if they move."""
        needs: defaultdict[Layout, tuple[Readers, Readers]] = defaultdict(lambda: ({}, {}))
        for end in tensor.readers:
            for moves, order in enumerate((None, candidate.get(end.member) if end.member else None)):
                needs[self._normalized(tensor.sizes, end.layout(order))][moves][end.member] = None
        return needs

    def _conversion(self, tensor: Tensor, have: Perm, want: Layout) -> int:
        steps = self._steps(tensor.sizes, have, want)
        if steps and tensor in self._inside_units:
            return _BROKEN_UNIT
        return sum(self._link_cost(tensor, name) for name, _ in steps)

    def _link_cost(self, tensor: Tensor, name: str) -> int:
        return _NODE + (self._elements[tensor] * _ELEMENT if name == "Transpose" else 0)

    def _cost(self, tensor: Tensor) -> int:
        needed = {self._normalized(tensor.sizes, end.layout()) for end in tensor.readers}
        return sum(self._conversion(tensor, tensor.source.layout(), layout) for layout in needed)

    def _cost_in_graph(self, tensor: Tensor) -> int:
        return sum(self._link_cost(tensor, op(node)) for node in tensor.movers)


@functools.cache
def _order_through(via: Perm, port: Port, layout: Perm, present: Perm) -> Perm | None:
    return order_for(port, permuted(inverse(via), layout), present)


def _added_nodes(member: Member, order: Perm) -> int | None:
    """How many nodes the member needs besides itself in this order. None if it cannot take it."""
    if is_identity(order):
        return 0
    try:
        return sum(isinstance(argument, Picked) for argument in member.recipe.arguments(order).values())
    except Unproved:
        return None


def _element_counts(region: Region) -> dict[Tensor, int]:
    """A size that is unknown after a Slice or a Resize is taken to be as before it, so no Transpose moves for it."""
    estimates = typical_sizes()
    for member in sorted(region.members, key=lambda member: member.place):
        if member.recipe.inputs[0] == member.recipe.outputs[0]:
            before, after = maybe_shape(member.node.inputs[0]), maybe_shape(member.node.outputs[0])
            for old, new in zip(before or (), after or (), strict=False):
                estimates.assume(new, old)
    return {tensor: estimates.elements(tensor.sizes) for tensor in region.tensors}
