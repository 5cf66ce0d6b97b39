"""`--channels-last` and `--channels-first`: give an input or an output the other layout."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph import edges
from onnx_hone.graph.nodes import DQ, Q, op, values, walk
from onnx_hone.io.carried import names_set_aside
from onnx_hone.layout.perms import Perm, identity, inverse, permuted
from onnx_hone.options import Options
from onnx_hone.qdq.quantization import Quantization
from onnx_hone.rewrite.constants import array_tensor, new_constant
from onnx_hone.rewrite.journal import Bridge, Journal
from onnx_hone.rewrite.names import Names
from onnx_hone.rewrite.tidy import sort
from onnx_hone.shapes.facts import Array, maybe_shape


def change_channels(model: ir.Model, options: Options, journal: Journal) -> None:
    """Put a Transpose behind each named input and in front of each named output. The rules absorb it if they can."""
    if both := [name for name in options.channels_last if name in options.channels_first]:
        raise HoneError(f"--channels-last and --channels-first both name '{both[0]}'")
    for place, names in (("last", options.channels_last), ("first", options.channels_first)):
        for name in dict.fromkeys(names):
            _change(model, name, place, journal)


def new_layout(name: str, count: int, options: Options) -> Perm:
    """What the options do to the axes of the input or output with this name and rank."""
    place = "last" if name in options.channels_last else "first" if name in options.channels_first else None
    return identity(count) if place is None or count < 3 else _permutation(count, place)


def _permutation(count: int, place: str) -> Perm:
    return (0, *range(2, count), 1) if place == "last" else (0, count - 1, *range(1, count - 1))


def _change(model: ir.Model, name: str, place: str, journal: Journal) -> None:
    value, count = _find(model, name, f"--channels-{place} {name}")
    perm = _permutation(count, place)
    back = inverse(perm)
    roles = [role for role, has in (("input", value.is_graph_input()), ("output", value.is_graph_output())) if has]
    changed = (_Editor(model).change_input if value.is_graph_input() else _Editor(model).change_output)(value, perm)
    sort(model.graph)
    for role in roles:
        journal.bridges.append(Bridge(name, role == "input", lambda a: a.transpose(perm), lambda a: a.transpose(back)))
    sizes = "" if changed.shape is None else f": {changed.shape}"
    journal.changes.append(f"The {' and '.join(roles)} '{name}' now has its channels {place}{sizes}")


def _find(model: ir.Model, name: str, flag: str) -> tuple[Value, int]:
    """The input or output of this name, and its rank."""
    known = {value.name or "": value for value in (*model.graph.outputs, *model.graph.inputs)}
    if name not in known:
        ins, outs = (
            ", ".join(v.name or "" for v in side) or "none" for side in (model.graph.inputs, model.graph.outputs)
        )
        raise HoneError(f"{flag}: the model has no input or output '{name}'. Its inputs: {ins}. Its outputs: {outs}")
    value = known[name]
    sizes = value.shape if maybe_shape(value) is None else maybe_shape(value)
    if sizes is None or type(value.type) is not ir.TensorType:
        raise HoneError(f"{flag}: '{name}' is not a tensor of known rank")
    if len(sizes) < 3:
        raise HoneError(
            f"{flag}: '{name}' has rank {len(sizes)}, and a layout needs a batch, channels and a third axis"
        )
    return value, len(sizes)


class _Editor:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._value_names = Names([*(value.name for value in values(model.graph)), *names_set_aside(model)])
        self._node_names = Names(node.name for node in walk(model.graph))

    def change_input(self, value: Value, perm: Perm) -> Value:
        uses = value.uses()
        nodes = self._transpose(value, inverse(perm), (use.node for use in uses if op(use.node) == DQ and not use.idx))
        for node, index in uses:
            edges.set_input(node, index, nodes[-1].outputs[0])
        if uses:
            self._model.graph[0].prepend(nodes)
        else:
            edges.detach(nodes[0])
        value.shape = _permuted_shape(value.shape, perm)
        if value.const_value is not None:
            value.const_value = array_tensor(value.const_value.numpy().transpose(perm))
        return value

    def change_output(self, value: Value, perm: Perm) -> Value:
        graph, maker = self._model.graph, value.producer()
        nodes = self._transpose(value, perm, [maker] if maker is not None and op(maker) == Q else [])
        graph.extend(nodes)
        new, name = nodes[-1].outputs[0], value.name
        value.name = self._value_names.fresh(f"{name}_before")
        new.name, new.type, new.shape = name, value.type, _permuted_shape(value.shape, perm)
        new.doc_string = value.doc_string
        new.metadata_props.update(value.metadata_props)
        graph.outputs[:] = [new if output is value else output for output in graph.outputs]
        return new

    def _transpose(self, value: Value, perm: Perm, quantizers: Iterable[Node]) -> list[Node]:
        """A Transpose of the value: a unit with the parameters of one of these nodes, if they keep every code."""
        stem, attribute = value.name or "", ir.AttrInt64s("perm", perm)
        like = next(filter(None, map(_lossless_grid, quantizers)), None)
        if like is None:
            return [self._node(stem, "", "Transpose", [value], attribute)]
        # Copies, as the parameters may belong to a subgraph.
        grid = self._constant(f"{stem}_scale", like.scale), self._constant(f"{stem}_zero_point", like.zero_point)
        dq = self._node(stem, like.domain, DQ, [value, *grid])
        transpose = self._node(stem, "", "Transpose", dq.outputs, attribute)
        return [dq, transpose, self._node(stem, like.domain, Q, [*transpose.outputs, *grid])]

    def _constant(self, name: str, array: Array) -> Value:
        value = new_constant(array_tensor(array))
        value.name = self._value_names.fresh(name)
        self._model.graph.initializers.add(value)
        return value

    def _node(self, stem: str, domain: str, op_type: str, operands: Sequence[Value | None], *more: ir.Attr) -> Node:
        name, version = f"{stem}_{op_type}", self._model.opset_imports[domain]
        output = Value(name=self._value_names.fresh(name))
        return Node(
            domain, op_type, operands, more, version=version, outputs=[output], name=self._node_names.fresh(name)
        )


def _lossless_grid(node: Node) -> Quantization | None:
    with contextlib.suppress(Unproved):
        found = Quantization.of(node)
        if found.is_per_tensor and found.keeps_codes:
            return found
    return None


def _permuted_shape(declared: ir.Shape | None, perm: Perm) -> ir.Shape | None:
    if declared is None or len(declared) != len(perm):
        return None
    return ir.Shape(permuted(list(declared), perm), denotations=[declared.get_denotation(axis) for axis in perm])
