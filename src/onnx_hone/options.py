"""Everything that a user can ask for. A field is a keyword of the Python API, and declares its flag and its help."""

from __future__ import annotations

import dataclasses
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from onnx_hone.errors import HoneError
from onnx_hone.flags import INSPECT, OPTIMIZE, VERIFY, Flag, Heading, bytes_of_text, number_or_name, shape_of_text

StrPath = str | os.PathLike[str]

_runs = Heading("what runs", OPTIMIZE)
_target = Heading("target", OPTIMIZE, INSPECT)
_sizes = Heading("sizes", OPTIMIZE, INSPECT, VERIFY)
_interface = Heading("interface", OPTIMIZE)
_checking = Heading("checking", OPTIMIZE, VERIFY)
_output = Heading("output", OPTIMIZE)

PRECISIONS = ("int8", "w8a16", "int4", "float16", "float32")
_SMALLEST_SHARD = 4000  # Less is surely a forgotten unit.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    level: int = _runs.value(
        "--level", "0|1|2", "0: only what a flag asks for. 1: clean up, fold, Q/DQ, layout. 2 (default): also fuse",
        int, default=2,
    )  # fmt: skip
    skip: Sequence[str] = _runs.names("--skip", "RULE", "leave out a rule or a group of rules")
    only: Sequence[str] = _runs.names("--only", "RULE", "run no other rules or groups than these")
    why: Sequence[str] = _runs.names("--why", "RULE", "list where this rule was tried, and why it did not fire")
    opset: int | None = _runs.value("--opset", "N", "convert the model to this opset first", int)
    avoid: Sequence[str] = _runs.names(
        "--avoid", "OP,OP", "leave none of these operators or domains, or fail and name what remains"
    )
    inline_functions: bool = _runs.switch("--inline-functions", "flatten local functions, so that rules reach in")
    repair_masks: bool = _runs.switch(
        "--repair-masks", "mend attention masks that ruined their scales (changes results)"
    )
    quantize_weights: bool = _runs.switch(
        "--quantize-weights", "quantize a weight that alone keeps its node in float (lossy)"
    )
    precision: str | None = _runs.value("--precision", "TYPE", f"one of {', '.join(PRECISIONS)} (lossy)")
    keep_float: Sequence[str] = _runs.names(
        "--keep-float", "NAME", "a node, operator type or pattern with * that --precision leaves alone"
    )
    rules: Sequence[Any] = ()  # The user's own, each a `Rule`. Only Python can pass them.

    target: str = _target.value("--target", "NAME", "one of {targets} (default: generic)", default="generic")
    soc: str | None = _target.value("--soc", "NAME", "the Qualcomm chip, such as SM8650, or its soc_model number")
    compile: bool = _target.switch(
        "--compile", "ask the real back end where the nodes go (needs onnx-hone[qnn] or [web])"
    )
    emulate: bool = _target.switch("--emulate", "also run the model on the target's own back end, and compare")
    context: StrPath | None = Heading("target", OPTIMIZE).value(
        "--context", "FILE", "also write the model as precompiled for the chip (needs onnx-hone[qnn])"
    )
    require_npu: bool = _target.switch(
        "--require-npu", "fail unless the model is one partition with nothing on the CPU"
    )

    dims: Mapping[str, int] = _sizes.assignments(
        "--dim", "NAME=N", "fix the free dimension of this name", int, "NAME=8"
    )
    denotations: Mapping[str, int] = _sizes.assignments(
        "--denotation", "NAME=N", "fix the dimensions of this denotation", int, "NAME=8"
    )
    input_shapes: Mapping[str, Sequence[int]] = _sizes.assignments(
        "--input-shape", "INPUT=1,3,224,224", "fix a shape", shape_of_text, "INPUT=1,3,224,224"
    )

    batch: int | str | None = _interface.value(
        "--batch", "N|NAME", "change the batch size, or set it free", number_or_name
    )
    freeze_initializers: bool = _interface.switch(
        "--freeze-initializers", "make constants of initializers that are also inputs"
    )
    input_values: Mapping[str, Any] = _interface.assignments(
        "--input-value", "NAME=V", "make an input constant", str, "NAME=16000"
    )
    outputs: Sequence[str] = _interface.names("--outputs", "A,B", "end the model at these tensors")
    int32: bool = _interface.switch("--int32", "narrow int64 inputs, outputs and arithmetic to int32")
    quantized_io: bool = _interface.switch("--quantized-io", "take and return integers in place of floats")
    channels_last: Sequence[str] = _interface.repeated(
        "--channels-last", "NAME", "turn this input or output from NCHW to NHWC"
    )
    channels_first: Sequence[str] = _interface.repeated(
        "--channels-first", "NAME", "turn this input or output from NHWC to NCHW"
    )

    verify: bool = Heading("checking", OPTIMIZE).switch("--no-verify", "do not run the models to compare them", True)
    strict: bool = _checking.switch("--strict", "fail if the results could not be compared")
    samples: Sequence[StrPath | Mapping[str, Any]] = _checking.also_for(INSPECT).repeated(
        "--sample", "PATH", "real inputs: a .npz, a .npy or a folder; may be repeated"
    )
    min_db: float | None = _checking.value(
        "--min-db", "N", "the least signal-to-noise ratio that counts as equal", float
    )
    reference: StrPath | None = _checking.value(
        "--reference", "FLOAT.onnx", "also report the dB against this model, before and after"
    )
    measure: bool = _checking.also_for(INSPECT).switch("--measure", "time the models on this machine's CPU")
    custom_ops: Sequence[StrPath] = _checking.also_for(INSPECT).repeated(
        "--custom-ops", "LIBRARY", "a library of custom operators for ONNX Runtime"
    )

    data_file: str | None = _output.value(
        "--data-file", "NAME", "put the weights in a file of this name beside the model"
    )
    shard_size: int | str | None = _output.value(
        "--shard-size", "500MB", "cut the weights into files of at most this size, as browsers need"
    )
    embed: bool = _output.switch("--embed", "put the weights inside the model")
    html: StrPath | None = _output.also_for(INSPECT, VERIFY).value(
        "--html", "FILE", "also write the report as one self-contained page"
    )

    def is_set(self, name: str) -> bool:
        """Whether the option differs from its default."""
        given, default = getattr(self, name), _FIELDS[name].default
        if default is None:
            return given is not None
        return given != default if type(default) in (int, str) else bool(given) != (default is True)

    @property
    def shard_bytes(self) -> int | None:
        return None if self.shard_size is None else bytes_of_text(str(self.shard_size))

    def __post_init__(self) -> None:
        for name, field in _FIELDS.items():
            given = getattr(self, name)
            if field.default == ():  # One item stands for a list of one.
                is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
                object.__setattr__(self, name, list(given) if is_list else [given] if given else [])
            elif field.default_factory is dict and not isinstance(given, Mapping):
                raise HoneError(f"{name} must be a dict with names for keys, not {given!r}")
        if not all(isinstance(sizes, Iterable) for sizes in self.input_shapes.values()):
            raise HoneError(f"input_shapes must give each input a list of sizes, not {self.input_shapes!r}")
        if not isinstance(self.opset, numbers.Integral | None):
            raise HoneError(f"opset must be a whole number, not {self.opset!r}")
        if isinstance(self.batch, numbers.Integral):
            object.__setattr__(self, "batch", int(self.batch))
        is_size = type(self.batch) is int and 0 < self.batch < 2**31
        if not (self.batch is None or is_size or (isinstance(self.batch, str) and self.batch.isidentifier())):
            raise HoneError(f"--batch takes a size of 1 or more, or a name such as batch, not {self.batch!r}")
        if self.level not in (0, 1, 2):
            raise HoneError(f"--level must be 0, 1 or 2, not {self.level}")
        if self.precision not in (None, *PRECISIONS):
            raise HoneError(f"--precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if self.keep_float and self.precision is None:
            raise HoneError("--keep-float exempts nodes from --precision, which is not given")
        if not self.verify and (self.strict or self.min_db is not None or self.reference):
            raise HoneError("--no-verify contradicts --strict, --min-db and --reference, which need the models to run")
        if self.min_db != self.min_db:  # NaN
            raise HoneError("--min-db must be a number")
        if self.shard_size is not None and (self.shard_bytes or 0) < _SMALLEST_SHARD:
            raise HoneError(
                f"--shard-size {self.shard_size}: give at least 4kB with a unit, as in 500MB, 1.5GB or 64MiB"
            )
        if self.embed and (self.data_file or self.shard_size):
            raise HoneError(f"--embed and {'--data-file' if self.data_file else '--shard-size'} contradict each other")
        if self.data_file is not None and PureWindowsPath(self.data_file).name.strip(".") != self.data_file:
            raise HoneError(f"--data-file {self.data_file}: give a plain file name. It is written beside the model")


_FIELDS = {field.name: field for field in dataclasses.fields(Options)}
FLAGS: dict[str, Flag] = {name: field.metadata["flag"] for name, field in _FIELDS.items() if field.metadata}
