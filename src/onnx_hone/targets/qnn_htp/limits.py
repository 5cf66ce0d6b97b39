"""A limit is one thing that the HTP has against a node."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias


class Verdict(enum.Enum):
    REFUSED = enum.auto()  # The node stays on the CPU, or makes the compiler fail.
    UNKNOWN = enum.auto()  # The form has not been tried, or only some of its kind are taken.
    WRONG = enum.auto()  # The compiler takes it, and the emulator has got this form wrong.
    AVOIDED = enum.auto()  # It runs, but another form is safer.


REFUSED, UNKNOWN, WRONG, AVOIDED = Verdict


class Limit(NamedTuple):
    verdict: Verdict
    reason: str


Limits: TypeAlias = Iterator[Limit]


def when(condition: object, verdict: Verdict, reason: str) -> Limits:
    if condition:
        yield Limit(verdict, reason)


def unreliable(condition: object, reason: str) -> Limits:
    """A form that must not count as taken, and that may be wrong where it is."""
    yield from when(condition, UNKNOWN, reason)
    yield from when(condition, WRONG, reason)
