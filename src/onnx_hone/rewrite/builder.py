"""The `g` that a rule gets. It makes nodes and constants, which join the graph only if the rule's answer is taken."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Attr, DataType, Graph, Node, Value

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import edges
from onnx_hone.graph.facts import Array, dtype, is_constant, set_constant
from onnx_hone.graph.nodes import op, walk
from onnx_hone.graph.schemas import Parameters, contrib_parameters, forbidden_type, signature, signature_of
from onnx_hone.options import Options
from onnx_hone.rewrite import growth
from onnx_hone.rewrite.constants import ConstantPool, array_tensor, computed_tensor, new_constant
from onnx_hone.rewrite.edit import Draft, Notes
from onnx_hone.rewrite.kernels import Kernels
from onnx_hone.rewrite.misuse import Call, attribute_name, is_input
from onnx_hone.rewrite.rounding import RoundingGuard
from onnx_hone.rewrite.target import Form, TargetDescription
from onnx_hone.wording import suggestion

T = TypeVar("T")


class Builder:
    def __init__(self, model: ir.Model, options: Options, target: TargetDescription) -> None:
        self.model, self.options, self.target = model, options, target
        self.constants = ConstantPool()
        self.erased: dict[Node, None] = {}
        self.edit_count = 0
        self._drafts: list[Draft] = []
        self._notes = Notes()
        self._visited: Node | None = None
        self._memos: dict[Hashable, Any] = {}
        self._rounding = RoundingGuard(model)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)

    @functools.cached_property
    def growth_limit(self) -> int:
        """How many bytes one rewrite may add to the file."""
        return growth.growth_limit(self.model)

    @functools.cached_property
    def _kernels(self) -> Kernels:
        return Kernels(walk(self.model.graph), self.target.has_kernel)

    @property
    def drafts(self) -> list[Node]:
        """The nodes that the current rule has made so far."""
        return [draft.node for draft in self._drafts]

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        """`g.Add(a, b)` is `g.op("Add", a, b)`."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.op, op_type)

    def op(self, op_type: str, *operands: Value | None, domain: str = "", **arguments: Any) -> Value:
        """The output of a new node.

        A keyword becomes an attribute or a constant input, whichever the model's opset has, and None leaves it out.
        The rule is given up if the opset or ONNX Runtime lacks the operator for these types. A call that no opset
        would take raises a TypeError.
        """
        return self.ops(op_type, *operands, count=1, domain=domain, **arguments)[0]

    def ops(
        self, op_type: str, *operands: Value | None, count: int, domain: str = "", **arguments: Any
    ) -> Sequence[Value]:
        """The outputs of a new node that has `count` of them."""
        version = self.model.opset_imports.get(domain, 1) if domain else self.opset
        known: Parameters | None = signature(op_type, version, domain)
        if known is None and not domain and onnx.defs.has(op_type):
            self.want(op_type)
        known = known or contrib_parameters(op_type, domain)
        if known is None and not domain:
            standard = (schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
            raise ValueError(f"ONNX has no operator {op_type}.{suggestion(op_type, standard)}")
        Call(op_type, domain, operands, arguments, count).check(known, version)
        placed, attributes = self._placed(known, operands, {}, arguments)
        return self._draft(Node(domain, op_type, placed, attributes, version=version, num_outputs=count))

    def like(self, original: Node, *operands: Value | None, **arguments: Any) -> Value:
        """The first output of `copy`."""
        return self.copy(original, *operands, **arguments)[0]

    def copy(self, original: Node, *operands: Value | None, **arguments: Any) -> Sequence[Value]:
        """The outputs of a copy of a node, with other first inputs and other arguments. None takes one away."""
        outputs = [Value(name="" if value.name == "" else None) for value in original.outputs]
        known: Parameters | None = signature_of(original)
        if known is None and arguments:
            known = contrib_parameters(original.op_type, original.domain)
        Call(original.op_type, original.domain, operands, arguments, None).check(known, original.version or 0)
        operands = (*operands, *original.inputs[len(operands) :])
        placed, attributes = self._placed(known, operands, original.attributes.data, arguments)
        node = Node(
            original.domain, original.op_type, placed, attributes, overload=original.overload,
            version=original.version, outputs=outputs,
        )  # fmt: skip
        return self._draft(node, original)

    def clone(self, body: Graph) -> Graph:
        """A copy of a subgraph. One that this sweep has edited may be out of order, so the rule waits for the next."""
        require(not any(node in self.erased for node in walk(body)), "its subgraph has just been edited")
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
            for value in node.outputs:
                # A body may misdeclare a sequence, and nothing corrects that.
                if type(value.type) is not ir.TensorType:
                    value.shape = None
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
        require(all(map(is_constant, sources)), "a weight that it would change is not a constant")
        return self.constants.stand_in(new_constant(computed_tensor(function, sources, dtype, shape)))

    def can_afford(self, added_bytes: int, *replaced: Value | None) -> bool:
        """Whether the file stays within the growth limit, given that replaced constants go unless they are shared."""
        return added_bytes - growth.freed_bytes(replaced) <= self.growth_limit

    def may_round(self, value: Value) -> bool:
        """Whether the value's last bit may change. The editor asks this of the values that a rule replaces."""
        return self._rounding.allows([value])

    def memo(self, key: Hashable, make: Callable[[], T]) -> T:
        """A rule's own notes, which last for one sweep over the graph."""
        if key not in self._memos:
            self._memos[key] = make()
        return self._memos[key]

    def prefers(self, form: Form) -> bool:
        return form in self.target.preferred_forms

    def tell(self, sentence: str) -> None:
        """Say this among the report's changes, if the replacement is taken."""
        self._notes.changes.append(sentence)

    def report(self, key: str, entries: Iterable[Any]) -> None:
        """Add these JSON values to a list of the report, if the replacement is taken."""
        self._notes.details.extend((key, entry) for entry in entries)

    def annotate(self, node: Node, key: str, text: str) -> None:
        """Store this in a node's metadata, if the replacement is taken."""
        self._notes.metadata.append((node, key, text))

    def want(self, op_type: str) -> NoReturn:
        """Give up on the rule for lack of this operator. The report says what a later opset would gain."""
        self._notes.wanted_ops.append(op_type)
        raise Unproved(f"opset {self.opset} has no {op_type}")

    def _draft(self, node: Node, origin: Node | None = None) -> Sequence[Value]:
        assert self._visited is not None
        self._drafts.append(Draft(node, origin))
        infer(node)
        if kind := forbidden_type(node):
            raise Unproved(f"opset {self.opset} does not allow the {op(node)} on {kind.name.lower()} that it would add")
        if not self._kernels.allow(node, self._visited):
            types = dict.fromkeys(value.dtype.name.lower() for value in node.inputs if value and value.dtype)
            raise Unproved(f"the back end has no kernel for the {op(node)} on {' and '.join(types)} that it would add")
        return node.outputs

    def _placed(
        self, known: Parameters | None, first: Sequence[Value | None], kept: dict[str, Attr], arguments: dict[str, Any]
    ) -> tuple[list[Value | None], list[Attr]]:
        """A node's inputs and attributes, with each argument where this opset has it."""
        operands, attributes = list(first), dict(kept)
        for name, value in arguments.items():
            if known is not None and is_input(known, name, value):
                index = known.inputs[name]
                operands.extend([None] * (index + 1 - len(operands)))
                is_ready = value is None or isinstance(value, Value)
                operands[index] = value if is_ready else self.constant(value, _argument_type(known, index, operands))
                continue
            name = attribute_name(known, name)
            if value is None:
                attributes.pop(name, None)
            else:
                attributes[name] = _attribute(known, name, value)
        while operands and operands[-1] is None:
            operands.pop()
        return operands, list(attributes.values())


def _attribute(known: Parameters | None, name: str, value: Any) -> Attr:
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return ir.convenience.convert_attribute(name, value, known.attributes[name] if known else None)


def _argument_type(known: Parameters, index: int, operands: Sequence[Value | None]) -> DataType:
    variables, allowed = known.type_variables, known.input_types[index]
    for variable, earlier in zip(variables[:index], operands, strict=False):
        if earlier is not None and variable == variables[index]:
            return dtype(earlier)
    return next((kind for kind in (DataType.INT64, DataType.FLOAT) if kind in allowed), min(allowed))


def _converted(array: Array, to: DataType) -> Array:
    if array.dtype == to.numpy():
        return array
    if to.is_integer():
        require(array.size == 0 or to.min <= array.min() <= array.max() <= to.max, "a new constant overflows its type")
        return array.astype(to.numpy())
    with np.errstate(all="ignore"):
        result = array.astype(to.numpy())
    if to.is_floating_point():
        wanted, got = array.astype(np.float64), result.astype(np.float64)
        close = np.isclose(got, wanted, rtol=float(to.eps), atol=0, equal_nan=True)
        require(close.all(), "a new constant overflows or vanishes in its type")
    return result
