"""Find the samples that `--sample` names, read each when it is needed, and check it against the model's inputs."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias, overload

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir import DataType, Value

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import Array
from onnx_hone.options import StrPath
from onnx_hone.running.copies import is_extension_dtype
from onnx_hone.running.inputs import required_inputs
from onnx_hone.running.runner import Tensors

# Arrays by name, a .npz or .npy file, or a folder with one input_N.pb for each input.
_Source: TypeAlias = Mapping[str, Any] | Path


class Samples(Sequence[Tensors]):
    """They stay on disk: each access reads one again. A slice is as lazy, and `fixed` overrides inputs in all."""

    def __init__(
        self,
        given: Iterable[StrPath | Mapping[str, Any]],
        model: ir.Model,
        fixed: Mapping[str, Array] | None = None,
        batch_axes: Mapping[str, int] | None = None,
    ) -> None:
        """Along `batch_axes` the rows of an array are repeated or cut, until they fill the model's batch."""
        self._sources = [source for item in given for source in _sources(item)]
        self._model, self._fixed, self._batch_axes = model, dict(fixed or {}), dict(batch_axes or {})

    def __len__(self) -> int:
        return len(self._sources)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...

    @overload
    def __getitem__(self, index: slice) -> Samples: ...

    def __getitem__(self, index: int | slice) -> Tensors | Samples:
        if isinstance(index, slice):
            return Samples(self._sources[index], self._model, self._fixed, self._batch_axes)
        source = self._sources[index]
        try:
            return _checked(self._filling_the_batch(self._read(source)) | self._fixed, self._model)
        except (HoneError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise HoneError(f"{source if isinstance(source, Path) else 'the sample'}: {cause}") from error

    def label(self, index: int) -> str:
        """What a message calls this one."""
        source = self._sources[index]
        return f"sample {index + 1}" + (f" ({source})" if isinstance(source, Path) else "")

    def _filling_the_batch(self, arrays: Tensors) -> Tensors:
        for value in self._model.graph.inputs:
            name = value.name or ""
            if (axis := self._batch_axes.get(name)) is not None and name in arrays and value.shape is not None:
                array, size = np.asarray(arrays[name]), value.shape[axis]
                if isinstance(size, int) and array.ndim > axis and array.shape[axis]:
                    arrays[name] = array.take(range(size), axis, mode="wrap")
        return arrays

    def _read(self, source: _Source) -> Tensors:
        if isinstance(source, Mapping):
            return dict(source)
        if source.is_dir():
            return _read_test_data(source, self._model)
        with source.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
                return _read_npz(file)
            names = [value.name or "" for value in required_inputs(self._model) if value.name not in self._fixed]
            if len(names) != 1:
                raise HoneError(f"a .npy file holds one array, and the model takes {len(names)}. Use a .npz file")
            file.seek(0)
            return {names[0]: _read_array(file, names[0])}


def _sources(given: StrPath | Mapping[str, Any]) -> list[_Source]:
    if isinstance(given, Mapping):
        return [given]
    path = Path(given)
    if not path.is_dir() or _test_inputs(path):
        return [path]
    found: list[_Source] = [entry for entry in _listing(path) if _is_sample(entry)]
    if not found:
        raise HoneError(f"{path}: this folder has no .npz or .npy files, and no test_data_set_* folders")
    return found


def _is_sample(entry: Path) -> bool:
    return bool(_test_inputs(entry)) if entry.is_dir() else entry.suffix.lower() in (".npz", ".npy")


def _listing(folder: Path) -> list[Path]:
    """With 2 before 10, and without hidden files, such as the ._x.npz that macOS puts beside x.npz."""

    def order(entry: Path) -> tuple[list[int | str], str]:
        parts = re.split("([0-9]+)", entry.name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], entry.name

    try:
        return sorted((entry for entry in folder.iterdir() if not entry.name.startswith(".")), key=order)
    except OSError as error:
        raise HoneError(f"{folder}: {error.strerror}") from error


def _test_inputs(folder: Path) -> list[Path]:
    return [entry for entry in _listing(folder) if re.fullmatch(r"input_[0-9]+\.pb", entry.name)]


def _read_test_data(folder: Path, model: ir.Model) -> Tensors:
    """The files are matched with the inputs by the names inside them, and if those do not fit, by position."""
    files, required = _test_inputs(folder), required_inputs(model)
    inputs = [*required, *(value for value in model.graph.inputs if value not in required)]
    if len(files) > len(inputs):
        raise HoneError(f"it has {len(files)} input files, and the model takes {len(inputs)}")
    named = [_read_proto(file, value) for file, value in zip(files, inputs, strict=False)]
    if len(dict(named).keys() & {value.name for value in inputs}) == len(named):
        return dict(named)
    return {value.name or "": data for value, (_, data) in zip(inputs, named, strict=False)}


def _read_proto(file: Path, value: Value) -> tuple[str, Any]:
    try:
        if isinstance(value.type, ir.OptionalType):
            optional = onnx.OptionalProto.FromString(file.read_bytes())
            return optional.name, onnx.numpy_helper.to_optional(optional)
        if isinstance(value.type, ir.SequenceType):
            sequence = onnx.SequenceProto.FromString(file.read_bytes())
            return sequence.name, onnx.numpy_helper.to_list(sequence)
        tensor = onnx.TensorProto.FromString(file.read_bytes())
        return tensor.name, onnx.numpy_helper.to_array(tensor, str(file.parent))
    except (DecodeError, ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise HoneError(f"{file.name} is damaged, or holds no value for the input '{value.name}'") from error


def _read_npz(file: IO[bytes]) -> Tensors:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = {entry.removesuffix(".npy"): entry for entry in archive.namelist()}
            return {name: _read_array(archive.open(entry), name) for name, entry in entries.items()}
    except zipfile.BadZipFile as error:
        raise HoneError("it is no .npz file. Write one with numpy.savez(path, input_name=array)") from error


def _read_array(file: IO[bytes], name: str) -> Array:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, zlib.error) as error:
        raise HoneError(f"array '{name}' is damaged, or holds Python objects, which are never unpickled") from error


def _holds_sequence(value: Value) -> bool:
    inner = value.type.elem_type if isinstance(value.type, ir.OptionalType) else value.type
    return isinstance(inner, ir.SequenceType)


def _checked(arrays: Tensors, model: ir.Model) -> Tensors:
    inputs = {value.name or "": value for value in model.graph.inputs}
    required = [value.name or "" for value in required_inputs(model)]
    faults = [f"it has no array for the input '{name}'" for name in required if name not in arrays]
    faults += [f"its array '{name}' is no input of the model" for name in arrays if name not in inputs]
    if faults:
        raise HoneError(f"{'; '.join(faults)}. The inputs are: {', '.join(required)}")
    return {name: _fitted(array, inputs[name]) for name, array in arrays.items()}


def _fitted(given: Any, value: Value) -> Any:
    if given is None and isinstance(value.type, ir.OptionalType):
        return None
    if _holds_sequence(value):
        return [np.asarray(item) for item in given]
    array = np.asarray(given)
    if value.dtype == DataType.STRING and array.dtype.kind in "US":
        array = array.astype(str).astype(object)
    elif value.dtype:
        wanted = value.dtype.numpy()
        # A .npz file cannot hold bfloat16 and its kin, so those are given as float32.
        if array.dtype.newbyteorder("=") != wanted and not (is_extension_dtype(wanted) and array.dtype == np.float32):
            raise HoneError(f"array '{value.name}' is {array.dtype}, but the model takes {wanted}")
        array = array.astype(wanted, order="C", copy=False)
    if value.shape is not None:
        pairs = zip(declared_sizes(value), array.shape, strict=False)
        if len(value.shape) != array.ndim or any(isinstance(want, int) and want != got for want, got in pairs):
            raise HoneError(f"array '{value.name}' has shape {list(array.shape)}, but the model takes {value.shape}")
    return array
