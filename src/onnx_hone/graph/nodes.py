"""Read a node's operator and arguments. An argument is found by its name, be it an attribute or an input."""

from __future__ import annotations

import graphlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from onnx_ir import AttributeType, Graph, Model, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import constant, elements, facts, fixed, rank, scalar
from onnx_hone.graph.schemas import MICROSOFT, signature_of

Q, DQ = "QuantizeLinear", "DequantizeLinear"
_REQUIRED: Any = object()
OLDER_NAMES = {"constant_value": "value", "K": "k"}


def op(node: Node | None) -> str:
    """The operator: "Add", or "com.microsoft.Gelu" outside the standard domain. Q and DQ have one name in both."""
    if node is None:
        return ""
    domain, op_type = node.domain, node.op_type
    if not domain or (domain == MICROSOFT and op_type in (Q, DQ)):
        return op_type
    return f"{domain}.{op_type}"


def label(node: Node) -> str:
    """What to call the node in a message."""
    return node.name or next((value.name for value in node.outputs if value.name), node.op_type)


def opset(node: Node) -> int:
    """The version of the node's domain that the model imports."""
    return node.version or 0


def inputs(node: Node) -> list[Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def maybe_input(node: Node, which: int | str) -> Value | None:
    """An input by position or by its name in the standard, or None if it is left out."""
    if isinstance(which, str):
        signature = signature_of(node)
        if signature is None or which not in signature.inputs:
            return None
        which = signature.inputs[which]
    return node.inputs[which] if which < len(node.inputs) else None


def operand(node: Node, which: int | str = 0) -> Value:
    """An input by position or by its name in the standard."""
    value = maybe_input(node, which)
    if value is None:
        raise Unproved(f"{node.op_type} has no input {which}")
    return value


def attribute(node: Node, name: str, default: Any = _REQUIRED) -> Any:
    """An attribute's value, or else the standard's default, or else `default`."""
    found = node.attributes.data.get(name)
    if found is not None:
        return found.value
    signature = signature_of(node)
    value = signature.defaults.get(name, default) if signature else default
    if value is _REQUIRED:
        raise Unproved(f"{node.op_type} has no `{name}`")
    return value


def number(node: Node, name: str, default: Any = _REQUIRED) -> Any:
    """A constant argument of one element, such as Clip's `min`, or `default` if it is left out."""
    value = maybe_input(node, name)
    if value is not None:
        return scalar(value)
    return attribute(node, name if name in node.attributes else OLDER_NAMES.get(name, name), default)


def sizes(node: Node, name: str, default: Any = _REQUIRED) -> list[Dim]:
    """An integer list argument that may be symbolic, such as Slice's `ends`, or `default` if it is left out."""
    value = maybe_input(node, name)
    if value is None:
        found = attribute(node, name, default)
        return found if found is default else list(found)
    return (constant(value) if facts(value).tensor is not None else elements(value)).ravel().tolist()


def ints(node: Node, name: str, default: Any = _REQUIRED) -> list[int]:
    """A constant integer list argument, or `default` if it is left out."""
    found: Any = sizes(node, name, default)
    return found if found is default else list(fixed(found))


def positive(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    require(-rank <= axis < rank, "an axis or index is out of range")
    return axis % rank


def positives(axes: Iterable[int], rank: int) -> list[int]:
    found = [positive(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def axis_of(node: Node) -> int:
    """The `axis` attribute, counted from the front of the first input."""
    return positive(attribute(node, "axis"), rank(node.inputs[0]))


def permutation(transpose: Node) -> tuple[int, ...]:
    perm = tuple(attribute(transpose, "perm", None) or reversed(range(rank(transpose.inputs[0]))))
    require(sorted(perm) == list(range(len(perm))), "a perm is not a permutation")
    return perm


def reduced_axes(reduction: Node) -> list[int]:
    """The axes that a Reduce operator reduces, counted from the front and sorted."""
    count = rank(reduction.inputs[0])
    axes = ints(reduction, "axes", ())
    if axes or attribute(reduction, "noop_with_empty_axes", 0):
        return sorted(positives(axes, count))
    return list(range(count))


def padding(pad: Node) -> list[tuple[Dim, Dim]]:
    """What a Pad adds before and after each axis of its input."""
    count = rank(pad.inputs[0])
    axes, amounts = positives(ints(pad, "axes", range(count)), count), sizes(pad, "pads")
    require(len(amounts) == 2 * len(axes), "a Pad does not have two pads for each axis")
    by_axis = {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}
    return [by_axis.get(axis, (0, 0)) for axis in range(count)]


def windows(slice_: Node) -> dict[int, tuple[Dim, Dim, int]]:
    """The start, end and step of a Slice, as written, for each axis that it names, counted from the front."""
    starts, ends = sizes(slice_, "starts"), sizes(slice_, "ends")
    axes = positives(ints(slice_, "axes", range(len(starts))), rank(slice_.inputs[0]))
    steps = ints(slice_, "steps", [1] * len(starts))
    require(len(starts) == len(ends) == len(axes) == len(steps), "the arguments of a Slice differ in length")
    require(all(steps), "a Slice has a step of 0")
    return dict(zip(axes, zip(starts, ends, steps, strict=True), strict=True))


def subgraphs(node: Node) -> list[Graph]:
    found = []
    for attr in node.attributes.data.values():
        if attr.type is AttributeType.GRAPH and attr.value is not None:
            found.append(attr.value)
        elif attr.type is AttributeType.GRAPHS and attr.value is not None:
            found.extend(attr.value)
    return found


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """These nodes, each followed by those in its subgraphs."""
    for node in nodes:
        yield node
        if node.attributes.data:
            for graph in subgraphs(node):
                yield from walk(graph)


def reads(node: Node) -> list[Value]:
    """Its inputs, and those of the nodes in its subgraphs."""
    return [value for inner in walk([node]) for value in inputs(inner)]


def needed_nodes(graph: Graph) -> list[Node]:
    """Those of the graph's own nodes that its outputs are computed from, in order."""
    needed, found = set(graph.outputs), []
    for node in reversed(graph):
        if not needed.isdisjoint(node.outputs):
            found.append(node)
            needed.update(reads(node))
    return found[::-1]


def all_nodes(model: Model) -> Iterator[Node]:
    """Those of subgraphs and local functions too."""
    return (node for top in (model.graph, *model.functions.values()) for node in walk(top))


def in_order(nodes: Collection[Node]) -> Iterable[Node]:
    """Each of these nodes after those among them that it reads."""
    needs = {node: [earlier for earlier in node.predecessors() if earlier in nodes] for node in nodes}
    return graphlib.TopologicalSorter(needs).static_order()


def graphs(graph: Graph) -> list[Graph]:
    """The graph and all that are nested in it."""
    return [graph, *(inner for node in walk(graph) if node.attributes.data for inner in subgraphs(node))]


def values(graph: Graph) -> Iterator[Value]:
    """Every value that the graph or one nested in it defines."""
    for scope in graphs(graph):
        yield from scope.inputs
        yield from (value for value in scope.initializers.values() if not value.is_graph_input())
        for node in scope:
            yield from node.outputs
