"""Bridge what --int32, --quantized-io and the channel flags changed between two models, in either direction."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import INDEX_TYPES, Array, dtype, is_float
from onnx_hone.graph.perms import Perm, permuted
from onnx_hone.interface import channels, quantized_io
from onnx_hone.rewrite.constants import array_tensor, new_constant
from onnx_hone.rewrite.journal import Bridge, Journal

Conversion = Callable[[Array], Array]


def bridge_interfaces(first: ir.Model, second: ir.Model, journal: Journal) -> dict[str, Perm]:
    """Add the bridges to the second model's form, and say so. Returns the layouts of the inputs that changed."""
    layouts: dict[str, Perm] = {}
    for is_input, ours, theirs in _namesakes(first, second):
        name, title = ours.name or "", f"{'Input' if is_input else 'Output'} '{ours.name}'"
        bridges = []
        if moved := _channel_change(ours, theirs, first, second):
            place, perm = moved
            bridges.append(channels.bridge(name, is_input, perm))
            layouts |= {name: perm} if is_input else {}
            journal.changes.append(f"{title} has its channels {place} in the second model, and is compared so.")
        # The parameters of codes are for the layout of the model that has the codes.
        if is_float(ours) and (grid := _grid(theirs, second)):
            bridges.append(Bridge(name, is_input, grid.to_codes, _as(ours, grid.to_values)))
        elif is_float(theirs) and (grid := _grid(ours, first)):
            bridges.insert(0, Bridge(name, is_input, _as(theirs, grid.to_values), grid.to_codes))
        elif {ours.dtype, theirs.dtype} == set(INDEX_TYPES):
            bridges.append(Bridge(name, is_input, _cast_to(dtype(theirs)), _cast_to(dtype(ours))))
        if len(bridges) > bool(moved):
            types = (dtype(value).name.lower() for value in (ours, theirs))
            journal.changes.append("{} is converted between {} and {} to be compared.".format(title, *types))
        journal.bridges += bridges
    return layouts


def _namesakes(first: ir.Model, second: ir.Model) -> Iterator[tuple[bool, Value, Value]]:
    sides = (True, first.graph.inputs, second.graph.inputs), (False, first.graph.outputs, second.graph.outputs)
    for is_input, ours, theirs in sides:
        named = {value.name: value for value in theirs if type(value.type) is ir.TensorType}
        tensors = (value for value in dict.fromkeys(ours) if type(value.type) is ir.TensorType)
        yield from ((is_input, value, named[value.name]) for value in tensors if value.name in named)


def _channel_change(ours: Value, theirs: Value, first: ir.Model, second: ir.Model) -> tuple[str, Perm] | None:
    """The metadata tells, and where there is none, declared shapes that fit only when the channels move."""
    if ours.shape is None or theirs.shape is None or not 3 <= len(ours.shape) == len(theirs.shape):
        return None
    old, new = declared_sizes(ours), declared_sizes(theirs)
    perms = {place: channels.permutation(len(old), place) for place in ("last", "first")}
    before, after = (model.metadata_props.get(channels.metadata_key(ours.name or "")) for model in (first, second))
    if before != after:
        place = after or ("first" if before == "last" else "last")
        return (place, perms[place]) if place in perms else None

    def fits(sizes: list[int | str | None]) -> bool:
        return all(a == b for a, b in zip(sizes, new, strict=True) if isinstance(a, int) and isinstance(b, int))

    exact = [(place, perm) for place, perm in perms.items() if list(permuted(old, perm)) == new != old]
    return exact[0] if exact and (not fits(old) or any(isinstance(size, int) for size in old[1:])) else None


def _grid(codes: Value, model: ir.Model) -> Quantization | None:
    prefix = f"{quantized_io.METADATA_PREFIX}.{codes.name}."
    texts = {key.removeprefix(prefix): text for key, text in model.metadata_props.items() if key.startswith(prefix)}
    if not dtype(codes).is_integer() or "scale" not in texts:
        return None
    try:
        scale = np.array(json.loads(texts["scale"]), np.float32)
        zero_point = np.array(json.loads(texts["zero_point"]), dtype(codes).numpy()).reshape(scale.shape)
        axis, block_size = int(texts["axis"]) if scale.ndim else None, int(texts.get("block_size", 0))
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        raise HoneError(f"the metadata under '{prefix}' does not hold a scale and a zero point") from error
    scales, zero_points = (new_constant(array_tensor(array)) for array in (scale, zero_point))
    return Quantization(dtype(codes), scales, zero_points, axis, block_size)


def _as(like: Value, convert: Conversion) -> Conversion:
    return lambda array: convert(array).astype(dtype(like).numpy())


def _cast_to(kind: DataType) -> Conversion:
    """What does not fit keeps its type, and so shows as a difference."""
    return lambda array: cast if np.array_equal(cast := array.astype(kind.numpy()), array) else array
