"""What a back end's folder says about it. No code outside that folder knows its name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onnx_ir import Model, Node

from onnx_hone.options import Options
from onnx_hone.precision.scheme import Blocks, Scheme
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.target import TargetDescription

if TYPE_CHECKING:
    from onnx_hone.running.runner import Backend, Runner
    from onnx_hone.targets.placement import Placement
    from onnx_hone.targets.precompiled import MemoryTraffic


@dataclass(frozen=True, kw_only=True)
class Target(TargetDescription):
    """What the pipeline and the commands consult, beside the description that rules do."""

    name: str
    # Raises HoneError for options that the back end cannot serve, such as an unknown chip.
    check_options: Callable[[Options], object] = lambda _: None
    # Rules and groups that would undo the target's own, or that make what it refuses.
    skips: Sequence[str] = ()
    repairs_masks: bool = False
    quantizes_weights: bool = False
    # The values of `--precision` that the back end can run.
    precisions: Sequence[str] = ()
    # Its integer types, for int8 and w8a16.
    scheme: Callable[[Options], Scheme] | None = None
    # Its form of weights in blocks, for int4. The standard has one from opset 21.
    blocks: Blocks = Blocks(opset=21)  # noqa: RUF009
    before_rules: Sequence[Pass] = ()
    # These see the optimized model before `--precision` changes it.
    before_precision: Sequence[Pass] = ()
    after_rules: Sequence[Pass] = ()
    # Why this node would stay on the CPU, or None if the device takes it.
    refusal: Callable[[Node, Options], str | None] | None = None
    # What is not known about a node that is not refused, or None if the device is known to take it.
    doubt: Callable[[Node, Options], str | None] = lambda *_: None
    # In place of those two, where a node's place depends on the nodes before it.
    placement: Callable[[Model], Placement] | None = None
    # What compiles and runs models without the device. Raises HoneError if it is not installed.
    backend: Callable[[Options], Backend] | None = None
    # Asks that back end where it puts the nodes of a model file. Raises RunError if it fails, crashes or hangs.
    compile: Callable[[Runner, Path, Options], Placement] | None = None
    # Has it write the first file, precompiled, to the second.
    precompile: Callable[[Backend, Path, Path], MemoryTraffic | None] | None = None
