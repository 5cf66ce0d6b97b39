"""What a back end's folder says about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import Rule

if TYPE_CHECKING:
    from onnx_hone.targets.placement import Placement


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    # These run from the first stage on, before other rules can disturb their patterns.
    early_rules: Sequence[Rule] = ()
    # These join in the last stage.
    rules: Sequence[Rule] = ()
    # Rules and groups that would undo the target's own, or that make what it refuses.
    skips: Sequence[str] = ()
    # Nodes that only the target's own rules may add to the graph, and for how many reasons each.
    shuns: Callable[[ir.Node, Options], int] | None = None
    repairs_masks: bool = False
    quantizes_weights: bool = False
    # Both get a model with fresh facts. The first runs before any rule and may refuse it; the second runs last.
    admit: Callable[[ir.Model, Options, Journal], None] | None = None
    review: Callable[[ir.Model, Options, Journal], None] | None = None
    # Why this node would stay on the CPU, or None if the NPU takes it. The node's model has fresh facts.
    refusal: Callable[[ir.Node, Options], str | None] | None = None
    # Asks the real compiler about a model file. Raises HoneError if it is not installed, crashes or hangs.
    compile: Callable[[Path, Options], Placement] | None = None
