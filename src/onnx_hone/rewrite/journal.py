"""The record of one run: what fired where, and what the user should be told."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onnx_ir import Node

from onnx_hone.graph.facts import Array
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import Exactness, Rule


@dataclass(frozen=True, slots=True)
class Step:
    """One edit. That of a pass which changes the graph in place has no node."""

    author: Rule | Pass
    node: str | None = None
    op: str | None = None


@dataclass(frozen=True, slots=True)
class Decline:
    """Why a rule left a node as it was."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Bridge:
    """How to compare an input or an output whose form a flag changed."""

    name: str
    is_input: bool
    to_new: Callable[[Array], Array]
    to_old: Callable[[Array], Array]


@dataclass
class Journal:
    # Stop after this many steps. Runs are repeatable, so this replays a prefix of one to find the step at fault.
    limit: int | None = None
    stops_before_precision: bool = False
    progress: Callable[[str], None] = lambda _: None
    steps: list[Step] = field(default_factory=list)
    # The first steps may change results on purpose, as the repair of a mask does, and so belong to the baseline.
    baseline_steps: int = 0
    # How many steps there were when the rules last had nothing left to do.
    steps_after_rules: int = 0
    # For each rule that `--why` names, its last decline at each node where it never fired.
    declines: dict[str, dict[Node, Decline]] = field(default_factory=dict)
    # What flags changed, one sentence each.
    changes: list[str] = field(default_factory=list)
    bridges: list[Bridge] = field(default_factory=list)
    # With --batch, the bridges for each row that is compared. The first row's stand at the start of `bridges`.
    rows: list[list[Bridge]] = field(default_factory=list)
    # With --batch, the axis of each input whose fixed batch size changed.
    batch_axes: dict[str, int] = field(default_factory=dict)
    # The nodes that `--precision` has left in float on purpose, which no rule may then touch.
    held_in_float: set[Node] = field(default_factory=set)
    # Inputs that became constants.
    fixed_inputs: dict[str, Array] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    # Rules that raised an exception. Their nodes were left as they were.
    failures: list[str] = field(default_factory=list)
    # For each operator that the model's opset lacks, the nodes at which a rule would have made one.
    wanted_ops: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    # Sections of the report that a pass or a rule fills itself, as JSON values.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def is_exhausted(self) -> bool:
        return self.limit is not None and len(self.steps) >= self.limit

    @property
    def rewrites(self) -> list[Step]:
        """The steps that replaced something at a node."""
        return [step for step in self.steps if step.node is not None]

    @property
    def has_repairs(self) -> bool:
        return any(step.node is not None for step in self.steps[: self.baseline_steps])

    @property
    def exactness(self) -> Exactness:
        """The loosest class of the steps after the baseline."""
        fired = {step.author.exactness for step in self.steps[self.baseline_steps :]}
        return next((kind for kind in reversed(Exactness) if kind in fired), Exactness.EXACT)

    def note_failure(self, rule: Rule, node: str, error: Exception) -> None:
        """A mistake in a rule recurs at many nodes, so only the first is named."""
        start, end = f"rule {rule.name} failed on node ", f" and left it: {type(error).__name__}: {error}"
        if not any(failure.startswith(start) and failure.endswith(end) for failure in self.failures):
            self.failures.append(f"{start}'{node}'{end}")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
