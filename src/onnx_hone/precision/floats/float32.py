"""`--precision float32`: every float type becomes float32, in place."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import AttributeType, DataType, Node, TensorProtocol

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import FLOAT16_MAX, Array
from onnx_hone.graph.nodes import label, op, operand, values, walk
from onnx_hone.graph.tensors import ComputedTensor
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import LOSSY, Replacement
from onnx_hone.rules.masks.passes import masked_softmaxes, rewrite_masks, shrunk_to
from onnx_hone.rules.masks.spans import trace

FLOAT = DataType.FLOAT
_OTHER_FLOATS = (DataType.DOUBLE, DataType.FLOAT16, DataType.BFLOAT16)
_NAME_A_TYPE = frozenset(
    ("dtype", "output_datatype", "output_dtype", "precision", "softmax_precision", "stash_type", "to")
)


@graph_pass("precision", exactness=LOSSY)
def convert_to_float32(g: Editor) -> None:
    """Tensors of float64, float16 and bfloat16 become float32, the model's inputs and outputs too."""
    if g.options.keep_float:
        raise HoneError("--keep-float keeps nodes in float32, which --precision float32 makes all of them")
    model = g.model
    scopes = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = [node for scope in scopes for node in walk(scope)]
    for node in nodes:
        if op(node) == "BitCast" and any(
            value and value.dtype in _OTHER_FLOATS for value in (*node.inputs, *node.outputs)
        ):
            raise HoneError(f"--precision float32: node '{label(node)}' reads the bits of a float, which would change")
    g.journal.bridges += _bridges(model.graph)
    kinds = set()
    for value in (value for scope in scopes for value in values(scope)):
        if value.const_value is not None and value.const_value.dtype in _OTHER_FLOATS:
            value.const_value = _converted(value.const_value, value.name, g)
        if value.type is not None and (kind := value.dtype) is not None and kind in _OTHER_FLOATS:
            kinds.add(kind.numpy().name)
            value.type = _as_float32(value.type)
    for node in nodes:
        _convert_attributes(node, g)
    if "float16" in kinds:
        infer_model(model)
        rewrite_masks(g, _with_absorbing_masks)
    became = f"{' and '.join(sorted(kinds))} became float32, inputs and outputs included"
    g.journal.changes.append(f"--precision float32: {became if kinds else 'the model has no other float type'}")


def _with_absorbing_masks(graph: ir.Graph, g: Builder) -> Replacement:
    """The lowest float16 absorbed the scores of a row that it hid entirely. Only the lowest float32 still does."""
    softmaxes = masked_softmaxes(graph)
    spans = trace(softmaxes)
    levels = {node: float(FLOAT.min) for node in softmaxes if spans[operand(node)].hidden == -FLOAT16_MAX}
    return shrunk_to(graph, levels, g) if levels else None


def _bridges(graph: ir.Graph) -> Iterator[Bridge]:
    for is_input, ends in ((True, graph.inputs), (False, graph.outputs)):
        for value in dict.fromkeys(ends):
            if value.type is not None and (kind := value.dtype) is not None and kind in _OTHER_FLOATS:
                old = np.dtype(np.float32) if value.dtype == DataType.BFLOAT16 else kind.numpy()
                yield Bridge(
                    value.name or "", is_input, functools.partial(_cast, np.float32), functools.partial(_cast, old)
                )


def _cast(kind: np.typing.DTypeLike, data: Array) -> Array:
    if isinstance(data, list):  # A sequence.
        return [_cast(kind, part) for part in data]
    with np.errstate(over="ignore"):
        return data.astype(kind)


def _as_float32(type_: ir.TypeProtocol) -> ir.TypeProtocol:
    if isinstance(type_, ir.SequenceType | ir.OptionalType):
        return type(type_)(_as_float32(type_.elem_type), denotation=type_.denotation)
    return ir.TensorType(FLOAT, denotation=getattr(type_, "denotation", None))


def _convert_attributes(node: Node, g: Editor) -> None:
    for name, found in list(node.attributes.items()):
        if found.is_ref():
            continue
        if found.type == AttributeType.TENSOR and found.value.dtype in _OTHER_FLOATS:
            node.attributes.add(ir.AttrTensor(name, _converted(found.value, label(node), g)))
        elif found.type == AttributeType.INT and name in _NAME_A_TYPE and found.value in _OTHER_FLOATS:
            node.attributes.add(ir.AttrInt64(name, FLOAT))


def _converted(tensor: TensorProtocol, name: str | None, g: Editor) -> TensorProtocol:
    if tensor.dtype == DataType.DOUBLE:
        array = tensor.numpy()
        if not np.array_equal(_within_range(array), array, equal_nan=True):
            g.journal.warn(
                f"--precision float32: '{name}' holds numbers beyond float32, which became the nearest in it."
            )
    prepare = _within_range if tensor.dtype == DataType.DOUBLE else np.asarray
    return ComputedTensor(prepare, [tensor], FLOAT, tensor.shape.numpy())


def _within_range(array: Array) -> Array:
    """A finite number stays finite, so that a mask makes no NaN, and a lone epsilon stays above 0."""
    least = float(FLOAT.tiny) if array.size == 1 else 0
    nearest = np.copysign(np.clip(np.abs(array), least, float(FLOAT.max)), array)
    return np.where(np.isfinite(array) & (array != 0), nearest, array)
