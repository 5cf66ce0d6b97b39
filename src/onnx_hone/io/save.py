"""Lay a model out as one file, or with its weights in a data file or in shards beside it."""

from __future__ import annotations

import contextlib
import math
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import DataType, TensorProtocol

from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import graphs
from onnx_hone.io import carried, framing
from onnx_hone.io.load import is_text
from onnx_hone.io.slots import notes_of, tensor_slots
from onnx_hone.io.stream import write_parts
from onnx_hone.io.text import to_text

_SMALLEST_STREAMED = 1024  # Shape inference reads small constants, and cannot if they are external.
_ALIGNMENT = 4096  # As onnx.proto asks, so that a runtime can map each tensor.
_PAGE_ALIGNMENT = 64 * 1024  # Windows maps files at multiples of this, which is worth the gap for a large tensor.
_SMALLEST_PAGE_ALIGNED = 16 << 20
_MARK = uuid.uuid4().hex.encode()


@dataclass(frozen=True)
class Storage:
    """Where the weights go. With neither field set they go inside if they fit."""

    external: bool = False
    embed: bool = False
    data_file: str | None = None
    shard_size: int | None = None

    def data_name(self, path: Path, shard: int = 0) -> str:
        """Later shards are numbered as transformers.js expects."""
        first = self.data_file or f"{path.name}.data"
        return f"{first}_{shard}" if shard else first


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights in memory."""
    return _serialize(model, lambda tensor: tensor)


def write(model: ir.Model, path: Path, storage: Storage, warn: Callable[[str], None] = warnings.warn) -> list[Path]:
    """Write new files. Returns them, the model's last."""
    if is_text(path):
        if storage.shard_size:
            raise HoneError(
                "--shard-size: ONNX text holds its weights itself. Give the output a name that ends in .onnx"
            )
        text, dropped = to_text(to_proto(model))
        if dropped:
            warn(
                f"ONNX text has no place for {' or '.join(dropped)}, so the output lacks them. A .onnx file keeps them."
            )
        path.write_text(text, encoding="utf-8", newline="\n")
        return [path]
    if storage.embed or not storage.external:
        parts = _embedded(model)
        if framing.size_of(parts) <= framing.LARGEST_FILE:
            return [write_parts(parts, path)]
        if storage.embed:
            size = framing.size_of(parts) / 1e9
            raise HoneError(f"--embed: the model takes {size:.2f} GB, and a .onnx file cannot exceed 2 GB")
    if (name := storage.data_name(path)) != name.encode(errors="replace").decode():
        raise HoneError("the name of the data file is not UTF-8, so a model cannot refer to it. Pass --data-file NAME")
    shards = _Shards(path, storage)
    path.write_bytes(_serialize(model, shards.append).SerializeToString())
    if shards.oversized:
        warn(_oversized_warning(shards.oversized))
    return [*(write_parts(file.parts, path.with_name(file.location)) for file in shards.files), path]


def size_if_embedded(model: ir.Model) -> int:
    return framing.size_of(_embedded(model))


def _embedded(model: ir.Model) -> list[framing.Part]:
    tensors: list[TensorProtocol] = []

    def marked(tensor: TensorProtocol) -> TensorProtocol:
        mark = np.frombuffer(_MARK + str(len(tensors)).encode(), np.uint8)
        tensors.append(tensor)
        return ir.LazyTensor(lambda: ir.Tensor(mark), tensor.dtype, tensor.shape, **notes_of(tensor))  # type: ignore[arg-type]

    return framing.with_weights(_serialize(model, marked).SerializeToString(), _MARK, tensors)


class _DataFile:
    def __init__(self, location: str) -> None:
        self.parts: list[framing.Part] = []
        self.location, self._size = location, 0

    def offset_for(self, tensor: TensorProtocol) -> int:
        return self._size + -self._size % (_PAGE_ALIGNMENT if tensor.nbytes >= _SMALLEST_PAGE_ALIGNED else _ALIGNMENT)

    def append(self, tensor: TensorProtocol) -> TensorProtocol:
        """Returns what refers to it there."""
        offset, size = self.offset_for(tensor), tensor.nbytes
        self.parts += [bytes(offset - self._size), tensor]
        self._size = offset + size
        return ir.ExternalTensor(self.location, offset, size, tensor.dtype, shape=tensor.shape, **notes_of(tensor))  # type: ignore[arg-type]


class _Shards:
    """The data files of a model. Each tensor goes into the first that has room for it."""

    def __init__(self, path: Path, storage: Storage) -> None:
        self.files = [] if storage.shard_size else [_DataFile(storage.data_name(path))]
        self.oversized: list[TensorProtocol] = []
        self._path, self._storage = path, storage

    def append(self, tensor: TensorProtocol) -> TensorProtocol:
        room = (self._storage.shard_size or math.inf) - tensor.nbytes
        if room < 0:
            self.oversized.append(tensor)
        file = next((file for file in self.files if file.offset_for(tensor) <= room), None)
        if file is None:
            self.files.append(file := _DataFile(self._storage.data_name(self._path, len(self.files))))
        return file.append(tensor)


def _oversized_warning(tensors: list[TensorProtocol]) -> str:
    largest = max(tensors, key=lambda tensor: tensor.nbytes)
    others = f" The same holds for {len(tensors) - 1} more." if len(tensors) > 1 else ""
    return (
        f"ONNX keeps a tensor in one file, so '{largest.name}' has a shard to itself that exceeds --shard-size, "
        f"with {largest.nbytes:,} bytes.{others}"
    )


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
