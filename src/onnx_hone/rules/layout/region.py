"""Find the region around a Transpose: the nodes that can take another layout, and the tensors between them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_ir import Graph, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import byte_size, shape
from onnx_hone.graph.nodes import DQ, Q, op, operand
from onnx_hone.graph.perms import Perm, identity, inverse, permuted
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.layout.links import MOVERS, constant_behind, link_perm
from onnx_hone.rules.layout.ports import Layout, Port, Recipe, composed, layout_at
from onnx_hone.rules.layout.table import ROWS


@dataclass(eq=False, slots=True)
class Member:
    """A node whose layout is to be chosen."""

    node: Node
    recipe: Recipe
    order: Perm
    place: int  # In the graph.
    is_pinned: bool = False
    ends: list[tuple[Tensor, End]] = field(default_factory=list)


class End(NamedTuple):
    """Where a tensor is made or read. Without a member, that is outside of the region, in a layout that is fixed."""

    value: Value
    via: Perm  # What the links from the tensor to the value do.
    member: Member | None = None
    port: Port = Port(())

    def layout(self, order: Perm | None = None) -> Layout:
        """The tensor's layout here, if the member has this order or keeps its own."""
        return self.via if self.member is None else _layout(self.via, self.port, order or self.member.order)


@functools.cache
def _layout(via: Perm, port: Port, order: Perm) -> Layout:
    return composed(via, layout_at(port, order))


@dataclass(eq=False, slots=True)
class Tensor:
    """A value that no link makes, and all that links make of it."""

    value: Value
    sizes: Shape
    source: End
    readers: list[End] = field(default_factory=list)
    views: list[Value] = field(default_factory=list)
    movers: list[Node] = field(default_factory=list)


class Permuted(NamedTuple):
    """A value as a tensor in some layout, and perhaps dequantized."""

    tensor: Tensor
    layout: Perm
    dq: Node | None = None


class Survey:
    """The nodes of one graph that are in no region yet. It lasts for a sweep, so each region is found once in it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.places = {node: place for place, node in enumerate(graph)}
        self._unclaimed = set(self.places)

    def claim(self, node: Node) -> None:
        """Gives up if the node is new or taken: its region was edited in this sweep, and waits for the next."""
        require(
            node in self._unclaimed,
            "the operators around it were solved from another Transpose, or have just been edited",
        )
        self._unclaimed.remove(node)


class Region:
    def __init__(self, start: Node, survey: Survey, g: Builder) -> None:
        self.tensors: list[Tensor] = []
        self.members: list[Member] = []
        self.views: dict[Value, Permuted] = {}
        self._survey = survey
        self._links: dict[Node, Perm | None] = {}
        self._members: dict[Node, Member | None] = {}
        require(self._link(start) is not None, "it transposes a constant, or a tensor of unknown rank")
        self._add_tensor(start.outputs[0])
        for member in self.members:  # The list grows meanwhile.
            for value in _ported_values(member):
                if value not in self.views and constant_behind(value) is None:
                    self._add_tensor(value)
        self._limit_growth(g)

    def _link(self, node: Node | None) -> Perm | None:
        if node is None or node.graph is not self._survey.graph:
            return None
        if node not in self._links:
            self._links[node] = link_perm(node)
            if self._links[node] is not None:
                self._survey.claim(node)
        return self._links[node]

    def _member(self, node: Node | None) -> Member | None:
        if node is None or node.graph is not self._survey.graph:
            return None
        if node not in self._members:
            self._members[node] = None
            if (recipe := _recipe(node)) is not None and self._link(node) is None:
                self._survey.claim(node)
                member = self._members[node] = Member(node, recipe, identity(recipe.blocks), self._survey.places[node])
                self.members.append(member)
        return self._members[node]

    def _add_tensor(self, value: Value) -> None:
        sizes = shape(value)
        while (link := value.producer()) is not None and (perm := self._link(link)) is not None:
            value, sizes = operand(link), permuted(sizes, inverse(perm))
        as_made, maker = identity(len(sizes)), self._member(value.producer())
        source = (
            End(value, as_made)
            if maker is None
            else End(value, as_made, maker, maker.recipe.outputs[value.index() or 0])
        )
        tensor = Tensor(value, sizes, source, views=[value])
        self.tensors.append(tensor)
        self.views[value] = Permuted(tensor, as_made)
        for view in tensor.views:  # The list grows meanwhile.
            self._add_readers(view)
        for end in (source, *tensor.readers):
            if end.member is not None:
                end.member.ends.append((tensor, end))

    def _add_readers(self, value: Value) -> None:
        tensor, layout, dq = self.views[value]
        is_exit, places = value.is_graph_output(), self._survey.places
        # The order of uses depends on past edits, and the answer must not.
        for node, index in sorted(value.uses(), key=lambda use: (places.get(use.node, 0), use.idx)):
            if index == 0 and (perm := self._link(node)) is not None:
                require(len(perm) == len(layout), "a perm does not fit its tensor's rank")
                behind = node if op(node) == DQ else None if op(node) == Q else dq
                self.views[node.outputs[0]] = Permuted(tensor, permuted(layout, perm), behind)
                tensor.views.append(node.outputs[0])
                if op(node) in MOVERS:
                    tensor.movers.append(node)
            elif (member := self._member(node)) is not None and (port := input_port(member, index)) is not None:
                tensor.readers.append(End(value, layout, member, port))
            else:
                is_exit = True
        if is_exit:
            tensor.readers.append(End(value, layout))

    def _limit_growth(self, g: Builder) -> None:
        """A shared constant is copied for a reader that moves. Pin the readers of those that the file cannot afford."""
        copied: set[Value] = set()
        added = 0
        for member in self.members:
            for value in _ported_values(member):
                data = None if value in self.views else constant_behind(value)
                if data is None or data in copied or max(use_count(value), use_count(data)) == 1:
                    continue
                if g.can_afford(added + byte_size(data)):
                    added += byte_size(data)
                    copied.add(data)
                else:
                    member.is_pinned = True


def input_port(member: Member, index: int) -> Port | None:
    ports = member.recipe.inputs
    return ports[index] if index < len(ports) else None


def _recipe(node: Node) -> Recipe | None:
    if op(node) not in ROWS or constant_behind(node.outputs[0]) is not None:
        return None
    try:
        recipe = ROWS[op(node)](node)
        ported = (*zip(node.inputs, recipe.inputs, strict=False), *zip(node.outputs, recipe.outputs, strict=True))
        require(
            all(port is None or len(shape(value)) == len(port.blocks) for value, port in ported),
            "a tensor has another rank than its operator implies",
        )
    except Unproved:
        return None
    return recipe if recipe.blocks > 1 else None


def _ported_values(member: Member) -> Iterator[Value]:
    node = member.node
    yield from (value for value, port in zip(node.inputs, member.recipe.inputs, strict=False) if value and port)
    yield from (value for value in node.outputs if value.name != "")
