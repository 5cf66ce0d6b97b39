"""Carry what onnx-ir has no place for: sparse tensors, map types and training information.

Loading encodes them as opaque types, string attributes and nodes of a private domain, and saving decodes those.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

import onnx
import onnx_ir as ir
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto

from onnx_hone.errors import HoneError
from onnx_hone.graph.names import CARRIED

_SPARSE_ATTRIBUTES = (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS)


@contextlib.contextmanager
def _without_log() -> Iterator[None]:
    """onnx-ir logs the faults that `repair` turns into errors, and calls a precompiled model's bytes invalid."""
    logger = logging.getLogger("onnx_ir.serde")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@_without_log()
def deserialize(proto: ModelProto) -> ir.Model:
    """The model of a proto, which is changed in the process."""
    aside = ModelProto(training_info=proto.training_info)
    is_encoded = False
    _declare_outputs_as_inputs(proto.graph)
    for scope in _scopes(proto):
        is_encoded |= _encode(scope, aside if scope is proto.graph else None)
    model = ir.serde.deserialize_model(proto)
    if is_encoded or aside.ByteSize():
        model.meta[CARRIED] = aside
    return model


@_without_log()
def serialize(model: ir.Model) -> ModelProto:
    try:
        proto = ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        raise HoneError(f"the model cannot be written: {root_cause(error)}") from error
    if CARRIED in model.meta:
        for scope in _scopes(proto):
            _decode(scope)
        proto.MergeFrom(model.meta[CARRIED])
    return proto


def root_cause(error: BaseException) -> str:
    """onnx-ir wraps an error once for each level of the model, and prints that level whole."""
    while isinstance(error, ir.serde.SerdeError) and error.__cause__ is not None:
        error = error.__cause__
    return str(error)[:300]


def has_training_info(model: ir.Model) -> bool:
    return CARRIED in model.meta and bool(model.meta[CARRIED].training_info)


def _declare_outputs_as_inputs(graph: GraphProto) -> None:
    """An input that is also an output has one declaration in onnx-ir. It must be the input's, on which facts rest."""
    declared = {info.name: info.type for info in graph.input}
    for info in graph.output:
        if info.name in declared:
            info.type.CopyFrom(declared[info.name])


def _scopes(proto: ModelProto) -> list[GraphProto | onnx.FunctionProto]:
    found: list[GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    for scope in found:
        for node in scope.node:
            for attribute in node.attribute:
                if attribute.type == AttributeProto.GRAPH:
                    found.append(attribute.g)
                elif attribute.type == AttributeProto.GRAPHS:
                    found.extend(attribute.graphs)
    return found


def _types(scope: GraphProto | onnx.FunctionProto) -> Iterator[TypeProto]:
    interface = [*scope.input, *scope.output] if isinstance(scope, GraphProto) else []
    return (info.type for info in (*interface, *scope.value_info))


def _is_plain(type_: TypeProto) -> bool:
    kind = type_.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = getattr(type_, kind).elem_type
        return inner.WhichOneof("value") is not None and _is_plain(inner)
    return kind != "map_type"


def _encode(scope: GraphProto | onnx.FunctionProto, aside: ModelProto | None) -> bool:
    odd_types = [type_ for type_ in _types(scope) if not _is_plain(type_)]
    for type_ in odd_types:
        type_.CopyFrom(TypeProto(opaque_type=TypeProto.Opaque(domain=CARRIED, name=type_.SerializeToString().hex())))
    sparse = [a for node in scope.node for a in node.attribute if a.type in _SPARSE_ATTRIBUTES]
    for attribute in sparse:
        attribute.CopyFrom(onnx.helper.make_attribute(attribute.name, attribute.SerializeToString().hex(), CARRIED))
    if not isinstance(scope, GraphProto) or not scope.sparse_initializer:
        return bool(odd_types or sparse)
    read = {name for inner in _scopes(ModelProto(graph=scope)) for node in inner.node for name in node.input}
    read = read.union(info.name for info in scope.output).difference(info.name for info in scope.input)
    for tensor in reversed(scope.sparse_initializer):
        if aside is not None and tensor.values.name not in read:
            aside.graph.sparse_initializer.insert(0, tensor)
        else:
            node = NodeProto(op_type="SparseInitializer", domain=CARRIED, output=[tensor.values.name])
            node.attribute.append(onnx.helper.make_attribute("tensor", tensor.SerializeToString().hex()))
            scope.node.insert(0, node)
    return True


def _decode(scope: GraphProto | onnx.FunctionProto) -> None:
    for type_ in _types(scope):
        if type_.opaque_type.domain == CARRIED:
            type_.ParseFromString(bytes.fromhex(type_.opaque_type.name))
    for node in list(scope.node):
        if node.domain == CARRIED and isinstance(scope, GraphProto):
            tensor = onnx.SparseTensorProto.FromString(bytes.fromhex(node.attribute[0].s.decode()))
            tensor.values.name = node.output[0]
            scope.sparse_initializer.append(tensor)
            scope.node.remove(node)
        for attribute in node.attribute:
            if attribute.doc_string == CARRIED:
                attribute.ParseFromString(bytes.fromhex(attribute.s.decode()))
