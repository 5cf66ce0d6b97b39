"""Find the tensors' bytes in a serialized model by its protobuf framing, to leave them out or to put them in.

Protobuf would hold every weight in memory twice. All else in the model is left to it.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, NamedTuple, TypeAlias

import onnx
from onnx_ir import TensorProtocol

LARGEST_FILE = 2**31 - 1
DEEPEST_NESTING = 100  # Of messages, which is also protobuf's limit.

# For each message on the way to a tensor, the fields that lead there, by their numbers in onnx.proto.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 11: "graph"},
}
_FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 4, 9, 13, 14
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 20

Part: TypeAlias = bytes | TensorProtocol


class FramingError(Exception):
    pass


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    body: int
    end: int


def without_weights(file: BinaryIO, size: int, smallest: int, location: str) -> bytes:
    """The model, with each tensor of at least `smallest` bytes turned into external data at its place in the file."""

    def refer(start: int, end: int) -> list[Part]:
        fields = list(_fields(file, start, end))
        stores = [f for f in fields if f.number in (_FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION)]
        data = [f for f in stores if f.number != _DATA_LOCATION or _read(file, f.body, f.end) != b"\0"]
        if len(data) != 1 or data[0].number not in (_FLOAT_DATA, _RAW_DATA) or data[0].wire_type != _DELIMITED:
            return [_read(file, start, end)]
        rest = _read(file, start, data[0].start) + _read(file, data[0].end, end)
        tensor = onnx.TensorProto.FromString(rest)
        if data[0].number == _FLOAT_DATA and tensor.data_type != onnx.TensorProto.FLOAT:
            return [_read(file, start, end)]
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": data[0].body, "length": data[0].end - data[0].body}.items():
            tensor.external_data.add(key=key, value=str(value))
        return [tensor.SerializeToString()]

    parts = _edit(file, 0, size, "model", lambda start, end: end - start >= smallest, refer)
    return b"".join(part for part in parts if isinstance(part, bytes))


def with_weights(model: bytes, mark: bytes, tensors: Sequence[TensorProtocol]) -> list[Part]:
    """The pieces of a model in which `tensors[i]` takes the place of the `raw_data` that is `mark` and then i."""
    file = io.BytesIO(model)

    def fill(start: int, end: int) -> list[Part]:
        field = next(field for field in _fields(file, start, end) if field.number == _RAW_DATA)
        tensor = tensors[int(model[field.body + len(mark) : field.end])]
        return [model[start : field.start], _header(_RAW_DATA, tensor.nbytes), tensor, model[field.end : end]]

    return _edit(file, 0, len(model), "model", lambda start, end: model.find(mark, start, end) >= 0, fill)


def size_of(parts: Sequence[Part]) -> int:
    return sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)


def _edit(
    file: BinaryIO,
    start: int,
    end: int,
    message: str,
    matters: Callable[[int, int], bool],
    edit_tensor: Callable[[int, int], list[Part]],
    depth: int = 0,
) -> list[Part]:
    if depth > DEEPEST_NESTING:
        raise FramingError("its subgraphs are nested too deeply")
    if message == "tensor":
        return edit_tensor(start, end)
    parts: list[Part] = []
    routes = _ROUTES[message]
    for field in _fields(file, start, end):
        if field.wire_type == _DELIMITED and field.number in routes and matters(field.body, field.end):
            inner = _edit(file, field.body, field.end, routes[field.number], matters, edit_tensor, depth + 1)
            parts += [_read(file, start, field.start), _header(field.number, size_of(inner)), *inner]
            start = field.end
    return [*parts, _read(file, start, end)]


def _fields(file: BinaryIO, position: int, end: int) -> Iterator[_Field]:
    while position < end:
        header = _read(file, position, min(position + _LONGEST_HEADER, end))
        tag, used = _varint(header, 0)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            length, used = _varint(header, used)
        elif wire_type == _VARINT:
            length = _varint(header, used)[1] - used
        elif wire_type in (_FIXED32, _FIXED64):
            length = 4 if wire_type == _FIXED32 else 8
        else:
            raise FramingError("it is not in protobuf format")
        body = position + used
        if body + length > end:
            raise FramingError("it ends in the middle of a field, so it is truncated or of another format")
        yield _Field(tag >> 3, wire_type, position, body, body + length)
        position = body + length


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise FramingError("it ends in the middle of a number, so it is truncated or of another format")


def _header(number: int, length: int) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
