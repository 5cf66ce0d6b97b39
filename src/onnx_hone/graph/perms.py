"""Permutations, written as Transpose's `perm`: axis i of the result is axis perm[i] of the input."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from onnx_hone.graph.dims import Dim

T = TypeVar("T")
Perm: TypeAlias = tuple[int, ...]


def identity(rank: int) -> Perm:
    return tuple(range(rank))


@functools.cache
def is_identity(perm: Perm) -> bool:
    return perm == identity(len(perm))


def permuted(items: Sequence[T], perm: Perm) -> tuple[T, ...]:
    """One item for each axis, after a Transpose. If the items are a permutation, the two compose."""
    return tuple(items[axis] for axis in perm)


def inverse(perm: Perm) -> Perm:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def matrix_swap(rank: int) -> Perm:
    """Swaps the last two axes."""
    return (*range(rank - 2), rank - 1, rank - 2)


def to_channels_last(rank: int) -> Perm:
    """From NCHW to NHWC."""
    return (0, *range(2, rank), 1)


def to_channels_first(rank: int) -> Perm:
    """From NHWC to NCHW."""
    return (0, rank - 1, *range(1, rank - 1))


def keeps_order(sizes: Sequence[Dim], perm: Perm) -> bool:
    """Whether the Transpose moves only axes of size 1, so that every element stays where it is in memory."""
    moved = [axis for axis in perm if sizes[axis] != 1]
    return moved == sorted(moved)
