"""Everything that a user can ask for. Each field is a keyword of the Python API and a flag of the command."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from onnx_hone.errors import HoneError

if TYPE_CHECKING:
    from onnx_hone.rewrite.rule import Rule

StrPath = str | os.PathLike[str]
_MAPPINGS = ("dims", "denotations", "input_shapes", "input_values")
_LISTS = ("skip", "only", "rules", "outputs", "channels_last", "channels_first", "samples", "custom_ops")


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

    def __post_init__(self) -> None:
        for name in _LISTS:  # One item stands for a list of one.
            given = getattr(self, name) or ()
            is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
            object.__setattr__(self, name, list(given) if is_list else [given])
        for name in _MAPPINGS:
            if not isinstance(getattr(self, name), Mapping):
                raise HoneError(f"{name} must be a dict with names for keys, not {getattr(self, name)!r}")
        if not all(isinstance(sizes, Iterable) for sizes in self.input_shapes.values()):
            raise HoneError(f"input_shapes must give each input a list of sizes, not {self.input_shapes!r}")
        if not isinstance(self.opset, numbers.Integral | None):
            raise HoneError(f"opset must be a whole number, not {self.opset!r}")
        if self.level not in (0, 1, 2):
            raise HoneError(f"--level must be 0, 1 or 2, not {self.level}")
        if not self.verify and (self.strict or self.min_db is not None or self.reference):
            raise HoneError("--no-verify contradicts --strict, --min-db and --reference, which need the models to run")
        if self.min_db != self.min_db:
            raise HoneError("--min-db must be a number")
        if self.embed and self.data_file:
            raise HoneError("--embed and --data-file contradict each other")
        if self.data_file is not None and PureWindowsPath(self.data_file).name.strip(".") != self.data_file:
            raise HoneError(f"--data-file {self.data_file}: give a plain file name. It is written beside the model")
