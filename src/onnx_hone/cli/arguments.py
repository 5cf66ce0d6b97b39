"""The command line's grammar."""

from __future__ import annotations

import argparse
import dataclasses
import re
from collections.abc import Callable
from typing import Any, NoReturn

from onnx_hone import __version__
from onnx_hone.errors import HoneError
from onnx_hone.options import Options

_EXAMPLES = """examples:
  onnx-hone optimize model.onnx out.onnx
  onnx-hone optimize model.onnx out.onnx --dim batch=1 --target qnn-htp --require-npu
  onnx-hone inspect model.onnx --target qnn-htp --html why.html
  onnx-hone verify model.onnx out.onnx

exit status: 0 done, 1 a check failed and no model was written, 2 bad usage or input"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise HoneError(f"{message}. See `{self.prog} --help`")


class _Assign(argparse.Action):
    """Collects NAME=VALUE into a dict."""

    def __call__(self, parser: Any, namespace: Any, pair: Any, flag: str | None = None) -> None:
        (name, value), known = pair, getattr(namespace, self.dest) or {}
        if known.get(name, value) != value:
            parser.error(f"{flag} gives '{name}' two values that disagree: {known[name]} and {value}")
        setattr(namespace, self.dest, known | {name: value})


def _assignment(read: Callable[[str], Any], form: str, example: str = "") -> dict[str, Any]:
    """The settings of a flag that takes NAME=VALUE."""

    def parse(text: str) -> tuple[str, Any]:
        name, equals, value = text.rpartition("=")
        try:
            if equals and name.strip():
                return name.strip(), read(value.strip())
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form {example or form}")

    return {"action": _Assign, "type": parse, "metavar": form}


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("a name is missing")
    return names


def _sizes(text: str) -> list[int]:
    return [int(size) for size in re.split("[,x]", text.strip("[]()")) if size.strip()]


def _add_what_runs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what runs").add_argument
    levels = "0: only what a flag asks for. 1: clean up, fold, Q/DQ, layout. 2 (default): also fuse"
    add("--level", type=int, choices=(0, 1, 2), help=levels)
    add("--skip", type=_names, action="extend", metavar="RULE", help="leave out a rule or a group of rules")
    add("--only", type=_names, action="extend", metavar="RULE", help="run no other rules or groups than these")
    add("--opset", type=int, metavar="N", help="convert the model to this opset first")
    add("--repair-masks", action="store_true", help="mend attention masks that ruined their scales (changes results)")
    add("--quantize-weights", action="store_true", help="quantize a weight that alone keeps its node in float (lossy)")


def _add_target(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("target").add_argument
    add("--target", metavar="NAME", help="generic (default), qnn-htp or openvino-npu")
    add("--soc", metavar="NAME", help="the Qualcomm chip, such as SM8650")
    add("--compile", action="store_true", help="ask the real compiler where the nodes go (needs onnx-hone[qnn])")
    add("--require-npu", action="store_true", help="fail unless the model is one partition with nothing on the CPU")


def _add_sizes(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sizes").add_argument
    size, shape = _assignment(int, "NAME=N", "NAME=8"), _assignment(_sizes, "INPUT=1,3,224,224")
    add("--dim", dest="dims", help="fix the free dimension of this name", **size)
    add("--denotation", dest="denotations", help="fix the dimensions of this denotation", **size)
    add("--input-shape", dest="input_shapes", help="fix a shape", **shape)


def _add_interface(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("interface").add_argument
    add("--freeze-initializers", action="store_true", help="make constants of initializers that are also inputs")
    add("--input-value", dest="input_values", help="make an input constant", **_assignment(str, "NAME=V", "NAME=16000"))
    add("--outputs", type=_names, action="extend", metavar="A,B", help="end the model at these tensors")
    add("--int32", action="store_true", help="narrow int64 inputs, outputs and arithmetic to int32")
    add("--quantized-io", action="store_true", help="take and return integers in place of floats")
    add("--channels-last", action="append", metavar="NAME", help="turn this input or output from NCHW to NHWC")
    add("--channels-first", action="append", metavar="NAME", help="turn this input or output from NHWC to NCHW")


def _add_checking(parser: argparse.ArgumentParser, optional: bool) -> None:
    add = parser.add_argument_group("checking").add_argument
    if optional:
        add("--no-verify", dest="verify", action="store_false", help="do not run the models to compare them")
    add("--strict", action="store_true", help="fail if the results could not be compared")
    add("--sample", dest="samples", action="append", metavar="FILE.npz", help="inputs to compare on; may be repeated")
    add("--min-db", type=float, metavar="N", help="the least signal-to-noise ratio that counts as equal")
    add("--reference", metavar="FLOAT.onnx", help="also report the dB against this model, before and after")
    add("--custom-ops", action="append", metavar="LIBRARY", help="a library of custom operators for ONNX Runtime")


def _add_output(parser: argparse.ArgumentParser, writes_model: bool) -> None:
    add = parser.add_argument_group("output").add_argument
    if writes_model:
        add("--data-file", metavar="NAME", help="put the weights in a file of this name beside the model")
        add("--embed", action="store_true", help="put the weights inside the model")
    add("--json", action="store_true", help="print the report as JSON")
    add("--html", metavar="FILE", help="also write the report as one self-contained page")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="onnx-hone", description="Optimize an ONNX model, and check the result.", epilog=_EXAMPLES)
    parser.add_argument("--version", action="version", version=f"onnx-hone {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *models: str) -> argparse.ArgumentParser:
        usage = " ".join(["onnx-hone", name, *models, "[options]" if models else ""])
        sub = commands.add_parser(name, help=summary, description=summary, usage=usage, epilog=_EXAMPLES)
        for model in models:
            sub.add_argument(model, help="a .onnx file, or ONNX text (.onnxtxt)")
        return sub

    optimize = command("optimize", "rewrite a model, check the result and write it", "IN", "OUT")
    inspect = command("inspect", "describe a model, and say why it is not all on the NPU", "MODEL")
    verify = command("verify", "compare the results of two models", "A", "B")
    command("rules", "list the rules")
    _add_what_runs(optimize)
    for sub in (optimize, inspect):
        _add_target(sub)
    for sub in (optimize, inspect, verify):
        _add_sizes(sub)
    _add_interface(optimize)
    for sub in (optimize, verify):
        _add_checking(sub, optional=sub is optimize)
    for sub in (optimize, inspect, verify):
        _add_output(sub, writes_model=sub is optimize)
    return parser


def options_of(arguments: argparse.Namespace) -> Options:
    given = {field.name: getattr(arguments, field.name, None) for field in dataclasses.fields(Options)}
    return Options(**{name: value for name, value in given.items() if value is not None})
