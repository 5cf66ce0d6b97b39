"""Write a model, streaming its weights, so that a failure at any moment leaves the old files usable."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType, TensorProtocol

from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import graphs
from onnx_hone.io import carried, framing
from onnx_hone.io.load import is_text
from onnx_hone.io.slots import notes_of, tensor_slots
from onnx_hone.io.tensors import FileTensor

_SMALLEST_STREAMED = 1024  # Shape inference reads small constants, and cannot if they are external.
_ALIGNMENT = 64
_PAGE_ALIGNMENT = 64 * 1024  # Runtimes map large tensors, and this is the coarsest granularity: that of Windows.
_SMALLEST_PAGE_ALIGNED = 16 << 20
_MARK = uuid.uuid4().hex.encode()


@dataclass(frozen=True)
class Storage:
    """Where the weights go. With neither field set they go inside if they fit."""

    external: bool = False
    embed: bool = False
    data_file: str | None = None

    def data_name(self, path: Path) -> str:
        return self.data_file or f"{path.name}.data"


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights in memory."""
    return _serialize(model, lambda tensor: tensor)


def write(model: ir.Model, path: Path, storage: Storage) -> list[Path]:
    """Write new files. Returns them, the model's last."""
    if is_text(path):
        path.write_text(onnx.printer.to_text(to_proto(model)), encoding="utf-8", newline="\n")
        return [path]
    if storage.embed or not storage.external:
        parts = _embedded(model)
        if framing.size_of(parts) <= framing.LARGEST_FILE:
            with path.open("wb") as file:
                for part in parts:
                    _write_part(part, file)
            return [path]
        if storage.embed:
            size = framing.size_of(parts) / 1e9
            raise HoneError(f"--embed: the model takes {size:.2f} GB, and a .onnx file cannot exceed 2 GB")
    data_path = path.with_name(storage.data_name(path))
    with data_path.open("wb") as file:
        proto = _serialize(model, functools.partial(_append, file, data_path.name))
    path.write_bytes(proto.SerializeToString())
    return [data_path, path]


def size_if_embedded(model: ir.Model) -> int:
    return framing.size_of(_embedded(model))


def _embedded(model: ir.Model) -> list[framing.Part]:
    tensors: list[TensorProtocol] = []

    def marked(tensor: TensorProtocol) -> TensorProtocol:
        mark = np.frombuffer(_MARK + str(len(tensors)).encode(), np.uint8)
        tensors.append(tensor)
        return ir.LazyTensor(lambda: ir.Tensor(mark), tensor.dtype, tensor.shape, **notes_of(tensor))  # type: ignore[arg-type]

    return framing.with_weights(_serialize(model, marked).SerializeToString(), _MARK, tensors)


def _append(file: BinaryIO, location: str, tensor: TensorProtocol) -> TensorProtocol:
    file.write(bytes(-file.tell() % (_PAGE_ALIGNMENT if tensor.nbytes >= _SMALLEST_PAGE_ALIGNED else _ALIGNMENT)))
    offset = file.tell()
    _write_part(tensor, file)
    return ir.ExternalTensor(location, offset, tensor.nbytes, tensor.dtype, shape=tensor.shape, **notes_of(tensor))  # type: ignore[arg-type]


def _write_part(part: framing.Part, file: BinaryIO) -> None:
    if isinstance(part, bytes):
        file.write(part)
    elif isinstance(part, FileTensor):
        part.tofile(file)
    elif part.dtype.bitwidth % 8:
        file.write(part.tobytes())
    else:
        file.write(np.ascontiguousarray(part.numpy()).view(np.uint8).data)


def _serialize(model: ir.Model, stand_in: Callable[[TensorProtocol], TensorProtocol]) -> onnx.ModelProto:
    """The proto of the model with another tensor in place of each large one."""
    with contextlib.ExitStack() as undo:
        for _, tensor, put in list(tensor_slots(model)):
            if tensor.dtype != DataType.STRING and tensor.nbytes >= _SMALLEST_STREAMED:
                undo.callback(put, tensor)
                put(stand_in(tensor))
        for graph in graphs(model.graph):  # onnx-ir would repeat each initializer's type and shape as value_info.
            for value in graph.initializers.values():
                if not value.is_graph_input() and not value.is_graph_output():
                    undo.callback(_declare, value, value.type, value.shape)
                    _declare(value, None, None)
        return carried.serialize(model)


def _declare(value: ir.Value, type_: ir.TypeProtocol | None, shape: ir.Shape | None) -> None:
    value.type, value.shape = type_, shape


@contextlib.contextmanager
def staging_folder(out: Path) -> Iterator[Path]:
    """An empty folder beside the output, from which a rename is atomic. Errors of the system name the output."""
    # Not mkdtemp: on Windows, files keep that folder's private permissions when they are moved out of it.
    folder = out.parent / f".onnx-hone-{uuid.uuid4().hex[:8]}"
    try:
        if out.exists() and not out.is_file():
            raise HoneError(f"{out}: cannot write the output: it is a {'folder' if out.is_dir() else 'device or pipe'}")
        folder.mkdir()
        yield folder
    except OSError as error:
        cause = error.strerror if out.parent.is_dir() else f"the folder {out.parent} does not exist"
        raise HoneError(f"{out}: cannot write the output: {cause}") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(files: list[Path], out: Path) -> None:
    """Move what `write` wrote in the staging folder into place."""
    *data_files, model_file = files
    with contextlib.ExitStack() as afterwards:
        for staged in data_files:
            final = out.with_name(staged.name)
            if final.exists() and out.exists():
                afterwards.callback(_bridge(model_file, staged, out))
            staged.replace(final)
        model_file.replace(out)


def _bridge(model_file: Path, data_file: Path, out: Path) -> Callable[[], None]:
    """Two files cannot be replaced at once, and the old model would read the new data as garbage.

    So the output first becomes a new model that reads the data under a spare name. Returns what removes that name.
    """
    spare = out.with_name(f"{data_file.name}.{uuid.uuid4().hex[:8]}")
    proto = onnx.load(model_file, format="protobuf", load_external_data=False)
    for tensor in onnx.external_data_helper._get_all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = spare.name
    interim = model_file.with_name(spare.name)
    interim.write_bytes(proto.SerializeToString())
    try:
        os.link(data_file, spare)
    except OSError:  # FAT and some network drives have no hard links.
        shutil.copyfile(data_file, spare)
    interim.replace(out)
    return lambda: None if model_file.exists() else spare.unlink()
