"""Choose sizes for the free dimensions, from small ones upwards, until a model runs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from onnx_ir import Value

from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import is_float
from onnx_hone.running.roles import Role

# A free dimension is known by its name, or else by its input and axis.
Key: TypeAlias = str | tuple[Value, int]
Axes: TypeAlias = dict[Value, list[int | Key]]
Shapes: TypeAlias = dict[Value, tuple[int, ...]]


class Round(NamedTuple):
    batch: int
    first_size: int
    cached_tokens: int
    new_tokens: int


ROUNDS = (Round(2, 5, 6, 1), Round(1, 12, 0, 5), Round(1, 1, 4, 3))
# Strides and windows need larger sizes, most often multiples of 32.
_LARGER = (16, 32, 64, 128, 224, 256, 288, 384, 512, 576, 640, 1024)
_FOR_AUDIO = (3000, 4096, 16000)  # Attention over this many tokens would take gigabytes.
_MOST_CHOSEN_ELEMENTS = 1 << 23
_RANKS_TO_TRY = (2, 4, 1, 3)


class SizePlan:
    def __init__(self, roles: Mapping[Value, Role]) -> None:
        self._roles = roles
        self._has_tokens = any(role.rows for role in roles.values())
        self._pinned: dict[Key, int] = {}
        self._cached: set[Key] = set()
        self._batch: set[Key] = set()
        self._fixed_cache: int | None = None  # The length of a cache that is not free.
        for value, role in roles.items():
            axes = _axes(value, 0)
            self._pinned |= {key: n for axis, n in role.pinned_sizes.items() if not isinstance(key := axes[axis], int)}
            if role.cache_axis is not None and not isinstance(key := axes[role.cache_axis], int):
                self._cached.add(key)
            elif role.cache_axis is not None and isinstance(length := axes[role.cache_axis], int):
                self._fixed_cache = length
            free = [key for key in axes[:-1] if not isinstance(key, int)]
            # The only free axis is most often the batch even where it is not the first, as in a recurrent state.
            if free and (free[0] == axes[0] or (len(free) == 1 and isinstance(free[0], tuple))):
                self._batch.add(free[0])
        self._batch -= self._cached

    @property
    def has_cache(self) -> bool:
        return bool(self._cached)

    def candidates(self, round_: Round) -> Iterator[Shapes]:
        """Shapes for all inputs, the most telling first."""
        seen: list[Shapes] = []
        bases = (round_.first_size, *_LARGER, *(() if self._has_tokens else _FOR_AUDIO))
        attempts = itertools.product(bases, dict.fromkeys((round_.batch, 1)), (True, False))
        for number, (base, batch, distinct) in enumerate(attempts):
            axes = {value: _axes(value, number) for value in self._roles}
            sizes = self._sizes(axes, batch, base, distinct and base > 1)
            if self._cached and base == round_.first_size:
                sizes |= self._decoder_sizes(axes, round_)
            choices = [sizes]
            if self._fixed_cache is not None and not self._cached and base == round_.first_size:
                decoding = self._decoder_sizes(axes, round_._replace(cached_tokens=self._fixed_cache))
                choices.insert(0 if self._has_tokens else 1, sizes | decoding)
            for chosen in choices:
                shapes = {v: tuple(k if isinstance(k, int) else chosen[k] for k in keys) for v, keys in axes.items()}
                if shapes not in seen and (not seen or sum(map(math.prod, shapes.values())) <= _MOST_CHOSEN_ELEMENTS):
                    seen.append(shapes)
                    yield shapes

    def _sizes(self, axes: Axes, batch: int, base: int, distinct: bool) -> dict[Key, int]:
        free = dict.fromkeys(key for keys in axes.values() for key in keys if not isinstance(key, int))
        step = 0 if not distinct else 32 if base >= 32 else 2
        others = (base + step * (index % 8) for index in itertools.count())
        batches = itertools.cycle((batch, batch + 1, batch + 2) if distinct and batch > 1 else (batch,))
        return {key: next(batches if key in self._batch else others) for key in free} | self._pinned

    def _decoder_sizes(self, axes: Axes, round_: Round) -> dict[Key, int]:
        """The mask is as long as the cache plus the new tokens."""
        roles = self._roles
        fresh = [value for value, keys in axes.items() if roles[value].cache_axis is None and len(keys) >= 2]
        fresh.sort(key=lambda value: (-(roles[value].rows or 0), not is_float(value)))
        tokens = axes[fresh[0]][1] if fresh else 0
        total = round_.cached_tokens + (tokens if isinstance(tokens, int) else round_.new_tokens)
        masks = [value for value in fresh[1:] if not roles[value].rows and len(axes[value]) == 2]
        elsewhere = {key for value, keys in axes.items() if value not in masks for key in keys}
        chosen = {axes[mask][1]: total for mask in masks if axes[mask][1] not in elsewhere}
        chosen[tokens] = round_.new_tokens
        chosen.update(dict.fromkeys(self._cached, round_.cached_tokens))
        return {key: size for key, size in chosen.items() if not isinstance(key, int)}


def _axes(value: Value, attempt: int) -> list[int | Key]:
    if value.shape is None:
        return [f"axis {axis}" for axis in range(_RANKS_TO_TRY[attempt % len(_RANKS_TO_TRY)])]
    return [(value, axis) if size is None else size for axis, size in enumerate(declared_sizes(value))]
