"""The `g` that a rule gets. It makes nodes and constants, which join the graph only if the rule's answer is taken."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Graph, Node, Value

from onnx_hone.compute.runtime import has_kernel
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import edges
from onnx_hone.graph.nodes import DQ, OLDER_NAMES, Q, inputs, label, op, values, walk
from onnx_hone.graph.schemas import Signature, first_opset_with, forbidden_type, signature_of
from onnx_hone.options import Options
from onnx_hone.rewrite.constants import ConstantPool, array_tensor, computed_tensor, new_constant
from onnx_hone.rewrite.guards import RoundingGuard
from onnx_hone.rewrite.journal import Journal
from onnx_hone.shapes.facts import Array, byte_size, dtype, is_constant, set_constant
from onnx_hone.shapes.infer import infer

T = TypeVar("T")

_LEAST_GROWTH_LIMIT = 64 * 1024
_ANY_TYPE = frozenset(("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"))


@dataclass
class Draft:
    """A node that a rule has made, and the node whose name and notes it takes if that one goes."""

    node: Node
    origin: Node | None = None


class Builder:
    def __init__(self, model: ir.Model, options: Options, journal: Journal) -> None:
        self.model, self.options, self.journal = model, options, journal
        self.opset: int = model.opset_imports.get("", 0)
        self.constants = ConstantPool()
        # How many bytes one rewrite may add to the file: 64 KiB, or 1% of the weights if that is more.
        weights = sum(byte_size(value) for value in values(model.graph) if is_constant(value))
        self.growth_limit: int = max(_LEAST_GROWTH_LIMIT, weights // 100)
        self.erased: dict[Node, None] = {}
        self._drafts: list[Draft] = []
        self._visited: Node | None = None
        self._memos: dict[Hashable, Any] = {}
        self._rounding = RoundingGuard([])
        self._kernels = {_kernel(node) for node in walk(model.graph)}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        """`g.Add(a, b)` is `g.op("Add", a, b)`."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def op(self, op_type: str, *operands: Value | None, domain: str = "", **arguments: Any) -> Value:
        """The output of a new node.

        A keyword becomes an attribute or a constant input, whichever the model's opset has, and None leaves it out.
        The rule is given up if the opset or ONNX Runtime lacks the operator for these types.
        """
        return self.ops(op_type, *operands, count=1, domain=domain, **arguments)[0]

    def ops(
        self, op_type: str, *operands: Value | None, count: int, domain: str = "", **arguments: Any
    ) -> Sequence[Value]:
        """The outputs of a new node that has `count` of them."""
        version = self.model.opset_imports.get(domain, 1) if domain else self.opset
        node = Node(domain, op_type, (), version=version, num_outputs=count)
        if signature_of(node) is None and not domain and first_opset_with(op_type, self.opset):
            self.want(op_type)
        return self._draft(node, list(operands), arguments, None)

    def like(self, original: Node, *operands: Value | None, **arguments: Any) -> Value:
        """The first output of `copy`."""
        return self.copy(original, *operands, **arguments)[0]

    def copy(self, original: Node, *operands: Value | None, **arguments: Any) -> Sequence[Value]:
        """The outputs of a copy of a node, with other first inputs and other arguments. None takes one away."""
        outputs = [Value(name="" if value.name == "" else None) for value in original.outputs]
        node = Node(
            original.domain, original.op_type, (), original.attributes, overload=original.overload,
            version=original.version, outputs=outputs,
        )  # fmt: skip
        return self._draft(node, [*operands, *original.inputs[len(operands) :]], arguments, original)

    def clone(self, body: Graph) -> Graph:
        """A copy of a subgraph. One that this sweep has edited may be out of order, so the rule waits for the next."""
        require(not any(node in self.erased for node in walk(body)))
        return body.clone(allow_outer_scope_values=True)

    def inline(self, body: Graph, arguments: Sequence[Value] = ()) -> list[Value]:
        """The outputs of a copy of a subgraph's nodes, with these values for its inputs."""
        clone = self.clone(body)
        given = dict(zip(clone.inputs, arguments, strict=True))
        for value, argument in given.items():
            for use in value.uses():
                edges.set_input(use.node, use.idx, argument)
        for value in clone.initializers.values():
            if value.const_value is not None:
                set_constant(value, value.const_value)
        results, nodes = [given.get(value, value) for value in clone.outputs], list(clone)
        clone.outputs.clear()
        clone.initializers.clear()
        clone.remove(nodes)
        self._drafts.extend(map(Draft, nodes))
        for node in nodes:
            infer(node)
        return results

    def constant(self, contents: Any, like: Value | DataType | None = None) -> Value:
        """A constant, of the type of `like` if given. The rule is given up if a number overflows or vanishes in it."""
        array = np.asarray(contents)
        if like is not None:
            array = _converted(array, like if isinstance(like, DataType) else dtype(like))
        return self.constants.stand_in(new_constant(array_tensor(array)))

    def computed(self, function: Callable[..., Array], *sources: Value, dtype: DataType, shape: Sequence[int]) -> Value:
        """A constant that is a function of other constants' arrays, cast to `dtype`. Use it for weights.

        If it is large it takes no memory: the function runs when the model is written, so it must not fail or look
        at the graph.
        """
        require(all(map(is_constant, sources)))
        return self.constants.stand_in(new_constant(computed_tensor(function, sources, dtype, shape)))

    def can_afford(self, added_bytes: int, *replaced: Value | None) -> bool:
        """Whether the file stays within the growth limit, given that replaced constants go unless they are shared."""
        freed = sum(byte_size(v) for v in set(replaced) if v is not None and is_constant(v) and edges.use_count(v) <= 1)
        return added_bytes - freed <= self.growth_limit

    def may_round(self, value: Value) -> bool:
        """Whether the value's last bit may change. The rewriter asks this of the values that a rule replaces."""
        return self._rounding.allows([value])

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """A rule's own notes, which last for one sweep over the graph."""
        if key not in self._memos:
            self._memos[key] = make()
        return self._memos[key]

    def want(self, op_type: str) -> None:
        """Give up on the rule for lack of this operator, and note what a later opset would gain."""
        assert self._visited is not None
        self.journal.wanted_ops[op_type].add(label(self._visited))
        raise Unproved

    def _draft(
        self, blank: Node, operands: list[Value | None], arguments: dict[str, Any], origin: Node | None
    ) -> Sequence[Value]:
        known = signature_of(blank)
        for name, argument in arguments.items():
            self._place(blank, known, operands, name, argument)
        while operands and operands[-1] is None:
            operands.pop()
        node = Node(
            blank.domain, blank.op_type, operands, blank.attributes, overload=blank.overload, version=blank.version,
            outputs=[Value(name=value.name) for value in blank.outputs],
        )  # fmt: skip
        self._drafts.append(Draft(node, origin))
        infer(node)
        require(self._is_portable(node, known))
        return node.outputs

    def _place(self, node: Node, known: Signature | None, operands: list[Value | None], name: str, value: Any) -> None:
        """Put an argument where this opset has it."""
        if known is not None and name in known.inputs:
            index = known.inputs[name]
            operands.extend([None] * (index + 1 - len(operands)))
            if value is not None and not isinstance(value, Value):
                value = self.constant(value, self._argument_type(known, index, operands))
            operands[index] = value
            return
        if known is not None and name not in known.attributes:
            name = OLDER_NAMES.get(name, name)
        if value is None:
            node.attributes.pop(name, None)
        else:
            require(not isinstance(value, Value) and (known is None or name in known.attributes))
            value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            node.attributes[name] = ir.convenience.convert_attribute(
                name, value, known.attributes[name] if known else None
            )

    @staticmethod
    def _argument_type(known: Signature, index: int, operands: Sequence[Value | None]) -> DataType:
        formals, allowed = known.schema.inputs, known.input_types[index]
        for formal, earlier in zip(formals[:index], operands, strict=False):
            if earlier is not None and formal.type_str == formals[index].type_str:
                return dtype(earlier)
        return next((kind for kind in (DataType.INT64, DataType.FLOAT) if kind in allowed), min(allowed))

    def _is_portable(self, node: Node, known: Signature | None) -> bool:
        """Whether the node is valid, and runs in ONNX Runtime if what it replaces did."""
        if forbidden_type(node):
            return False
        kernel = _kernel(node)
        if kernel in self._kernels or (op(node) in _ANY_TYPE and all(map(_fills_bytes, kernel[2][:1]))):
            return True
        if known is not None and not node.domain and op(node) not in (Q, DQ) and set(kernel[2][:1]) <= {DataType.FLOAT}:
            return True
        assert self._visited is not None
        is_standard = known is not None and not node.domain
        if has_kernel(node) or (is_standard and op(self._visited) != "Constant" and not has_kernel(self._visited)):
            self._kernels.add(kernel)
            return True
        return False


def _kernel(node: Node) -> tuple[str, str, tuple[DataType | None, ...]]:
    """What picks a runtime's kernel. Where's first input is always boolean, so its second leads."""
    types = tuple(dict.fromkeys(value.dtype for value in (*inputs(node)[node.op_type == "Where" :], *node.outputs)))
    return node.domain, node.op_type, types


def _fills_bytes(kind: DataType | None) -> bool:
    return kind == DataType.STRING or bool(kind and kind.bitwidth >= 8)


def _converted(array: Array, to: DataType) -> Array:
    if array.dtype == to.numpy():
        return array
    if to.is_integer():
        require(array.size == 0 or to.min <= array.min() <= array.max() <= to.max)
        return array.astype(to.numpy())
    with np.errstate(all="ignore"):
        result = array.astype(to.numpy())
    if to.is_floating_point():
        wanted, got = array.astype(np.float64), result.astype(np.float64)
        close = np.isclose(got, wanted, rtol=float(to.eps), atol=0, equal_nan=True)
        require(close.all())
    return result
