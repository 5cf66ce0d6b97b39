"""What a rule is, and the decorator that makes one from a function."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

from onnx_ir import Node, Value

from onnx_hone.rewrite.passes import Pass, summary_of

if TYPE_CHECKING:
    from onnx_hone.rewrite.builder import Builder


class Exactness(enum.StrEnum):
    EXACT = "exact"
    ROUNDING = "rounding"
    LOSSY = "lossy"


EXACT, ROUNDING, LOSSY = Exactness
ANY = "*"

# The new value of the node's first output, or of each of its outputs, or of any values of the graph.
Answer: TypeAlias = Value | Sequence[Value | None] | Mapping[Value, Value]
Replacement: TypeAlias = Answer | None
RuleFunction: TypeAlias = Callable[[Node, "Builder"], Replacement]


@dataclass(frozen=True)
class Rule:
    name: str
    summary: str
    ops: frozenset[str]
    function: RuleFunction
    exactness: Exactness
    level: int
    keeps_units: bool
    group: str = "custom"
    otherwise: str = ""


def rule(
    *ops: str, exactness: Exactness, level: int = 1, keeps_units: bool = True, otherwise: str = ""
) -> Callable[[RuleFunction], Rule]:
    """Make a rule of a function that looks at one node of these operators and returns its replacement or None.

    The function's name is the rule's, and the first paragraph of its docstring says what it does. Unless
    `keeps_units` is False, a replacement that would break a node unit is dropped. `otherwise` is the reason that
    `--why` gives where the function returns None.
    """

    def make(function: RuleFunction) -> Rule:
        name, summary = function.__name__, summary_of(function)
        return Rule(
            name, summary, frozenset(ops), function, Exactness(exactness), level, keeps_units, otherwise=otherwise
        )

    return make


def group(name: str, *members: ModuleType | Rule | Pass) -> list[Rule | Pass]:
    """These rules and passes, and those that these modules define, under one name for `--skip` and `--only`."""
    return [replace(found, group=name) for member in members for found in _defined_in(member)]


def _defined_in(member: ModuleType | Rule | Pass) -> Iterable[Rule | Pass]:
    if not isinstance(member, ModuleType):
        return [member]
    candidates = (found for found in vars(member).values() if isinstance(found, Rule | Pass))
    return [found for found in candidates if found.function.__module__ == member.__name__]
