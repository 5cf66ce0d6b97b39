"""The record of one run: what fired where, and what the user should be told."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx_hone.graph.facts import Array
from onnx_hone.rewrite.rule import Exactness, Rule


@dataclass(frozen=True, slots=True)
class Rewrite:
    rule: Rule
    node: str
    op: str


@dataclass(frozen=True)
class Bridge:
    """How to compare an input or an output whose form a flag changed."""

    name: str
    is_input: bool
    to_new: Callable[[Array], Array]
    to_old: Callable[[Array], Array]


@dataclass
class Journal:
    # Stop after this many rewrites. Runs are repeatable, so this replays a prefix of one to find a rule at fault.
    limit: int | None = None
    progress: Callable[[str], None] = lambda _: None
    rewrites: list[Rewrite] = field(default_factory=list)
    # The first rewrites may be repairs, which change results on purpose and so belong to the baseline.
    repairs: int = 0
    # What flags changed, one sentence each.
    changes: list[str] = field(default_factory=list)
    bridges: list[Bridge] = field(default_factory=list)
    # Inputs that became constants.
    fixed_inputs: dict[str, Array] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    # Rules that raised an exception. Their nodes were left as they were.
    failures: list[str] = field(default_factory=list)
    # For each operator that the model's opset lacks, the nodes at which a rule would have made one.
    wanted_ops: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Sections of the report that a stage fills itself, as JSON values.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_exhausted(self) -> bool:
        return self.limit is not None and len(self.rewrites) >= self.limit

    @property
    def exactness(self) -> Exactness:
        """The loosest class of the rules that fired after the repairs."""
        fired = {rewrite.rule.exactness for rewrite in self.rewrites[self.repairs :]}
        return next((kind for kind in reversed(Exactness) if kind in fired), Exactness.EXACT)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
