"""Connected operators that treat each row by itself, and so can work in any shape that has the same rows."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from onnx_ir import Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.components import connected
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import fixed, is_constant, maybe_shape, rank, shape
from onnx_hone.graph.kinds import BROADCASTING, ELEMENTWISE, REDUCTIONS, RESHAPES, UNARY
from onnx_hone.graph.nodes import attribute, axis_of, in_order, inputs, op, operand, padding, reduced_axes
from onnx_hone.graph.schemas import AXES_MAY_BE_NEGATIVE
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import reshaped
from onnx_hone.rules.structure.sizes import holds_sizes

_ALONG_AN_AXIS = frozenset(("Concat", "LayerNormalization", "LogSoftmax", "RMSNormalization", "Softmax", "Split"))


@rule(*RESHAPES, exactness=EXACT)
def reshapes_cancel(node: Node, g: Builder) -> Replacement:
    """Connected elementwise and row-wise operators move to the shape that needs the fewest Reshapes around them."""
    for row_rank in (1, 0):
        for seed in (node.outputs[0], operand(node)):
            with contextlib.suppress(Unproved):
                region = _Region(seed, row_rank, node, g.memo("regions", set))
                lead = region.commonest_neighbour()
                require(region.reshapes_saved(lead) > 0, "another shape would save no Reshape")
                return region.rebuilt(lead, g)
    raise Unproved("the operators next to it mix rows, or would need as many Reshapes in another shape")


class _Region:
    """All such operators that are connected to a value. Their tensors share `lead`, the sizes in front of a row.

    A row is the last axis, or one element if `row_rank` is 0. A sweep looks at each value once, noted in `seen`.
    """

    def __init__(self, seed: Value, row_rank: int, visited: Node, seen: set[tuple[Value, int]]) -> None:
        require(rank(seed) > row_rank, "the tensor has too few axes")
        require(not holds_sizes(seed), "it is part of a shape computation")
        self.lead, self._row_rank, self._graph = shape(seed)[: rank(seed) - row_rank], row_rank, visited.graph
        self._rows_read: dict[Node, list[Value]] = {}
        self._seen = seen
        values, _ = connected(seed, self._nodes_at, lambda node: (*self._rows_read[node], *node.outputs))
        require(self._rows_read, "no operator next to it treats each row by itself")
        self._sources = [value for value in values if value.producer() not in self._rows_read]
        # The results that are needed in their present shape, and the reshapes of results.
        self._kept: list[Value] = []
        self._exits: list[Node] = []
        for value in values:
            if value.producer() in self._rows_read:
                readers = [reader for reader in value.consumers() if reader not in self._rows_read]
                exits = [reader for reader in readers if self._is_reshape(reader) and reader.inputs[0] is value]
                self._exits += exits
                self._kept += [value] * (len(exits) < len(readers) or value.is_graph_output())

    def commonest_neighbour(self) -> Shape:
        """The leading sizes that most Reshapes around the region come from or go to."""
        pairs = [(value, self._origin(value)) for value in self._sources]
        pairs += [(operand(reshape), reshape.outputs[0]) for reshape in self._exits]
        leads = Counter(
            shape(outer)[: rank(outer) - self._row_rank]
            for inner, outer in pairs
            if rank(outer) > self._row_rank and self._has_same_rows(outer, inner)
        )
        del leads[self.lead]
        require(leads, "no Reshape around these operators keeps their rows")
        return leads.most_common(1)[0][0]

    def reshapes_saved(self, lead: Shape) -> int:
        saved = sum(shape(node.outputs[0]) == lead + self._row(operand(node)) for node in self._exits) - len(self._kept)
        for value in self._sources:
            origin = self._origin(value)
            goes = not value.is_graph_output() and all(reader in self._rows_read for reader in value.consumers())
            folds = is_constant(value) and use_count(value) == 1
            is_saved = goes and origin is not value and not is_constant(origin)  # What folds was never counted.
            saved += is_saved - (shape(origin) != lead + self._row(value) and not folds)
        return saved

    def rebuilt(self, lead: Shape, g: Builder) -> dict[Value, Value]:
        """New values for the region's results, computed with these leading sizes."""
        origins, exits = list(map(self._origin, self._sources)), set(self._exits)
        # A new node that read an old result would keep the old region alive.
        require(
            not any(x.producer() in self._rows_read or x.producer() in exits for x in (*origins, *self._sources)),
            "the operators read a reshape of their own results",
        )
        new = {x: reshaped(g, origin, lead + self._row(x)) for x, origin in zip(self._sources, origins, strict=True)}
        for node in in_order(self._rows_read):
            new.update(zip(node.outputs, self._moved(node, new, len(lead), g), strict=True))
        results = [(value, value) for value in self._kept] + [(n.outputs[0], operand(n)) for n in self._exits]
        return {old: reshaped(g, new[value], shape(old)) for old, value in results}

    def _nodes_at(self, value: Value) -> Iterator[Node]:
        """Take in the nodes that make or read the value and belong to the region."""
        is_new = is_constant(value) or (value, self._row_rank) not in self._seen
        require(is_new, "the operators around it were looked at already")
        self._seen.add((value, self._row_rank))
        for node in (value.producer(), *(() if is_constant(value) else value.consumers())):
            if node is not None and node not in self._rows_read and (rows := self._row_inputs(node)):
                self._rows_read[node] = rows
                yield node

    def _moved(self, node: Node, new: dict[Value, Value], last: int, g: Builder) -> list[Value]:
        rows, name = self._rows_read[node], op(node)
        operands = [new[value] if value in rows else value for value in node.inputs]
        if name in BROADCASTING:
            for index, value in enumerate(node.inputs):
                if value is not None and value not in rows and rank(value) > last + self._row_rank:
                    operands[index] = reshaped(g, value, self._row(value))
        if name == "Pad":
            before, after = fixed(padding(node)[-1])
            return [g.like(node, operands[0], pads=[0] * last + [before] + [0] * last + [after], axes=None)]
        axis = -1 if g.opset >= AXES_MAY_BE_NEGATIVE else last
        arguments = {"axes": [axis]} if name in REDUCTIONS else {"axis": axis} if name in _ALONG_AN_AXIS else {}
        return list(g.copy(node, *operands, **arguments))

    def _row(self, value: Value) -> Shape:
        return shape(value)[-1:] if self._row_rank else ()

    def _has_same_rows(self, other: Value, value: Value) -> bool:
        """Rows that may be empty can be reshaped into any number of them."""
        row, lead = self._row(value), shape(other)[: rank(other) - self._row_rank]
        is_as_many = dims.lower(dims.product(row)) > 0 or dims.product(lead) == dims.product(self.lead)
        return self._row(other) == row and is_as_many

    def _is_reshape(self, node: Node) -> bool:
        return op(node) in RESHAPES and node.graph is self._graph and maybe_shape(node.outputs[0]) is not None

    def _origin(self, source: Value) -> Value:
        node = source.producer()
        is_reshaped = node is not None and self._is_reshape(node) and maybe_shape(node.inputs[0]) is not None
        return operand(node) if node is not None and is_reshaped else source

    def _has_rows(self, value: Value) -> bool:
        sizes = maybe_shape(value)
        return (
            sizes is not None and len(sizes) == len(self.lead) + self._row_rank and sizes[: len(self.lead)] == self.lead
        )

    def _is_one_row(self, value: Value) -> bool:
        """Whether the value is the same for every row, in whatever shape the rows come."""
        sizes = shape(value)[: max(rank(value) - self._row_rank, 0)]
        return not sizes or (is_constant(value) and set(sizes) == {1})

    def _row_inputs(self, node: Node) -> list[Value]:
        """The inputs whose rows the node works on. There are none if it does not belong to the region."""
        with contextlib.suppress(Unproved):
            require(node.graph is self._graph, "the node is in another graph")
            if op(node) in ELEMENTWISE:
                operands = inputs(node)[:1] if op(node) in UNARY else inputs(node)
                rows = [value for value in operands if not self._is_one_row(value)]
            else:
                require(self._row_rank and _works_along_rows(node), "the node mixes rows")
                rows = inputs(node) if op(node) == "Concat" else [operand(node)]
            return rows if all(map(self._has_rows, (*rows, *node.outputs))) else []
        return []


def _works_along_rows(node: Node) -> bool:
    name = op(node)
    if name == "Pad":
        return set(padding(node)[:-1]) == {(0, 0)} and all(map(is_constant, inputs(node)[1:]))
    if name in REDUCTIONS:
        return bool(attribute(node, "keepdims")) and reduced_axes(node) == [rank(node.inputs[0]) - 1]
    if name not in _ALONG_AN_AXIS or axis_of(node) != rank(node.inputs[0]) - 1:
        return False
    return name == "Concat" or all(rank(value) <= 1 for value in inputs(node)[1:])
