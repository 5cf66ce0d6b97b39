"""`--int32`: narrow int64 wherever the standard allows int32."""

from __future__ import annotations

import enum
from collections import Counter

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import HoneError
from onnx_hone.graph import dims
from onnx_hone.graph.facts import Array, constant, facts, is_constant
from onnx_hone.graph.initializers import register_constants
from onnx_hone.graph.kinds import COMPARISONS, CONTROL_FLOW, MOVEMENT
from onnx_hone.graph.nodes import graphs, inputs, label, maybe_input, op, subgraphs, walk
from onnx_hone.graph.schemas import signature_of
from onnx_hone.interface.overflow import Overflows
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Bridge, Journal
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT

INT32, INT64 = DataType.INT32, DataType.INT64
_CARRY_VALUES = MOVEMENT | {"Cast", "Concat", "Where"}
_TAKE_BOUNDS = COMPARISONS | {"Clip", "Max", "Min"}
# BitCast means something else on int32. ONNX Runtime lacks the others' kernels, and onnx rejects int32 axes of a Pad.
_NEED_INT64 = frozenset(("BitCast", "CenterCropPad", "OneHot", "Unique"))
_SENTINEL = 2**62  # At or beyond this a number means "no bound".


class Width(enum.Enum):
    NARROW = enum.auto()
    WIDE = enum.auto()
    EITHER = enum.auto()


@graph_pass("int32", exactness=EXACT)
def narrow_to_int32(g: Editor) -> None:
    model, graph, journal = g.model, g.model.graph, g.journal
    _narrow_interface_bridges(model, journal)
    narrowing = _Narrowing(g)
    for node in list(walk(graph)):
        narrowing.narrow(node)
    narrowing.fit_outputs()
    register_constants(graph, g.value_names)
    left = [node for node in narrowing.wide_nodes if op(node) != "Cast"]
    journal.details["int64_left"] = [{"node": label(node), "op": op(node)} for node in left]
    listed = ", ".join(f"{count} {name}" for name, count in Counter(map(op, left)).most_common())
    remark = f" ONNX requires int64, or a result could overflow int32, at: {listed}." if left else ""
    journal.changes.append(f"--int32: int64 inputs, outputs and arithmetic became int32.{remark}")


def _is_int64(value: Value | None) -> bool:
    return value is not None and type(value.type) is ir.TensorType and value.dtype == INT64


def _narrow_interface_bridges(model: ir.Model, journal: Journal) -> None:
    for is_input, ends in ((True, model.graph.inputs), (False, model.graph.outputs)):
        for value in filter(_is_int64, ends):
            conversions = (lambda array: array.astype(np.int32), lambda array: array.astype(np.int64))
            journal.bridges.append(Bridge(value.name or "", is_input, *conversions))


class _Narrowing:
    def __init__(self, g: Editor) -> None:
        self.g, model = g, g.model
        self.wide_nodes: list[Node] = []
        self._twins: dict[tuple[Value, bool], Value] = {}
        self._were_int64 = {value for scope in graphs(model.graph) for value in scope.outputs if _is_int64(value)}
        self._overflows = overflows = Overflows(model)
        self._kept_wide = _size_computations(model) | set(filter(overflows.must_stay_wide, walk(model.graph)))
        for value in model.graph.outputs:
            if value in overflows.large and facts(value).elements is not None:
                g.journal.warn(
                    f"--int32: the output '{value.name}' multiplies sizes, and wraps round if it passes 2^31."
                )
        self._owners: dict[ir.Graph | None, Node] = {
            body: node for node in walk(model.graph) for body in subgraphs(node)
        }
        self._checked: set[Value] = set()
        for value in filter(_is_int64, model.graph.inputs):
            if value.const_value is not None:
                value.const_value = ir.tensor(_narrowed(value.const_value.numpy(), value, False), name=value.name)
            self._retype(value)

    def narrow(self, node: Node) -> None:
        stays_wide, has_wide_bounds = False, op(node) == "Slice" and self._has_wide_bounds(node)
        for index, value in enumerate(node.inputs):
            if value is not None and (_is_int64(value) or value in self._were_int64):
                width = (
                    Width.WIDE if node in self._kept_wide or (index and has_wide_bounds) else _input_width(node, index)
                )
                stays_wide |= width == Width.WIDE
                is_recast = op(node) == "Cast" and width == Width.EITHER and _is_int64(node.outputs[0])
                if (width == Width.NARROW or is_recast) and not is_constant(value):
                    self._check_constants_behind(value)
                if width != Width.EITHER:
                    clamps = width == Width.NARROW and is_constant(value) and _is_bound(node, index, value)
                    self.g.set_input(node, index, self._as(value, INT32 if width == Width.NARROW else INT64, clamps))
        for index, value in enumerate(node.outputs):
            if _is_int64(value) and op(node) != "Constant":
                if node not in self._kept_wide and _narrow_output(node, index):
                    self._retype(value)
                else:
                    stays_wide = True
        if stays_wide:
            self.wide_nodes.append(node)

    def fit_outputs(self) -> None:
        """The model returns int32. A subgraph returns what its operator declared before."""
        for graph in graphs(self.g.model.graph):
            wanted = INT32 if graph is self.g.model.graph else INT64
            for value in list(graph.outputs):
                if value in self._were_int64 and value.dtype != wanted:
                    self._check_constants_behind(value)
                    self.g.take_over_output(value, self.g.cast(value, wanted))

    def _has_wide_bounds(self, slice_: Node) -> bool:
        bounds = slice_.inputs[1:]
        if any(bound in self._overflows.large or _may_be_sentinel(bound) for bound in bounds):
            return True
        return len(bounds) > 1 and is_constant(bounds[1]) and _turns_round(slice_, constant(bounds[1]))

    def _check_constants_behind(self, narrowed: Value) -> None:
        """A constant passes through subgraphs and sequences as int64, and would wrap around in the Cast behind them."""
        pending = [narrowed]
        while pending:
            value = pending.pop()
            if value in self._checked or value.dtype != INT64:
                continue
            self._checked.add(value)
            node = self._owners.get(value.graph) if value.is_graph_input() else value.producer()
            if is_constant(value):
                _narrowed(constant(value), value, False)
            elif node is not None and _passes_int64_on(node):
                carried = node.inputs[1:] if op(node) == "Loop" else node.inputs  # A Loop's first is its trip count.
                pending += [x for x in carried if x]
                pending += [result for body in subgraphs(node) for result in body.outputs]

    def _retype(self, value: Value) -> None:
        value.type = ir.TensorType(INT32)
        self._were_int64.add(value)

    def _as(self, value: Value, wanted: DataType, clamps: bool) -> Value:
        if value.dtype == wanted:
            return value
        if (value, clamps) not in self._twins:
            if is_constant(value):
                twin = self.g.initializer(_narrowed(constant(value), value, clamps), f"{value.name}_int32")
            else:
                twin = self.g.cast(value, wanted)
            self._twins[value, clamps] = twin
        return self._twins[value, clamps]


def _passes_int64_on(node: Node) -> bool:
    """Subgraphs and sequences keep their element types."""
    return op(node) in CONTROL_FLOW or "Sequence" in op(node) or "Optional" in op(node)


def _input_width(node: Node, index: int) -> Width:
    signature = signature_of(node)
    if signature is None or _passes_int64_on(node) or not signature.input_types:
        return Width.WIDE
    index = min(index, len(signature.input_types) - 1)
    formals = signature.schema.inputs
    if op(node) in ("Cast", "Shape", "Size"):  # A Cast to int32 would let a large constant wrap around.
        casts_constant = op(node) == "Cast" and is_constant(node.inputs[0]) and _is_int64(node.outputs[0])
        return Width.NARROW if casts_constant else Width.EITHER
    # An input of unknown type may be an int64 that this one must match.
    if node.domain or any(x.type is None for x in inputs(node)):
        return Width.WIDE
    if op(node) in _NEED_INT64 or (op(node), formals[index].name) == ("Pad", "axes"):
        return Width.WIDE
    alike = [
        types for types, f in zip(signature.input_types, formals, strict=True) if f.type_str == formals[index].type_str
    ]
    return Width.NARROW if all(INT32 in types for types in alike) else Width.WIDE


def _narrow_output(node: Node, index: int) -> bool:
    """Make the node give int32 there, if it can. Its inputs are narrowed already."""
    if op(node) == "Cast":
        node.attributes.add(ir.AttrInt64("to", INT32))
        return True
    if op(node) == "ConstantOfShape":
        filler = _narrowed(node.attributes["value"].as_tensor().numpy(), node.outputs[0], False)
        node.attributes.add(ir.AttrTensor("value", ir.tensor(filler)))
        return True
    signature = signature_of(node)
    source = signature.output_types[min(index, len(signature.output_types) - 1)] if signature else None
    return type(source) is int and op(node) not in CONTROL_FLOW and _input_width(node, source) == Width.NARROW


def _size_computations(model: ir.Model) -> set[Node]:
    """The nodes that lead from a Shape to arguments that must be int64. Narrowing them would only add Casts."""
    nodes = list(walk(model.graph))
    of_sizes: set[Node] = set()
    for node in nodes:
        from_sizes = all(is_constant(value) or value.producer() in of_sizes for value in inputs(node))
        if op(node) in ("Shape", "Size") or (from_sizes and op(node) != "Constant"):
            of_sizes.add(node)
    kept: set[Node] = set()
    for node in reversed(nodes):
        uses = [use for value in node.outputs for use in value.uses()]
        is_needed = any(reader in kept or _input_width(reader, index) == Width.WIDE for reader, index in uses)
        if node in of_sizes and is_needed and all(map(_is_int64, node.outputs)) and op(node) != "Range":
            kept.add(node)
    return kept


def _may_be_sentinel(bound: Value | None) -> bool:
    """Whether a computed bound has stayed int64 and may lie beyond int32, so that a Cast would let it wrap around."""
    if not _is_int64(bound) or is_constant(bound):
        return False
    sizes = facts(bound).elements
    return sizes is None or any(not INT32.min <= dims.lower(size) <= INT32.max for size in sizes.flat)


def _turns_round(slice_: Node, ends: Array) -> bool:
    """Going backwards, ONNX Runtime reads a type's last number as "to the front", and other large ends as "nothing"."""
    steps = maybe_input(slice_, 4)
    goes_forwards = steps is None or (is_constant(steps) and (constant(steps) > 0).all())
    return not goes_forwards and bool(((ends > INT32.max) & (ends < INT64.max)).any())


def _is_bound(node: Node, index: int, value: Value) -> bool:
    """Whether a number beyond int32 means the same there as the last one within it."""
    if op(node) == "Slice" and index > 0:
        return index != 2 or not _turns_round(node, constant(value))
    if op(node) in _TAKE_BOUNDS:
        array = constant(value)
        return bool(((array.astype(np.int32) == array) | (np.abs(array.astype(float)) >= _SENTINEL)).all())
    uses = [use for result in node.outputs for use in result.uses()]
    is_carried = op(node) in _CARRY_VALUES and not node.outputs[0].is_graph_output() and constant(value).size <= 16
    is_carried &= node.outputs[0].dtype == INT64
    return is_carried and all(op(r) in _CARRY_VALUES and _is_bound(r, i, value) for r, i in uses)


def _narrowed(array: Array, value: Value, clamps: bool) -> Array:
    clamped = np.clip(array, INT32.min, INT32.max)
    if not clamps and not np.array_equal(clamped, array):
        beyond = array[clamped != array].flat[0]
        raise HoneError(f"--int32: the constant '{value.name}' holds {beyond}, which does not fit in int32")
    return np.asarray(clamped, np.int32)
