"""Read `--sample` files and check them against the model's inputs."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_size
from onnx_hone.graph.facts import Array
from onnx_hone.options import StrPath
from onnx_hone.running.copies import is_foreign
from onnx_hone.running.inputs import required_inputs
from onnx_hone.running.runner import Tensors


def read_sample(sample: StrPath | Mapping[str, Any], model: ir.Model, fixed: Mapping[str, Array]) -> Tensors:
    source = "the sample" if isinstance(sample, Mapping) else os.fspath(sample)
    try:
        arrays = dict(sample) if isinstance(sample, Mapping) else _read(sample)
        return _checked({name: np.asarray(array) for name, array in (arrays | dict(fixed)).items()}, model)
    except HoneError as error:
        raise HoneError(f"{source}: {error}") from error


def _read(path: StrPath) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {entry.removesuffix(".npy"): _read_array(archive, entry) for entry in archive.namelist()}
    except zipfile.BadZipFile as error:
        raise HoneError("it is no .npz file. Write one with numpy.savez(path, input_name=array)") from error
    except OSError as error:
        raise HoneError(error.strerror) from error


def _read_array(archive: zipfile.ZipFile, entry: str) -> Array:
    try:
        with archive.open(entry) as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, MemoryError, zlib.error) as error:
        name = entry.removesuffix(".npy")
        raise HoneError(f"array '{name}' is damaged, or holds Python objects, which are never unpickled") from error


def _checked(arrays: dict[str, Array], model: ir.Model) -> Tensors:
    inputs = {value.name or "": value for value in model.graph.inputs}
    required = [value.name or "" for value in required_inputs(model)]
    faults = [f"it has no array for the input '{name}'" for name in required if name not in arrays]
    faults += [f"its array '{name}' is no input of the model" for name in arrays if name not in inputs]
    if faults:
        raise HoneError(f"{'; '.join(faults)}. The inputs are: {', '.join(required)}")
    return {name: _fitted(array, inputs[name]) for name, array in arrays.items()}


def _fitted(array: Array, value: Value) -> Array:
    if value.dtype == DataType.STRING and array.dtype.kind in "US":
        array = array.astype(str).astype(object)
    elif value.dtype:
        wanted = value.dtype.numpy()
        # A .npz file cannot hold bfloat16 and its kin, so those are given as float32.
        if array.dtype.newbyteorder("=") != wanted and not (is_foreign(wanted) and array.dtype == np.float32):
            raise HoneError(f"array '{value.name}' is {array.dtype}, but the model takes {wanted}")
        array = array.astype(wanted, order="C", copy=False)
    if value.shape is not None:
        pairs = zip(map(declared_size, value.shape), array.shape, strict=False)
        if len(value.shape) != array.ndim or any(isinstance(want, int) and want != got for want, got in pairs):
            raise HoneError(f"array '{value.name}' has shape {list(array.shape)}, but the model takes {value.shape}")
    return array
