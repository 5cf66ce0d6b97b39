"""`--input-value`: turn an input into a constant."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import Array, dtype
from onnx_hone.rewrite.constants import array_tensor
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT

_MOST_REPEATS = 1 << 24


@graph_pass("input_values", exactness=EXACT)
def fix_input_values(g: Editor) -> None:
    model, journal = g.model, g.journal
    inputs = {value.name or "": value for value in model.graph.inputs}
    for name, given in g.options.input_values.items():
        if name not in inputs:
            raise HoneError(f"--input-value: the model has no input '{name}'. Its inputs: {', '.join(inputs)}")
        value = inputs[name]
        try:
            if type(value.type) is not ir.TensorType or value.dtype == DataType.STRING:
                raise HoneError("only a tensor of numbers or booleans can be fixed")
            array = _shaped(_typed(_numbers(given), dtype(value)), value)
        except HoneError as error:
            raise HoneError(f"--input-value {name}: {error}") from error
        model.graph.inputs.remove(value)
        value.const_value = array_tensor(array)
        model.graph.initializers.add(value)
        journal.fixed_inputs[name] = array
        shown = array.tolist() if array.size <= 8 else f"tensor of shape {list(array.shape)}"
        journal.changes.append(f"--input-value: the input '{name}' became the constant {shown}.")


def _numbers(given: Any) -> Array:
    """Text is a number, `true` or `false`, or several with commas, or nested lists as in JSON."""
    try:
        if isinstance(given, str):
            text = given.strip().lower()
            given = json.loads(text) if text.startswith("[") else [_number(part.strip()) for part in text.split(",")]
        array = np.asarray(given)
    except ValueError as error:
        raise HoneError(f"'{given}' is no number, boolean or list of them") from error
    if array.dtype.kind in "OUS":
        raise HoneError(f"'{given}' is no number, boolean or list of them")
    return array


def _number(text: str) -> float:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _typed(array: Array, kind: DataType) -> Array:
    with np.errstate(all="ignore"):
        typed = array.astype(kind.numpy())
    wanted, got = array.astype(np.float64), typed.astype(np.float64)
    if not np.array_equal(*((np.isfinite(wanted), np.isfinite(got)) if kind.is_floating_point() else (wanted, got))):
        raise HoneError(f"the input is {kind.name.lower()}, which cannot hold that value")
    return typed


def _shaped(array: Array, value: Value) -> Array:
    if value.shape is None:
        return array
    sizes = [size if isinstance(size, int) else -1 for size in declared_sizes(value)]
    if array.ndim == len(sizes) and all(size in (-1, found) for size, found in zip(sizes, array.shape, strict=True)):
        return array
    if array.size == 1 and -1 not in sizes and math.prod(sizes) <= _MOST_REPEATS:
        return np.full(sizes, array.reshape(()))
    try:
        if array.ndim <= 1:
            return array.reshape(sizes)
    except ValueError:
        pass
    advice = ". Fix its free dimensions with --dim or --input-shape" if -1 in sizes else ""
    raise HoneError(f"{array.size} values do not fit the input's shape {value.shape}{advice}")
