"""Cut a graph into places: an operator with the clamp and the data movement behind it, which all share its types."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.units import clamp_bounds, data_inputs, is_float_operator, keeps_parameters
from onnx_hone.errors import attempt
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.kinds import PRODUCTS, names
from onnx_hone.graph.nodes import maybe_input, op, operand
from onnx_hone.precision.scheme import FLOAT, Level, Scheme

NORMS = names(
    "BatchNormalization InstanceNormalization LayerNormalization RMSNormalization SimplifiedLayerNormalization"
)


@dataclass(eq=False)
class Place:
    node: Node
    levels: list[Level]  # What each of the scheme's levels comes to here.
    followers: list[Node] = field(default_factory=list)
    reason: str | None = None  # Why it starts at a wider level than the scheme's first.

    @property
    def has_weight(self) -> bool:
        return _has_weight(self.node)


class Places:
    def __init__(
        self, graph: ir.Graph, scheme: Scheme, exempt: Mapping[Node, str], overflowing: Collection[Node] = ()
    ) -> None:
        """Those that are `overflowing` the device's floats keep to integers, where they can."""
        self.all: list[Place] = []
        self.of_node: dict[Node, Place] = {}
        # A value that has the scale of another: that of its clamp's result, or of what it was moved from.
        self._shares: dict[Value, Value] = {}
        for node in graph:
            if not is_float_operator(node) or not data_inputs(node):
                continue
            leader = None if node in exempt else self._leader(node)
            if leader is None:
                self.all.append(leader := Place(node, _levels(node, scheme, node in exempt, node in overflowing)))
            else:
                leader.followers.append(node)
            self.of_node[node] = leader

    def _leader(self, node: Node) -> Place | None:
        source = operand(node)
        place = self.of_value(source)
        if place is None or place.levels[0].activations is None:
            return None
        if keeps_parameters(node) or op(node) == "Identity":
            self._shares |= dict.fromkeys(node.outputs, source)
            return place
        is_clamp = op(node) in ("Clip", "Relu") and attempt(clamp_bounds, node) is not None
        if (
            is_clamp
            and sole_reader(source) is node
            and source.producer() is place.node
            and not keeps_parameters(place.node)
        ):
            self._shares[source] = node.outputs[0]
            return place
        return None

    def of_value(self, value: Value) -> Place | None:
        node = value.producer()
        return None if node is None else self.of_node.get(node)

    def scale_owner(self, value: Value) -> Value:
        """The value whose range decides this one's scale."""
        while value in self._shares:
            value = self._shares[value]
        return value


def _has_weight(node: Node) -> bool:
    return op(node) in PRODUCTS and is_constant(maybe_input(node, 1))


def _levels(node: Node, scheme: Scheme, is_exempt: bool, overflows: bool) -> list[Level]:
    """A level that the back end lacks here becomes the next wider one, and one that changes nothing the one before."""

    def exists(level: Level) -> bool:
        if level.activations is None:
            return not overflows and (level is FLOAT or _has_weight(node))
        return scheme.takes(node, level.activations)

    usable = [] if is_exempt else [level for level in scheme.levels if exists(level)]
    found: list[Level] = []
    for number in range(len(scheme.levels)):
        wider = [level for level in scheme.levels[number:] if level in usable]
        level = wider[0] if wider else usable[-1] if usable else FLOAT
        is_same = found and found[-1].activations == level.activations and not _has_weight(node)
        found.append(found[-1] if is_same else level)
    return found
