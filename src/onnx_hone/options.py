"""Everything that a user can ask for. Each field is a keyword of the Python API and a flag of the command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx_hone.rewrite.rule import Rule

StrPath = str | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    # What runs
    level: int = 2
    skip: Sequence[str] = ()
    only: Sequence[str] = ()
    opset: int | None = None
    repair_masks: bool = False
    quantize_weights: bool = False
    rules: Sequence[Rule] = ()

    # Target
    target: str = "generic"
    soc: str | None = None
    compile: bool = False
    require_npu: bool = False

    # Sizes
    dims: Mapping[str, int] = field(default_factory=dict)
    denotations: Mapping[str, int] = field(default_factory=dict)
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)

    # Interface
    freeze_initializers: bool = False
    input_values: Mapping[str, Any] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    int32: bool = False
    quantized_io: bool = False
    channels_last: Sequence[str] = ()
    channels_first: Sequence[str] = ()

    # Checking
    verify: bool = True
    strict: bool = False
    samples: Sequence[StrPath | Mapping[str, Any]] = ()
    min_db: float | None = None
    reference: StrPath | None = None
    custom_ops: Sequence[StrPath] = ()

    # Output
    data_file: str | None = None
    embed: bool = False
    html: StrPath | None = None
