"""Operators that the standard defines as functions, by their bodies.

A body is written for one opset. Its nodes are built anew in the model's, where an input may have to be an attribute.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import edges
from onnx_hone.graph.dims import LARGEST_SIZE
from onnx_hone.graph.facts import constant, dtype, facts, is_constant, is_float, maybe_shape, rank, scalar, static_shape
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import attribute, axis_of, op, operand, opset
from onnx_hone.graph.protos import positional_proto
from onnx_hone.graph.schemas import SHAPE_HAS_BOUNDS, SOFTMAX_HAS_ONE_AXIS, signature, signature_of
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule

_SOFTMAXES = ("Softmax", "LogSoftmax")
# These got their bodies in a later opset, in which they mean the same.
_DEFINED_FROM = {"Relu": 14, "LeakyRelu": 16, "PRelu": 16, **dict.fromkeys(_SOFTMAXES, SOFTMAX_HAS_ONE_AXIS)}
# Their bodies overflow, cancel, divide 0 by 0, change a rank or hold a Loop, so they have forms of their own.
# Bernoulli's draws a 1 with the probability of a 0.
_POORLY_DEFINED = names("""
    AffineGrid Bernoulli Celu Clip DynamicQuantizeLinear GroupNormalization LayerNormalization
    MeanVarianceNormalization Range ReduceL2 ReduceLogSumExp SequenceMap Softplus
""")
_SELECTING = names("""
    CastLike CenterCropPad DepthToSpace GreaterOrEqual LeakyRelu LessOrEqual PRelu Relu SpaceToDepth ThresholdedRelu
""")
_FUNCTIONS = {
    schema.name
    for schema in onnx.defs.get_all_schemas_with_history()
    if not schema.domain and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
}


@rule(*_SELECTING, exactness=EXACT, keeps_units=False)
def expand_exact_function(node: Node, g: Builder) -> Replacement:
    """An operator that the standard defines by a function that only compares, selects and moves becomes its body."""
    return _expanded(node, g)


@rule(*(_FUNCTIONS - _SELECTING - _POORLY_DEFINED), exactness=ROUNDING, keeps_units=False)
def expand_function(node: Node, g: Builder) -> Replacement:
    """An operator that the standard defines by a function with arithmetic in it becomes that function's body."""
    return _expanded(node, g)


def _expanded(node: Node, g: Builder) -> list[Value | None]:
    if op(node) in _SOFTMAXES and opset(node) < SOFTMAX_HAS_ONE_AXIS:
        require(axis_of(node) == rank(operand(node)) - 1, "it works over several axes")
    function = _definition(node, g.opset)
    version = next(imported.version for imported in function.opset_import if not imported.domain)
    body = _Body(node, version, dict(zip(function.input, node.inputs, strict=False)), g)
    body.build(function.node)
    return [body.values.get(name) for name in function.output[: len(node.outputs)]]


def _definition(node: Node, wanted_opset: int) -> onnx.FunctionProto:
    """The newest body that is not newer than the opset, or else the oldest."""
    known = signature(node.op_type, max(opset(node), _DEFINED_FROM.get(op(node), 0)))
    schema: Any = known and known.schema
    versions = schema and (schema.context_dependent_function_opset_versions or schema.function_opset_versions)
    require(versions, f"opset {opset(node)} does not define {op(node)} as a function")
    version = max((found for found in versions if found <= wanted_opset), default=min(versions))
    if schema.context_dependent_function_opset_versions:
        proto = positional_proto(node)
        if op(node) in _SOFTMAXES and "axis" not in node.attributes:  # The default has changed.
            proto.attribute.append(onnx.helper.make_attribute("axis", attribute(node, "axis")))
        types = [_type_of(value).SerializeToString() for value in node.inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(version, proto.SerializeToString(), types)
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise Unproved(f"the standard's function does not take it: {error}") from error
    else:
        text = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(text)
    require(function.node, "the standard's function has no body for these types and attributes")
    return function


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    sizes = maybe_shape(value)
    known = None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
    return onnx.helper.make_tensor_type_proto(dtype(value), known)


class _Body:
    """Builds the nodes of a function for one call. What is known of constants and sizes is worked out on the way."""

    def __init__(self, call: Node, version: int, values: dict[str, Value | None], g: Builder) -> None:
        self._call, self._version, self.values, self._g = call, version, values, g

    def build(self, nodes: Iterable[onnx.NodeProto]) -> None:
        for formal in nodes:
            if formal.op_type == "If":
                self._take_branch(formal)
                continue
            operands, attributes = map(self.values.get, formal.input), list(self._attributes(formal))
            node = Node("", formal.op_type, operands, attributes, num_outputs=len(formal.output), version=self._version)
            try:
                self.values.update(pair for pair in zip(formal.output, self._built(node), strict=False) if pair[0])
            finally:
                edges.detach(node)

    def _take_branch(self, formal: onnx.NodeProto) -> None:
        condition = self.values[formal.input[0]]
        require(is_constant(condition), "the standard's function branches on what is not known")
        wanted = "then_branch" if scalar(condition) else "else_branch"
        branch = next(attr.g for attr in formal.attribute if attr.name == wanted)
        self.build(branch.node)
        self.values.update(zip(formal.output, [self.values[result.name] for result in branch.output], strict=True))

    def _attributes(self, formal: onnx.NodeProto) -> Iterable[ir.Attr]:
        for attr in formal.attribute:
            require(not attr.HasField("g"), f"the standard's function holds a {formal.op_type}")
            if not attr.ref_attr_name:
                yield ir.serde.deserialize_attribute(attr)
            elif (value := attribute(self._call, attr.ref_attr_name, None)) is not None:
                yield ir.convenience.convert_attribute(attr.name, value)

    def _built(self, node: Node) -> Sequence[Value | None]:
        """`node` is one of the body with the call's inputs, in the body's opset. It never joins the graph."""
        g, name = self._g, op(node)
        infer(node)
        result = node.outputs[0]
        if is_constant(result):
            return [g.constant(constant(result))]
        known = facts(result).elements
        if len(node.outputs) == 1 and known is not None and all(isinstance(item, int) for item in known.flat):
            return [g.constant(known.astype(dtype(result).numpy()))]
        if name in ("Cast", "CastLike", "Identity"):
            kind = dtype(operand(node, 1) if name == "CastLike" else result)
            return [_cast(operand(node), kind, node if name == "CastLike" else None, g)]
        if name == "Sum" and len(node.inputs) == 2:
            return [g.Add(*node.inputs)]
        if name == "Shape" and node.attributes and g.opset < SHAPE_HAS_BOUNDS:
            bounds = {"starts": [attribute(node, "start")], "ends": [attribute(node, "end", LARGEST_SIZE)]}
            return [g.Slice(g.Shape(operand(node)), **bounds)]
        if signature(name, g.opset) is None and name in _FUNCTIONS - _POORLY_DEFINED:
            return _expanded(node, g)
        return _rebuilt(node, g)


def _cast(x: Value, kind: ir.DataType, like: Node | None, g: Builder) -> Value:
    if dtype(x) == kind:
        return x
    if is_constant(x) and is_float(x) and kind.is_integer():
        require(not (constant(x) % 1).any(), "the standard's function would cut a fraction off one of its arguments")
    if is_constant(x) and is_float(x) and kind in (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE):
        return g.computed(lambda array: array, x, dtype=kind, shape=static_shape(x))
    return g.Cast(x, to=kind, **({name: attr.value for name, attr in like.attributes.items()} if like else {}))


def _rebuilt(node: Node, g: Builder) -> Sequence[Value]:
    """The node in the model's opset."""
    old, new = signature_of(node), signature(node.op_type, g.opset)
    if old is None or new is None:
        raise Unproved(f"the standard's function needs {node.op_type}, which opset {g.opset} lacks")
    if op(node) in _SOFTMAXES and g.opset < SOFTMAX_HAS_ONE_AXIS:
        require(axis_of(node) == rank(operand(node)) - 1, f"opset {g.opset} has no {op(node)} along one inner axis")
        return [g.op(op(node), operand(node), axis=axis_of(node))]
    given = {name: attr.value for name, attr in node.attributes.items()}
    arguments = {
        name: value for name, value in given.items() if name in new.attributes or value != old.defaults.get(name)
    }
    operands = list(node.inputs)
    for name, index in old.inputs.items():
        if name not in new.inputs and name in new.attributes and index < len(operands):
            arguments[name], operands[index] = operands[index] and constant(operands[index]), None
    if "num_outputs" not in new.attributes:  # An older Split makes equal parts unasked.
        arguments.pop("num_outputs", None)
    return g.ops(node.op_type, *operands, count=len(node.outputs), **arguments)
