"""Vary inputs on which a model runs, to reach what they left out."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import INDEX_TYPES, MOST_ELEMENTS, Array, constant, is_constant, size
from onnx_hone.graph.nodes import values
from onnx_hone.running.inputs import LARGEST_SETTING
from onnx_hone.running.roles import Role
from onnx_hone.running.runner import Tensors

# The places of one free dimension: the name of an input, and an axis.
Places = list[tuple[str, int]]

_LOUDNESS = (8, 64, 1 / 64, 1000, 1e5, 0)
_LARGEST_INTEGER_FACTOR = 64
_OTHER_SIZES = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 32, 64)
_LARGEST_COUNT = 10_000  # A lone integer may be a size or a number of trips.


def with_other_loudness(
    trials: Sequence[Tensors], fixed: Collection[str], settings_too: bool, loudest: float
) -> Iterator[Tensors]:
    """Each trial with its floats scaled further and further, or its integers if it has no floats. Masks stay."""
    alike = {name: _with_similar_rows(a) for name, a in trials[0].items() if name not in fixed and _is_noise(a, False)}
    factors = (factor for factor in _LOUDNESS if factor <= loudest)
    for factor, (number, trial) in itertools.product(factors, enumerate([trials[0] | alike, *trials])):
        chosen = {name: array for name, array in trial.items() if name not in fixed and _is_noise(array, settings_too)}
        if settings_too and not chosen and 1 < factor <= _LARGEST_INTEGER_FACTOR:
            chosen = {name: a for name, a in trial.items() if name not in fixed and _holds(a, "i")}
        is_positive = all((array >= 0).all() for array in chosen.values())
        for sign in (1, -1) if is_positive and factor else (1,):
            with np.errstate(over="ignore"):
                scaled = {name: np.asarray(array * (sign * factor), array.dtype) for name, array in chosen.items()}
            if scaled and (factor or not number) and all(np.isfinite(array).all() for array in scaled.values()):
                yield trial | scaled


def _with_similar_rows(array: Array) -> Array:
    """Such as boxes that overlap, which independent noise rarely gives."""
    rows = array.reshape(-1, array.shape[-1])
    similar: Array = rows[0] + array / 8 if len(rows) > 1 else array
    return similar


def _is_noise(array: Any, settings_too: bool) -> bool:
    return _holds(array, "f") and (settings_too or array.size > LARGEST_SETTING) and not is_mask(array)


def _holds(array: Any, kind: str) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == kind and array.size > 0


def is_mask(array: Array) -> bool:
    return bool(((array == 0) | (array == 1)).all())


def with_special_values(trials: Sequence[Tensors], roles: Mapping[str, Role]) -> Iterator[Tensors]:
    """Trials that hold the constants and categories that each input is compared with, and has not yet taken."""
    rng = np.random.default_rng(0)
    for name, role in roles.items():
        arrays = [trial[name] for trial in trials if isinstance(trial.get(name), np.ndarray)]
        if not arrays or not (wanted := _untried(role, arrays)):
            continue
        trial = max(trials, key=lambda trial: np.size(trial[name]))
        count = trial[name].size
        # Never the first of several: a mask that hides it can leave a row with nothing to attend to.
        places = 1 + rng.permutation(count - 1) if count > 1 else np.arange(count)
        room = len(places) if role.categories else (len(places) + 1) // 2
        for start in range(0, len(wanted) if room else 0, room or 1):
            array, some = trial[name].copy(), wanted[start : start + room]
            array.reshape(-1)[places[: len(some)]] = some
            yield trial | {name: array}


def switches(trial: Tensors) -> dict[str, bool]:
    return {name: array.item() for name, array in trial.items() if _holds(array, "b") and array.size == 1}


def with_other_settings(trials: Sequence[Tensors], fixed: Collection[str], defaults: Tensors) -> Iterator[Tensors]:
    """The first trial with its switches in each new combination, and with each of these flags and counts changed."""
    first, tried = trials[0], [switches(trial) for trial in trials]
    free = [name for name in tried[0] if name not in fixed]
    for states in itertools.product((False, True), repeat=len(free)):
        if tried[0] | (chosen := dict(zip(free, states, strict=True))) not in tried:
            yield first | {name: np.full_like(first[name], state) for name, state in chosen.items()}
    for name, array in defaults.items():
        if array.dtype.kind in "biu":
            yield first | {name: np.asarray(~array if array.dtype == bool else array + 1)}


def is_dummy(sample: Tensors) -> bool:
    """Zeros or ones, such as a model is exported with. Most weights have no say in what it makes of those."""
    arrays = [array for array in sample.values() if getattr(array, "size", 0) > LARGEST_SETTING]
    return bool(arrays) and all((array == array.flat[0]).all() for array in arrays)


def _untried(role: Role, arrays: list[Array]) -> list[Any]:
    kind = arrays[0].dtype
    wanted = [*role.special_values, *role.categories]
    if kind.kind == "O":
        wanted = [value for value in (*wanted, *["?"] * bool(wanted)) if isinstance(value, str)]
    elif kind.kind in "iuf":
        wanted = [value for value in wanted if not isinstance(value, str) and np.isfinite(value)]
        for limit in filter(np.isfinite, role.thresholds):
            step = 1 if kind.kind != "f" else abs(limit) / 128
            wanted += [limit - step, limit, limit + step]
        wanted = _in_range(wanted, role, arrays)
    else:
        return []
    return [value for value in dict.fromkeys(wanted) if not any((array == value).any() for array in arrays)]


def _in_range(numbers: list[Any], role: Role, arrays: list[Array]) -> list[Any]:
    kind = arrays[0].dtype
    if kind.kind == "f":
        return [number for number in numbers if abs(number) <= float(np.finfo(kind).max)]
    low, high = np.iinfo(kind).min, np.iinfo(kind).max
    if role.rows:
        low, high = max(low, -role.rows), min(high, role.rows - 1)
    elif arrays[0].ndim < 2 and not role.categories:
        high = min(high, max([_LARGEST_COUNT, *role.special_values]))
    elif all(map(is_mask, arrays)) and all(abs(number) <= 2 for number in numbers):
        return []
    return [int(number) for number in numbers if low <= number <= high]


def sizes_stuck_at_one(inputs: Iterable[Value], shapes: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Places]:
    """The free dimensions that were never above 1, by what a message calls them."""
    free: dict[str, Places] = {}
    for value in inputs:
        for axis, declared in enumerate(declared_sizes(value)):
            if not isinstance(declared, int):
                label = f"'{declared}'" if declared else f"at axis {axis} of '{value.name}'"
                free.setdefault(label, []).append((value.name or "", axis))

    def largest(places: Places) -> int:
        return max((run[name][axis] for run in shapes for name, axis in places if run.get(name)), default=0)

    return {label: places for label, places in free.items() if largest(places) == 1}


def other_sizes(model: ir.Model) -> list[int]:
    """Small ones, and the numbers that the model itself holds."""
    lists = (v for v in values(model.graph) if is_constant(v) and v.dtype in INDEX_TYPES)
    own = {n for v in lists if size(v) <= MOST_ELEMENTS for n in constant(v).ravel().tolist()}  # type: ignore[operator]
    return list(dict.fromkeys([*_OTHER_SIZES, *sorted(n for n in own if 1 < n <= 1024)[: len(_OTHER_SIZES)]]))


def widened(trials: Sequence[Tensors], places: Places, length: int) -> Tensors:
    """The first trial with these axes made longer, by the contents of the trials that have its shapes."""
    first = trials[0]
    alike = [trial for trial in trials if all(np.shape(trial[name]) == np.shape(first[name]) for name, _ in places)]
    found = dict(first)
    for name, axis in places:
        if isinstance(first[name], np.ndarray):
            shape = found[name].shape
            parts = [np.broadcast_to(alike[n % len(alike)][name], shape) for n in range(length)]
            if len(alike) == 1:  # Rolled, so that the parts differ.
                parts = [np.roll(part, n) if part.dtype.kind == "f" else part for n, part in enumerate(parts)]
            found[name] = np.ascontiguousarray(np.concatenate(parts, axis))
    return found
