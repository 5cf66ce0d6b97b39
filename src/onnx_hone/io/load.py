"""Read a model from a file, a `ModelProto` or an `onnx_ir.Model`, into a copy of our own."""

from __future__ import annotations

import itertools
import math
import os
import re
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TypeAlias

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir import DataType, TensorProtocol

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.graph.tensors import FileTensor, SourceFile
from onnx_hone.io import carried, framing
from onnx_hone.io.repair import repair
from onnx_hone.io.slots import notes_of, tensor_slots
from onnx_hone.options import StrPath

Source: TypeAlias = StrPath | onnx.ModelProto | ir.Model

_SMALLEST_ON_DISK = 4096
_INSIDE = uuid.uuid4().hex  # The location of a tensor that lies in the `.onnx` file itself.
_LOOKALIKES = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the model. Run `git lfs pull`",
    rb"PK\x03\x04|\x80[\x02-\x05]": "it is a zip archive or a pickle, such as PyTorch saves. Export it to ONNX first",
    rb"....ORTM": "it is in ONNX Runtime's .ort format. Pass the .onnx file that it was made from",
    rb"....TFL3": "it is a TensorFlow Lite model. Convert it to ONNX first",
    rb"GGUF": "it is a GGUF model, not an ONNX one",
    rb'.{4}\x00{4}\{"': "it is a safetensors file, which holds weights but no graph",
    rb"(?i)\s*<(!doctype|html)": "it is a web page. Download the file itself, not the page that shows it",
}


@dataclass
class Loaded:
    model: ir.Model
    name: str  # For messages.
    path: Path | None
    data_files: list[Path]
    repaired: bool

    @property
    def is_binary_file(self) -> bool:
        return self.path is not None and not is_text(self.path)


def is_text(path: Path) -> bool:
    return path.suffix.lower() in (".onnxtxt", ".onnxtext")


def load(source: Source) -> Loaded:
    """The model has fresh facts."""
    if not isinstance(source, str | os.PathLike | onnx.ModelProto | ir.Model):
        raise HoneError(f"a model must be a path, an onnx.ModelProto or an onnx_ir.Model, not {type(source).__name__}")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    name = str(path or "the model")
    try:
        model = _deserialize(_proto_of(source) if path is None else _read(path))
        data_files = _bind_tensors(model, path, _folders(source, path))
        repaired = repair(model)
    except HoneError as error:
        raise HoneError(f"{name}: {error}") from error
    except OSError as error:
        raise HoneError(f"{name}: {'it is a folder' if path and path.is_dir() else error.strerror}") from error
    infer_model(model)
    return Loaded(model, name, path, data_files, repaired)


def _proto_of(source: Source) -> onnx.ModelProto:
    if isinstance(source, ir.Model):
        return carried.serialize(source)
    assert isinstance(source, onnx.ModelProto)
    copy = onnx.ModelProto()
    copy.CopyFrom(source)
    return copy


def _read(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(64)
        if not start:
            raise HoneError("the file is empty")
        for pattern, cause in _LOOKALIKES.items():
            if re.match(pattern, start, re.DOTALL):
                raise HoneError(cause)
        if is_text(path):
            return _parse_text(path)
        if size > framing.LARGEST_FILE:
            raise HoneError("not an ONNX model: a .onnx file cannot be larger than 2 GB")
        try:
            return onnx.ModelProto.FromString(framing.without_weights(file, size, _SMALLEST_ON_DISK, _INSIDE))
        except framing.FramingError as error:
            raise HoneError(f"not an ONNX model: {error}") from error
        except DecodeError as error:
            raise HoneError("not an ONNX model: it is damaged, of another format, or nested too deeply") from error


def _parse_text(path: Path) -> onnx.ModelProto:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise HoneError("ONNX text must be saved as UTF-8") from error
    depths = itertools.accumulate(1 if bracket in "{(" else -1 for bracket in re.findall("[{}()]", text))
    if max(depths, default=0) > framing.DEEPEST_NESTING:  # onnx's parser would overflow the stack.
        raise HoneError("its subgraphs are nested too deeply")
    try:
        return onnx.parser.parse_model(text)
    except DecodeError as error:
        raise HoneError("its subgraphs are nested too deeply") from error
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise HoneError(f"not valid ONNX text: {' '.join(cause.split())[:300]}") from error


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    if not proto.HasField("graph") or not proto.graph.output:
        raise HoneError("not an ONNX model: it has no graph with outputs")
    if not proto.opset_import:
        raise HoneError("it imports no opset, so it is truncated or older than IR version 3")
    try:
        return carried.deserialize(proto)
    except (ir.serde.SerdeError, ValueError, TypeError, RecursionError) as error:
        raise HoneError(f"not a valid ONNX model: {carried.root_cause(error)}") from error


def _folders(source: Source, path: Path | None) -> Callable[[str], Path]:
    """The folder that each location of external data is relative to."""
    if isinstance(source, ir.Model):
        external = [tensor for _, tensor, _ in tensor_slots(source) if isinstance(tensor, ir.ExternalTensor)]
        return {os.fspath(tensor.location): Path(tensor.base_dir) for tensor in external}.__getitem__
    return lambda _: path.parent if path else Path()


def _bind_tensors(model: ir.Model, path: Path | None, folder_of: Callable[[str], Path]) -> list[Path]:
    """Point each tensor at its bytes, once they are known to be there. Returns the files of external data."""
    files: dict[str, SourceFile] = {_INSIDE: SourceFile.at(path)} if path else {}
    for name, tensor, put in tensor_slots(model):
        shape, size = _declared_form(name, tensor)
        if isinstance(tensor, ir.ExternalTensor):
            location, offset = os.fspath(tensor.location), tensor.offset or 0
            if location not in files:
                files[location] = _data_file(location, folder_of(location), path)
            if tensor.length not in (None, size):
                raise HoneError(f"tensor '{name}' has {tensor.length} bytes of data, but its shape needs {size}")
            if not 0 <= offset <= files[location].size - size:
                raise HoneError(f"its external data '{location}' is truncated: tensor '{name}' ends beyond it")
            put(FileTensor(files[location], offset, tensor.dtype, shape, **notes_of(tensor)))
        elif isinstance(tensor, ir.TensorProtoTensor):
            _check_contents(name, tensor, size)
            put(_unpacked(tensor))
        elif isinstance(tensor, ir.StringTensor) and len(tensor.string_data()) != tensor.size:
            raise HoneError(f"the data of tensor '{name}' does not fit its shape")
    return [file.path for location, file in files.items() if location != _INSIDE]


def _declared_form(name: str, tensor: TensorProtocol) -> tuple[Sequence[int], int]:
    """Its shape, and how many bytes that takes."""
    try:
        shape = tensor.shape.numpy()
        if min(shape, default=0) >= 0:
            bits = 0 if isinstance(tensor, ir.StringTensor) else tensor.dtype.bitwidth
            return shape, (math.prod(shape) * bits + 7) // 8
    except (TypeError, ValueError):
        pass
    raise HoneError(f"tensor '{name}' has an unknown type or a negative size")


def _unpacked(tensor: ir.TensorProtoTensor) -> TensorProtocol:
    """Rules ask for a constant's type, shape and numbers often, and a proto works them out anew each time."""
    try:
        return ir.Tensor(tensor.numpy(), **notes_of(tensor))
    except (ValueError, AssertionError) as error:
        raise HoneError(f"the data of tensor '{tensor.name}' cannot be read: {error}") from error


def _check_contents(name: str, tensor: ir.TensorProtoTensor, size: int) -> None:
    proto = tensor.raw
    if proto.HasField("raw_data"):
        fits = len(proto.raw_data) == size
    else:
        count = len(getattr(proto, onnx.helper.tensor_dtype_to_field(proto.data_type)))
        per_element = 2 if tensor.dtype in (DataType.COMPLEX64, DataType.COMPLEX128) else 1
        fits = count == (size if tensor.dtype.bitwidth in (2, 4) else math.prod(proto.dims) * per_element)
    if not fits:
        raise HoneError(f"the data of tensor '{name}' does not fit its shape {list(proto.dims)}")


def _data_file(location: str, folder: Path, model: Path | None) -> SourceFile:
    relative = PureWindowsPath(location)  # It knows both kinds of separator.
    outside = HoneError(f"its external data '{location}' points outside the model's folder")
    if relative.anchor or ".." in relative.parts or "\0" in location:
        raise outside
    path = folder.joinpath(*relative.parts)
    if not path.is_file():
        raise HoneError(f"its external data '{location}' is missing. It must be at {path}")
    # In a Hugging Face cache the model and its data are both links into one folder of blobs.
    homes = [folder.resolve(), *([model.resolve().parent] if model else [])]
    if not any(path.resolve().is_relative_to(home) for home in homes):
        raise outside
    return SourceFile.at(path)
