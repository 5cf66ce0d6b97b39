"""Tensors that take no memory until they are read."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from onnx_ir import DataType, TensorProtocol

from onnx_hone.errors import HoneError

_CHUNK_BYTES = 1 << 18  # It stays in the cache between reading and writing.
_LEADING_BYTES = 256
_TILE = 384


@dataclass(frozen=True)
class SourceFile:
    """A file as it was at loading. It is opened for each read, since Windows cannot replace a file that is open."""

    path: Path
    size: int
    modified: int

    @staticmethod
    def at(path: Path) -> SourceFile:
        status = path.stat()
        return SourceFile(path.resolve(), status.st_size, status.st_mtime_ns)

    def open_at(self, offset: int) -> BinaryIO:
        try:
            file = self.path.open("rb", buffering=0)
        except OSError as error:
            raise HoneError(f"{self.path}: cannot read its weights: {error.strerror}") from error
        status = os.fstat(file.fileno())
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            file.close()
            raise HoneError(f"{self.path}: the file changed after the model was loaded, so its weights are gone")
        file.seek(offset)
        return file


class FileTensor(ir.LazyTensor):
    """Raw bytes in a file: external data, or the `raw_data` inside a `.onnx` file."""

    def __init__(self, file: SourceFile, offset: int, dtype: DataType, shape: Sequence[int], **details: Any) -> None:
        read = functools.partial(_read_tensor, file, offset, dtype, tuple(shape))
        super().__init__(read, dtype, ir.Shape(shape, frozen=True), **details)
        self.file, self.offset = file, offset

    def chunks(self, limit: int) -> Iterator[bytes]:
        with self.file.open_at(self.offset) as source:
            while limit and (chunk := source.read(min(limit, _CHUNK_BYTES))):
                limit -= len(chunk)
                yield chunk

    def tofile(self, file: Any) -> None:
        for chunk in self.chunks(self.nbytes):
            file.write(chunk)


def _read_tensor(file: SourceFile, offset: int, dtype: DataType, shape: tuple[int, ...]) -> TensorProtocol:
    with file.open_at(offset) as source:
        data = np.fromfile(source, np.uint8, math.ceil(math.prod(shape) * dtype.itemsize))
    if dtype.bitwidth % 8:
        return ir.TensorProtoTensor(onnx.TensorProto(data_type=dtype, dims=shape, raw_data=data.tobytes()))
    return ir.Tensor(data.view(dtype.numpy()).reshape(shape))


class ComputedTensor(ir.LazyTensor):
    """A function of other tensors."""

    def __init__(
        self,
        function: Callable[..., npt.NDArray[Any]],
        sources: Sequence[TensorProtocol],
        dtype: DataType,
        shape: Sequence[int],
    ) -> None:
        def compute() -> TensorProtocol:
            with np.errstate(all="ignore"):
                array = np.asarray(function(*(source.numpy() for source in sources)))
                return ir.Tensor(_contiguous(array.astype(dtype.numpy(), copy=False)).reshape(shape))

        super().__init__(compute, dtype, ir.Shape(shape, frozen=True))
        self.steps: int = 1 + sum(source.steps for source in sources if isinstance(source, ComputedTensor))


def _contiguous(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """numpy copies a transposed matrix with a cache miss for each element. Tile by tile it is much faster."""
    if array.ndim != 2 or not array.flags.f_contiguous or array.flags.c_contiguous:
        return np.asarray(array, order="C")
    copy = np.empty(array.shape, array.dtype)
    spare = np.empty((_TILE, _TILE + 16), array.dtype).T  # Rows a power of two apart would evict each other.
    for column, row in itertools.product(range(0, array.shape[1], _TILE), range(0, array.shape[0], _TILE)):
        place = np.s_[row : row + _TILE, column : column + _TILE]
        tile = spare[: copy[place].shape[0], : copy[place].shape[1]]
        tile[...] = array[place]
        copy[place] = tile
    return copy


def leading_bytes(tensor: TensorProtocol) -> bytes:
    if isinstance(tensor, FileTensor):
        return b"".join(tensor.chunks(min(_LEADING_BYTES, tensor.nbytes)))
    return tensor.tobytes()[:_LEADING_BYTES]
