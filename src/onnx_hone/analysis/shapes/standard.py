"""Ask onnx's own inference about one node, for operators and types that have no handler here."""

from __future__ import annotations

import onnx
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.shapes.handlers import Sizes
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import MOST_ELEMENTS, constant, facts
from onnx_hone.graph.nodes import inputs, subgraphs
from onnx_hone.graph.protos import positional_proto
from onnx_hone.graph.schemas import signature_of

# onnx and ONNX Runtime disagree on some of these operators' sizes, so only the rank is taken.
_RANK_ONLY = frozenset(
    ("AveragePool", "DFT", "Einsum", "LpPool", "MaxPool", "MaxUnpool", "Range", "Resize", "Slice", "STFT")
)


def infer_with_onnx(node: Node) -> list[tuple[ir.TypeProtocol | None, Sizes | None]]:
    """The type and shape of each output, or nothing if onnx cannot tell."""
    signature = signature_of(node)
    if signature is None or any(value.type is None for value in inputs(node)):
        return []
    symbols: dict[Dim, str] = {}
    proto = positional_proto(node)
    named = dict(zip(filter(None, proto.input), inputs(node), strict=True))
    types = {name: _type_proto(value, symbols) for name, value in named.items()}
    data = {name: onnx.numpy_helper.from_array(constant(value)) for name, value in named.items() if _is_argument(value)}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            signature.schema,
            proto,
            types,
            data,
            opset_imports=[onnx.helper.make_opsetid(node.domain, node.version or 1)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return []
    sizes = {name: dim for dim, name in symbols.items()}
    return [_read(found.get(name), sizes, node.op_type in _RANK_ONLY) for name in proto.output]


def fails_shape_inference(node: Node) -> bool:
    """Whether onnx rejects the node, given what is proved of its inputs. ONNX Runtime then refuses the model."""
    if not node.outputs or facts(node.outputs[0]).shape is not None:
        return False
    is_typed = all(value.type is not None for value in inputs(node))
    return is_typed and signature_of(node) is not None and not subgraphs(node) and not infer_with_onnx(node)


def _is_argument(value: Value) -> bool:
    tensor = facts(value).tensor
    return tensor is not None and tensor.size <= MOST_ELEMENTS and tensor.dtype != ir.DataType.STRING


def _type_proto(value: Value, symbols: dict[Dim, str]) -> onnx.TypeProto:
    assert value.type is not None
    proto = ir.serde.serialize_type(value.type)
    sizes = facts(value).shape
    if sizes is not None and proto.HasField("tensor_type"):
        proto.tensor_type.shape.SetInParent()
        for size in sizes:
            if isinstance(size, int):
                proto.tensor_type.shape.dim.add(dim_value=size)
            else:
                proto.tensor_type.shape.dim.add(dim_param=symbols.setdefault(size, f"s{len(symbols)}"))
    return proto


def _read(
    proto: onnx.TypeProto | None, sizes: dict[str, Dim], rank_only: bool
) -> tuple[ir.TypeProtocol | None, Sizes | None]:
    if proto is None or proto.WhichOneof("value") not in ("tensor_type", "sequence_type", "optional_type"):
        return None, None
    try:
        type_ = ir.serde.deserialize_type_proto_for_type(proto)
    except ir.serde.SerdeError:  # A sequence of maps, which onnx-ir has no type for.
        return None, None
    if not proto.tensor_type.HasField("shape"):
        return type_, None
    found = [d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param) for d in proto.tensor_type.shape.dim]
    return type_, [None] * len(found) if rank_only else found
