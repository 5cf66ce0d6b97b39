"""Build a region anew, with its members in the orders that the search chose."""

from __future__ import annotations

import contextlib
import graphlib

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import dtype, fixed, shape
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand
from onnx_hone.graph.perms import identity, inverse, is_identity
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.qdq import dequantize, quantize
from onnx_hone.rules.layout.links import MOVERS, constant_behind, steps_between
from onnx_hone.rules.layout.ports import RESULT, Layout, Picked, arranged, composed, layout_at, normalized, without_new
from onnx_hone.rules.layout.region import Member, Region, Tensor, input_port


class Rebuild:
    def __init__(self, region: Region, touched: list[Tensor], g: Builder) -> None:
        self._region, self._touched, self._g = region, touched, g
        self._views = {value: region.views[value] for tensor in touched for value in tensor.views}
        # Each tensor in the layouts that it has so far, as it is or behind a DQ.
        self._built: dict[tuple[Tensor, Layout, Node | None], Value] = {}
        self._weights: dict[tuple[Value, Layout], Value] = {}

    def replacements(self) -> dict[Value, Value]:
        for tensor in self._touched:
            if not _is_moved(tensor.source.member):
                self._keep(tensor)
        for member in self._moved_in_order():
            self._move(member)
        staying = (end.value for tensor in self._touched for end in tensor.readers if not _is_moved(end.member))
        replaced = {value: self._as_it_is(value) for value in staying}
        for value, (tensor, layout, dq) in self._views.items():  # A value that still exists hands its name over.
            if dq in (None, value.producer()) and (same := self._built.get(_key(tensor, layout, dq))):
                replaced[value] = same
        return replaced

    def _keep(self, tensor: Tensor) -> None:
        """A tensor whose maker stays can go on using the links that it has."""
        for value in tensor.views:
            _, layout, dq = self._views[value]
            if dq is None and (value is tensor.value or _one_link_before(value) is tensor.value):
                self._built.setdefault(_key(tensor, layout), value)

    def _moved_in_order(self) -> list[Member]:
        needs = {}
        for member in filter(_is_moved, self._region.members):
            makers = (self._views[v].tensor.source.member for v in inputs(member.node) if v in self._views)
            needs[member] = [maker for maker in makers if maker and _is_moved(maker)]
        return list(graphlib.TopologicalSorter(needs).static_order())

    def _move(self, member: Member) -> None:
        g, node, order = self._g, member.node, member.order
        operands = []
        for index, value in enumerate(node.inputs):
            port = input_port(member, index)
            operands.append(
                value and (self._in_layout(value, layout_at(port, order)) if port else self._as_it_is(value))
            )
        arguments = member.recipe.arguments(order)
        result = arguments.pop(RESULT, None)
        for name, argument in arguments.items():
            if isinstance(argument, Picked):
                arguments[name] = self._pick(self._as_it_is(argument.vector), argument)
        outputs = g.copy(node, *operands, **arguments)
        for old, new in zip(node.outputs, [self._pick(outputs[0], result)] if result else outputs, strict=True):
            if old in self._views:
                tensor = self._views[old].tensor
                self._built[_key(tensor, tensor.source.layout())] = new

    def _pick(self, vector: Value, picked: Picked) -> Value:
        return self._g.Gather(vector, self._g.constant(picked.indices, DataType.INT64))

    def _as_it_is(self, value: Value) -> Value:
        return self._in_layout(value, identity(len(self._views[value].layout))) if value in self._views else value

    def _in_layout(self, value: Value, layout: Layout) -> Value:
        if value not in self._views:
            if (value, layout) not in self._weights:
                self._weights[value, layout] = self._weight(value, layout)
            return self._weights[value, layout]
        tensor, via, dq = self._views[value]
        wanted = composed(via, layout)
        plain, key = _key(tensor, wanted), _key(tensor, wanted, dq)
        if plain not in self._built:
            self._built[plain] = self._converted(tensor, wanted)
        if dq is not None and key not in self._built:
            at_dq = self._views[dq.outputs[0]].layout
            self._built[key] = self._dequantized(dq, self._built[plain], composed(inverse(at_dq), wanted))
        return self._built[key]

    def _converted(self, tensor: Tensor, layout: Layout) -> Value:
        g, have = self._g, tensor.source.layout()
        value, quantization = self._built[_key(tensor, have)], _unit_parameters(tensor)
        for name, arguments in steps_between(tensor.sizes, have, normalized(tensor.sizes, layout)):
            if quantization is None:
                value = g.op(name, value, **arguments)
            else:
                value = quantize(g, g.op(name, dequantize(g, value, quantization), **arguments), quantization)
        return value

    def _weight(self, value: Value, layout: Layout) -> Value:
        sizes, dq = shape(value), value.producer()
        if normalized(sizes, layout) == normalized(sizes, identity(len(sizes))):
            return value
        if dq is not None and op(dq) == DQ:
            return self._dequantized(dq, self._in_layout(operand(dq), layout), layout)
        require(
            constant_behind(value) is value and dtype(value) != DataType.STRING,
            "a weight is computed, or holds strings",
        )
        perm, new_sizes = without_new(layout), fixed(arranged(sizes, layout))
        return self._g.computed(lambda array: array.transpose(perm), value, dtype=dtype(value), shape=new_sizes)

    def _dequantized(self, dq: Node, codes: Value, layout: Layout) -> Value:
        """The DQ on codes that have this layout, relative to those that it reads now."""
        if codes is dq.inputs[0] and is_identity(layout):
            return dq.outputs[0]
        quantization = Quantization.of(dq)
        if quantization.axis is None:
            return self._g.like(dq, codes)
        blocks = [self._in_layout(value, layout) for value in inputs(dq)[1:]] if quantization.block_size else []
        return self._g.like(dq, codes, *blocks, axis=layout.index(quantization.axis % len(without_new(layout))))


def _is_moved(member: Member | None) -> bool:
    return member is not None and not is_identity(member.order)


def _key(tensor: Tensor, layout: Layout, dq: Node | None = None) -> tuple[Tensor, Layout, Node | None]:
    return tensor, normalized(tensor.sizes, layout), dq


def _one_link_before(value: Value) -> Value | None:
    """What the Transpose that makes the value reads, or the unit of one if nothing else looks into that."""
    node = value.producer()
    if node is None or op(node) in MOVERS:
        return None if node is None else node.inputs[0]
    mover = operand(node).producer()
    dq = mover and operand(mover).producer()
    return operand(dq) if dq is not None and sole_reader(operand(node)) is node else None


def _unit_parameters(tensor: Tensor) -> Quantization | None:
    """The parameters of the DQ and the Q around a new link, if the tensor is codes."""
    for node in (value.producer() for value in tensor.views):
        if op(node) in (Q, DQ):
            with contextlib.suppress(Unproved):
                quantization = Quantization.of(node)
                if (
                    quantization.is_per_tensor
                    and quantization.keeps_codes
                    and quantization.code_type == dtype(tensor.value)
                ):
                    return quantization
    return None
