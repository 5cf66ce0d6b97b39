"""Seeded inputs that make sense: indices in range, masks with some padding, lengths that fit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, TensorProtocol, Value

from onnx_hone.graph.facts import INDEX_TYPES, SMALL_BYTES, Array, is_constant
from onnx_hone.graph.nodes import walk
from onnx_hone.running.roles import Role, role_of
from onnx_hone.running.runner import Breakdown, Tensors
from onnx_hone.running.sizes import ROUNDS, Round, Shapes, SizePlan

MOST_ELEMENTS = 1 << 27
LARGEST_SETTING = 4  # An input of so few elements is a setting, such as a speed or a temperature, and no data.
_POSITIVE_ROUND = 1  # It has no negative numbers, for models that would give only NaN for them.
_ODD_ROUND = 2  # It tries what the guesses of the other rounds leave out.
_SWITCHES = ((True,), (False,), (True, False))  # For each round, the values that boolean scalars take in turn.
_LONG_ROUND = Round(batch=1, first_size=64, cached_tokens=32, new_tokens=32)
_VARIED_ELEMENTS, _FEWEST_VARIED, _MOST_VARIED = 1 << 20, 4, 32


def required_inputs(model: ir.Model) -> list[Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def rounds(
    model: ir.Model, fixed: Mapping[str, Array], at: Mapping[str, Sequence[int]] | None = None
) -> Iterator[Iterator[Tensors]]:
    """For each round of verification, the inputs to try until the model runs on one. `at` prescribes their shapes."""
    roles = {value: role_of(value) for value in required_inputs(model) if value.name not in fixed}
    plan, has_attention = SizePlan(roles), _has_attention(model)

    def candidates(number: int) -> Iterator[Tensors]:
        prescribed = [{value: tuple(at[value.name or ""]) for value in roles}] if at else None
        for attempt, shapes in enumerate(prescribed or plan.candidates(ROUNDS[number])):
            made = _Maker(number, shapes, has_attention, not plan.has_cache, seed=number).make_all(roles)
            made |= _overrides(model) if number == _ODD_ROUND else {}
            if number == _ODD_ROUND and not attempt and (negative := _negated_lists(made, roles)):
                yield made | negative | dict(fixed)
            yield made | dict(fixed)

    return map(candidates, range(len(ROUNDS)))


def varied(model: ir.Model, fixed: Mapping[str, Array]) -> Iterator[Iterator[Tensors]]:
    """Like `rounds`, but all of one size, and with enough rows in all to show which channels have outliers."""
    roles = {value: role_of(value) for value in required_inputs(model) if value.name not in fixed}
    plan, has_attention = SizePlan(roles), _has_attention(model)

    def candidates(seed: int) -> Iterator[Tensors]:
        for shapes in plan.candidates(_LONG_ROUND):
            yield _Maker(0, shapes, has_attention, not plan.has_cache, seed).make_all(roles) | dict(fixed)

    elements = sum(map(math.prod, next(plan.candidates(_LONG_ROUND)).values()))
    return map(candidates, range(min(max(_VARIED_ELEMENTS // (elements or 1), _FEWEST_VARIED), _MOST_VARIED)))


def _has_attention(model: ir.Model) -> bool:
    return any(node.op_type == "Softmax" or "Attention" in node.op_type for node in walk(model.graph))


def damped(inputs: Tensors) -> Tensors:
    """The same with a tenth of the noise. Settings and masks stay."""
    floats = {n: a for n, a in inputs.items() if isinstance(a, np.ndarray) and a.dtype.kind == "f"}
    return inputs | {n: a / 10 for n, a in floats.items() if a.size > LARGEST_SETTING and (a != a.round()).any()}


def _negated_lists(made: Tensors, roles: Mapping[Value, Role]) -> Tensors:
    """Integer lists of no known use are guessed to be sizes or counts. They may as well be data."""
    lists = (
        value
        for value, role in roles.items()
        if value.dtype in INDEX_TYPES and role == Role(thresholds=role.thresholds)
    )
    arrays = {value.name or "": made[value.name or ""] for value in lists}
    return {name: -array for name, array in arrays.items() if getattr(array, "ndim", 0) == 1}


def is_varied_default(tensor: TensorProtocol) -> bool:
    return tensor.dtype == DataType.FLOAT and tensor.nbytes <= SMALL_BYTES


def _overrides(model: ir.Model) -> Tensors:
    """Other values for the small float inputs that have a default."""
    defaults = {v.name or "": v.const_value for v in model.graph.inputs if v.const_value and not is_constant(v)}
    small = {name: t.numpy() for name, t in defaults.items() if is_varied_default(t)}
    return {name: np.asarray(array * 1.25 + 0.01 * (array == 0), np.float32) for name, array in small.items()}


class _Maker:
    def __init__(self, round_: int, shapes: Shapes, has_attention: bool, pads: bool, seed: int) -> None:
        if (count := sum(map(math.prod, shapes.values()))) > MOST_ELEMENTS:
            raise Breakdown(f"its inputs have {count:,} elements, and at most {MOST_ELEMENTS:,} are made up")
        self._round, self._shapes, self._has_attention, self._pads = round_, shapes, has_attention, pads
        self._longest = max((sizes[-1] for sizes in shapes.values() if len(sizes) > 1), default=3)
        self._rng = np.random.default_rng(seed)
        self._switches = itertools.cycle(_SWITCHES[round_])

    def make_all(self, roles: Mapping[Value, Role]) -> Tensors:
        return {value.name or "": self._make(value, roles[value], sizes) for value, sizes in self._shapes.items()}

    def _make(self, value: Value, role: Role, sizes: tuple[int, ...]) -> Any:
        type_ = value.type
        if not isinstance(type_, ir.TensorType | ir.SequenceType | ir.OptionalType) or not type_.dtype:
            raise Breakdown(f"no data can be made up for the type of its input '{value.name}'")
        if isinstance(type_, ir.SequenceType) or isinstance(type_.elem_type, ir.SequenceType):
            return [self._tensor(type_.dtype, role, sizes) for _ in range(3)]
        return self._tensor(type_.dtype, role, sizes)

    def _tensor(self, kind: DataType, role: Role, sizes: tuple[int, ...]) -> Array:
        if known := [item for item in role.categories if isinstance(item, str) == (kind == DataType.STRING)]:
            return np.asarray(self._rng.choice(np.array(known, object), sizes), kind.numpy())
        if kind == DataType.STRING:
            return np.asarray(self._rng.choice(["a", "b", "the", "1", "The End"], sizes), object)
        if kind == DataType.BOOL:
            array = self._flags(sizes)
        elif kind.is_integer():
            array = self._integers(kind, role, sizes)
        else:
            array = self._floats(role, sizes)
        return np.asarray(array).astype(kind.numpy(), order="C")

    def _flags(self, sizes: tuple[int, ...]) -> Any:
        if math.prod(sizes) == 1:
            return np.full(sizes, next(self._switches))
        flags = self._rng.random(sizes) < (0.7 if self._pads else 1)
        flags[..., :1] = True  # A row of a mask that hides everything gives NaN.
        return flags

    def _integers(self, kind: DataType, role: Role, sizes: tuple[int, ...]) -> Any:
        if role.rows:
            return self._rng.integers(0, min(role.rows, int(kind.max)), sizes)
        if kind.bitwidth <= 16:
            return self._rng.integers(int(kind.min), int(kind.max), sizes, endpoint=True)
        if math.prod(sizes) == 1 and role.special_values and self._round != _ODD_ROUND:
            return np.full(sizes, role.special_values[self._round % len(role.special_values)])
        if len(sizes) < 2:
            most = self._longest if role.is_length else 3
            return self._rng.integers(max(most - 2, 1), max(most, 1), sizes, endpoint=True)
        if self._round and not self._has_attention:  # It may be no mask at all.
            return self._rng.integers(1 if self._round == _POSITIVE_ROUND else max(int(kind.min), -9), 10, sizes)
        return self._mask(sizes)

    def _mask(self, sizes: tuple[int, ...]) -> Any:
        padding = self._rng.integers(1, sizes[-1] // 3 + 2, (*sizes[:-1], 1)) if self._pads and sizes[-1] > 1 else 0
        return np.broadcast_to(np.arange(sizes[-1]) < sizes[-1] - padding, sizes)

    def _floats(self, role: Role, sizes: tuple[int, ...]) -> Any:
        if role.is_inverted and self._has_attention and len(sizes) >= 2:
            return self._mask(sizes)
        if role.value_range is not None:
            low, high = role.value_range
            return (low + high) / 2 + (high - low) / 6 * self._rng.standard_normal(sizes)
        if math.prod(sizes) <= LARGEST_SETTING:
            return self._rng.uniform(0.5, 1.5, sizes) * (-1 if self._round == _ODD_ROUND else 1)
        if self._round == _POSITIVE_ROUND:
            return self._rng.uniform(0.001, 0.2, sizes)
        return self._rng.standard_normal(sizes, np.float32)
