"""Line two graphs up, and find the places where they compute one tensor by different nodes or constants."""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir
from onnx_ir import DataType, Node, TensorProtocol, Value

from onnx_hone.analysis.divisors import comes_near_a_pole
from onnx_hone.graph.facts import facts
from onnx_hone.graph.kinds import MOVEMENT, names
from onnx_hone.graph.nodes import DQ, Q, op, reads, walk
from onnx_hone.io.load import load
from onnx_hone.running.roles import LOOKUPS, uses_through
from onnx_hone.running.subject import Subject
from onnx_hone.verification.twins import form_of

_RESULT = "onnx_hone.result"
# Their results take only some of the values in their range, so other values are tried in front of them.
_DISCRETE = names("Cast CastLike Ceil Floor Round Sign") | {DQ}
_KEEP_VALUES = MOVEMENT | names("Clip MaxPool Relu")
_KEEP_ROWS = ("Cast", "Identity", DQ)
_PRODUCTS = names("Conv ConvTranspose Einsum Gemm MatMul")
# If two ways through these agree on noise in every element, they agree on everything.
LINEAR = MOVEMENT | names("""
    Add AveragePool BatchNormalization Concat Constant ConstantOfShape Conv ConvTranspose Einsum Gemm GlobalAveragePool
    MatMul Mean Mul Neg Pad ReduceMean ReduceSum Shape Sub Sum
""")  # fmt: skip


@dataclass
class Region:
    """The nodes by which one model computes a tensor from tensors that the other has too."""

    result: Value
    nodes: list[Node]
    operands: dict[Value, str]  # Each with the name under which both models can be given its value.

    def by_itself(self, whole: Subject) -> Subject:
        read = dict.fromkeys(value for node in self.nodes for value in _outer_reads(node))
        constants = [value for value in read if value.is_initializer()]
        model = onnx.ModelProto(ir_version=max(whole.model.ir_version, 4))
        for domain, version in ({"": 13} | dict(whole.model.opset_imports)).items():
            model.opset_import.add(domain=domain, version=version)
        if any(node.op_identifier() in whole.model.functions for node in walk(self.nodes)):
            model.functions.extend(map(ir.serde.serialize_function, whole.model.functions.values()))
        graph = model.graph
        for value in constants:
            graph.initializer.append(ir.serde.serialize_tensor(_tensor(value)))  # type: ignore[arg-type]
            graph.initializer[-1].name = value.name or ""
        for name, value in {name: value for value, name in self.operands.items()}.items():
            graph.input.append(_declared(name, value))
        renamed = ((name, value.name or "") for value, name in self.operands.items() if name != value.name)
        graph.node.extend(onnx.helper.make_node("Identity", [old], [new]) for old, new in renamed)
        graph.node.extend(map(ir.serde.serialize_node, self.nodes))
        graph.node.append(onnx.helper.make_node("Identity", [self.result.name or ""], [_RESULT]))
        graph.output.append(_declared(_RESULT, self.result))
        return Subject(load(model).model, None, whole.scratch)


@dataclass
class Divergence:
    ours: Region
    theirs: Region
    # What both read, by the name under which it is given: all the tensors that hold it, in each model.
    operands: dict[str, tuple[list[Value], list[Value]]]
    node: Node  # The first that one model has and the other lacks.
    kind: Hashable  # Equal for the same change in each of a model's layers.

    @property
    def nodes(self) -> list[Node]:
        return [*self.ours.nodes, *self.theirs.nodes]

    @property
    def is_linear(self) -> bool:
        return all(op(node) in LINEAR for node in self.nodes)

    @property
    def guards_a_pole(self) -> bool:
        """Whether it adds to a product what may keep a Log or a divisor from 0."""
        operators = set(map(op, self.nodes))
        is_biased = not operators.isdisjoint(_PRODUCTS) and not operators.isdisjoint(("Add", "Sub", "Sum"))
        return self.is_linear and is_biased and comes_near_a_pole(self.ours.result)

    @property
    def has_same_operators(self) -> bool:
        ours, theirs = (
            [op(n) for n in r.nodes if op(n) not in ("Constant", "Identity")] for r in (self.ours, self.theirs)
        )
        return ours == theirs


class Alignment:
    """Value numbering: tensors get one number if they are made alike, or else if they stand in the same place."""

    def __init__(self, first: ir.Model, second: ir.Model) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._number: dict[Value, int] = {}
        self._static: set[Value] = set()
        self._position = {node: place for model in (first, second) for place, node in enumerate(model.graph)}
        self._ours: defaultdict[int, list[Value]] = defaultdict(list)
        self._theirs: defaultdict[int, list[Value]] = defaultdict(list)
        self._pairs: list[tuple[Value, Value]] = []
        places: dict[Hashable, Value] = {}
        for value in self._numbered(first):
            self._ours[self._number[value]].append(value)
            places.setdefault(self._place(value), value)
        named = {value.name: value for values in self._ours.values() for value in values}
        for value in self._numbered(second):
            twin = named.get(value.name) or places.get(self._place(value))
            if twin is not None and self._stands_for(value, twin):
                self._number[value] = self._number[twin]
                self._pairs.append((twin, value))
            self._theirs[self._number[value]].append(value)

    def divergences(self, most_nodes: int) -> Iterator[Divergence]:
        for pair in self._pairs:
            ours, theirs = (self._region(result, most_nodes) for result in pair)
            if ours is not None and theirs is not None:
                read = {name: self._number[value] for value, name in (ours.operands | theirs.operands).items()}
                operands = {
                    name: (self._ours[number], [value for value in self._theirs[number] if value is not pair[1]])
                    for name, number in read.items()
                }
                kind = (pair[0].index(), *(tuple(map(self._kind, one.nodes)) for one in (ours, theirs)))
                nodes = [*ours.nodes, *theirs.nodes]
                node = next(filter(self._is_unshared, nodes), ours.nodes[-1])
                yield Divergence(ours, theirs, operands, node, kind)

    def _numbered(self, model: ir.Model) -> Iterator[Value]:
        """The values that depend on the inputs. The caller may renumber each before its readers get theirs."""
        for value in model.graph.initializers.values():
            self._note(value, _contents(value), is_static=True)
        for value in model.graph.inputs:
            if not value.is_initializer():
                self._note(
                    value, ("input", value.name, value.dtype, model.metadata_props.get(f"channels.{value.name}")), False
                )
                yield value
        for node in model.graph:
            read = _outer_reads(node)
            is_static, operands = self._static.issuperset(read), tuple(self._number[value] for value in read)
            for index, value in enumerate(node.outputs):
                self._note(
                    value,
                    _contents(value)
                    if op(node) == "Constant" and _tensor(value) is not None
                    else (form_of(node), operands, index),
                    is_static,
                )
                if op(node) == "Identity":
                    self._number[value] = operands[0]
                if value.name and not is_static:
                    yield value

    def _note(self, value: Value, key: Hashable, is_static: bool) -> None:
        self._number[value] = self._numbers.setdefault(key, len(self._numbers))
        if is_static:
            self._static.add(value)

    def _place(self, value: Value) -> Hashable:
        if (node := value.producer()) is None:
            return value
        return op(node), value.index(), *(self._number[one] for one in _outer_reads(node) if one not in self._static)

    def _stands_for(self, value: Value, twin: Value) -> bool:
        """Codes mean nothing without their scale, so a difference in a Q ends at its DQ."""
        node, number = value.producer(), self._number[value]
        if node is None or twin.producer() is None or number == self._number[twin]:
            return False
        is_new = number not in self._ours and op(node) != Q
        return (is_new or value.is_graph_output()) and _is_tensor(value) and value.type == twin.type

    def _region(self, result: Value, most_nodes: int) -> Region | None:
        nodes: set[Node] = set()
        operands: dict[Value, str] = {}
        pending = [result]
        while pending:
            value = pending.pop()
            if value is not result and self._is_operand(value):
                first = self._ours[self._number[value]][0]
                operands[value] = first.name or "" if first.is_graph_input() else f"onnx_hone.probe.{first.name}"
            elif (node := value.producer()) is not None and node not in nodes:
                nodes.add(node)
                pending += _outer_reads(node)
            elif node is None and not value.is_initializer():
                return None
            if len(nodes) > most_nodes:
                return None
        if any(value.producer() in nodes for value in operands):
            return None
        return Region(result, sorted(nodes, key=self._position.__getitem__), operands)

    def _is_operand(self, value: Value) -> bool:
        number = self._number[value]
        if number not in self._ours or number not in self._theirs:
            return False
        holders = self._ours[number][0], self._theirs[number][0]
        return all(_is_tensor(holder) and not _is_discrete(holder) for holder in holders)

    def _is_unshared(self, node: Node) -> bool:
        result = node.outputs[0]
        is_shared = self._number[result] in self._ours and self._number[result] in self._theirs
        return result not in self._static and not is_shared

    def _kind(self, node: Node) -> Hashable:
        """Weights differ from layer to layer, and count only where they are looked up."""
        tensors = ((value, _tensor(value)) for value in _outer_reads(node))
        settings = (v for v, tensor in tensors if tensor is not None and (tensor.size == 1 or _is_table(v)))
        return form_of(node), *(self._number[value] for value in settings)


def _outer_reads(node: Node) -> list[Value]:
    return [value for value in reads(node) if value.graph is node.graph]


def _tensor(value: Value) -> TensorProtocol | None:
    return value.const_value if value.is_initializer() else facts(value).tensor


def _contents(value: Value) -> Hashable:
    """All of a weight counts, as a change may be in a rare row or at a unit that noise never fires."""
    if (tensor := _tensor(value)) is None:
        return value
    if tensor.dtype == DataType.STRING:
        return tensor.shape.numpy(), *tensor.numpy().flat
    return tensor.dtype, tensor.shape.numpy(), zlib.crc32(tensor.tobytes())


def _is_table(value: Value) -> bool:
    return any(op(node) in LOOKUPS and index != 1 for node, index in uses_through(value, _KEEP_ROWS))


def _is_tensor(value: Value) -> bool:
    return type(value.type) is ir.TensorType and bool(value.dtype)


def _is_discrete(value: Value) -> bool:
    if value.dtype == DataType.BOOL:
        return value.producer() is not None and not any(op(node) == "If" for node, _ in value.uses())
    while (node := value.producer()) is not None and op(node) in _KEEP_VALUES and node.inputs[0] is not None:
        value = node.inputs[0]
    return op(node) in _DISCRETE and not any(_tensor(source) is not None for source in reads(node)[:1])  # type: ignore[arg-type]


def _declared(name: str, like: Value) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, int(like.dtype or 0), None)
