"""Lay a model out as one file, or as two with its weights in the second."""

from __future__ import annotations

import contextlib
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

    def data_name(self, path: Path) -> str:
        return self.data_file or f"{path.name}.data"


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its weights in memory."""
    return _serialize(model, lambda tensor: tensor)


def write(model: ir.Model, path: Path, storage: Storage, warn: Callable[[str], None] = warnings.warn) -> list[Path]:
    """Write new files. Returns them, the model's last."""
    if is_text(path):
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
    data_path = path.with_name(storage.data_name(path))
    if data_path.name != data_path.name.encode(errors="replace").decode():
        raise HoneError("the name of the data file is not UTF-8, so a model cannot refer to it. Pass --data-file NAME")
    data = _DataFile(data_path.name)
    path.write_bytes(_serialize(model, data.append).SerializeToString())
    return [write_parts(data.parts, data_path), path]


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
        self._location, self._size = location, 0

    def append(self, tensor: TensorProtocol) -> TensorProtocol:
        """Returns what refers to it there."""
        size = tensor.nbytes
        gap = -self._size % (_PAGE_ALIGNMENT if size >= _SMALLEST_PAGE_ALIGNED else _ALIGNMENT)
        offset, self._size = self._size + gap, self._size + gap + size
        self.parts += [bytes(gap), tensor]
        return ir.ExternalTensor(self._location, offset, size, tensor.dtype, shape=tensor.shape, **notes_of(tensor))  # type: ignore[arg-type]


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
