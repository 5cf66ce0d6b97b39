"""Write ONNX text, which has no form for some of what a model can hold."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from onnx_hone.errors import HoneError

# Fields that no runtime reads, and what to call them.
_NOTES = {
    "doc_string": "doc strings",
    "metadata_props": "the metadata of nodes and tensors",
    "denotation": "denotations",
    "quantization_annotation": "quantization annotations",
}
_ADVICE = "Give the output a name that ends in .onnx"


def to_text(model: onnx.ModelProto) -> tuple[str, list[str]]:
    """Text that reads back as the same model, and the kinds of notes that it leaves out."""
    text = onnx.printer.to_text(model)
    try:
        read_back = onnx.parser.parse_model(text)
    except (onnx.parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        suspects = (f"the {_type_name(t)} tensor '{t.name}'" for t in _tensors(model) if not _survives(t))
        raise HoneError(f"ONNX text cannot hold {next(suspects, 'this model')}. {_ADVICE}") from error
    dropped: dict[str, None] = {}
    for field, place in _differences(model, read_back, "the model"):
        if field not in _NOTES:
            raise HoneError(f"ONNX text cannot hold the {field.replace('_', ' ')} of {place}. {_ADVICE}")
        dropped[_NOTES[field]] = None
    return text, list(dropped)


def _differences(ours: Any, theirs: Any, place: str) -> Iterator[tuple[str, str]]:
    """The name of each field that differs, and of the nearest thing around it that has one."""
    if ours == theirs:
        return
    if getattr(ours, "name", ""):
        place = f"'{ours.name}'"
    if isinstance(ours, onnx.TensorProto):
        yield from ((name, place) for name in _NOTES if getattr(ours, name, None) != getattr(theirs, name, None))
        yield from [("contents", place)] if _contents(ours) != _contents(theirs) else []
        return
    for field in ours.DESCRIPTOR.fields:
        a, b = getattr(ours, field.name), getattr(theirs, field.name)
        if isinstance(a, Message):
            if ours.HasField(field.name) and not theirs.HasField(field.name):
                yield field.name, place
            elif theirs.HasField(field.name):
                yield from _differences(a, b, place)
        elif field.message_type is not None and len(a) == len(b) and field.name not in _NOTES:
            for pair in zip(a, b, strict=True):
                yield from _differences(*pair, place)
        elif a != b and repr(a) != repr(b):  # NaN differs from itself.
            yield field.name, place


def _contents(tensor: onnx.TensorProto) -> object:
    """The same whether its numbers are listed or stored as bytes."""
    if tensor.data_type == onnx.TensorProto.STRING:
        return tuple(tensor.dims), tuple(tensor.string_data)
    try:
        return tensor.data_type, tuple(tensor.dims), onnx.numpy_helper.to_array(tensor).tobytes()
    except (ValueError, TypeError):
        return None


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return iter(onnx.external_data_helper._get_all_tensors(model))


def _type_name(tensor: onnx.TensorProto) -> str:
    return onnx.TensorProto.DataType.Name(tensor.data_type).lower()


def _survives(tensor: onnx.TensorProto) -> bool:
    """onnx prints an ellipsis for the contents of a type that it has no text for."""
    return "..." not in onnx.printer.to_text(onnx.GraphProto(initializer=[tensor])).rpartition("=")[2]
