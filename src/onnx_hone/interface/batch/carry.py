"""Follow the rows of a batch through a graph, and rewrite each node that has the old batch size baked in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from onnx_ir import Graph, Node, Value

from onnx_hone.errors import HoneError, Unproved, require
from onnx_hone.graph.facts import facts, is_constant, maybe_shape
from onnx_hone.graph.nodes import label, op, reads, subgraphs
from onnx_hone.interface.batch import arithmetic, axes, layers, movement  # noqa: F401  These fill HANDLERS.
from onnx_hone.interface.batch.rows import Rows, Tensor
from onnx_hone.interface.batch.site import HANDLERS, Site
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement

_PICKS = "the size of its result depends on the data, so the rows would no longer line up"
_REFUSALS = {
    **dict.fromkeys(("Compress", "NonMaxSuppression", "NonZero", "Range", "Unique"), _PICKS),
    "DynamicQuantizeLinear": "it takes one scale from all rows, so each row's result would depend on the others",
    **{
        name: f"onnx-hone does not follow the rows into its body. If its length is fixed, add --avoid {name}"
        for name in ("Loop", "Scan")
    },
}


class Carrier:
    """While it works, the facts of each value stay those that held at the old batch size."""

    def __init__(self, g: Editor, rows: Rows, input_axes: Mapping[Value, int]) -> None:
        self._g, self._rows = g, rows
        self.axes: dict[Value, int] = dict(input_axes)
        # The values whose declared shapes no longer hold.
        self.outdated: list[Value] = []
        # For a value whose rows have no axis to themselves: the node at which they lost it.
        self._lost_at: dict[Value, str] = {}

    def through(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if any(value in self.axes for value in reads(node)):
                self._apply(node, self._branches(node) if op(node) == "If" else _handler)

    def output_axis(self, graph: Graph, index: int) -> int | None:
        """Give the output's rows an axis that has nothing else on it."""
        x = self._tensor(graph.outputs[index])
        if x.axis is None or x.known_shape is None or self._rows.is_batch_axis(x):
            return x.axis
        if self._rows.old_batch != 1 or 1 not in x.shape:
            raise HoneError(f"{self._lost_at[x.value]} loses the batch axis, and the output '{x.value.name}' has none")
        return self._move_output(graph, index, x.shape.index(1))

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(value, maybe_shape(value), self.axes.get(value))

    def _apply(self, node: Node, handler: Callable[[Site], Sequence[Tensor]]) -> None:
        site = Site(node, [None if value is None else self._tensor(value) for value in node.inputs], self._rows)
        place = f"the {node.op_type} '{label(node)}'"
        results: list[Tensor] = []

        def build() -> Replacement:
            try:
                results.extend(handler(site))
            except Unproved as reason:
                raise HoneError(f"a batch cannot pass {place}: {reason}") from None
            return {old: new.value for old, new in zip(node.outputs, results, strict=False) if old.name != ""}

        before = list(map(facts, node.outputs))
        self._g.rewrite(node, build, is_step=False)
        self.outdated += [value for value in node.outputs if not value.is_graph_output()]
        keeps_axis = any(map(self._has_batch_axis, site.present))
        earlier = next((self._lost_at[x.value] for x in site.present if x.value in self._lost_at), place)
        for known, new in zip(before, results, strict=False):
            for value in (new.value, *_named_copies(new.value)):
                if not is_constant(value):
                    facts(value).shape, facts(value).elements = known.shape, known.elements
                if new.axis is not None:
                    self.axes[value] = new.axis
                    self._lost_at[value] = place if keeps_axis else earlier

    def _has_batch_axis(self, x: Tensor) -> bool:
        return x.known_shape is not None and self._rows.is_batch_axis(x)

    def _branches(self, node: Node) -> Callable[[Site], Sequence[Tensor]]:
        branches, result_axes = subgraphs(node), []
        if node.inputs[0] not in self.axes:
            for branch in branches:
                self.through(list(branch))
            for index in range(len(node.outputs)):
                axis = next((self.axes[b.outputs[index]] for b in branches if b.outputs[index] in self.axes), None)
                for branch in branches:
                    if axis is not None and self.axes.get(branch.outputs[index]) != axis:
                        self._move_output(branch, index, axis)
                result_axes.append(axis)

        def handler(site: Site) -> Sequence[Tensor]:
            require(not site.input().has_rows, "each row would choose its own branch")
            results = zip(node.outputs, result_axes, strict=True)
            return [self._tensor(value)._replace(axis=axis) for value, axis in results]

        return handler

    def _move_output(self, graph: Graph, index: int, axis: int) -> int:
        """Other readers keep the value as it is."""
        old = graph.outputs[index]
        last = self._g.behind(old, "Identity")
        self._g.take_over_output(old, last)
        node = last.producer()
        assert node is not None
        self._apply(node, lambda site: [self._rows.along(site.input(), axis)])
        return axis


def _handler(site: Site) -> Sequence[Tensor]:
    name = op(site.node)
    require(name in HANDLERS, _REFUSALS.get(name, f"onnx-hone does not know how {name} treats the rows of a batch"))
    return HANDLERS[name](site)


def _named_copies(value: Value) -> list[Value]:
    """The editor puts an Identity in front of an output whose new value cannot take its name."""
    copies = (reader.outputs[0] for reader in value.consumers() if op(reader) == "Identity")
    return [named for named in copies if named.is_graph_output()]
