"""The command line's grammar."""

from __future__ import annotations

import argparse
import functools
from typing import Any, NoReturn

from onnx_hone.errors import HoneError
from onnx_hone.flags import INSPECT, OPTIMIZE, VERIFY
from onnx_hone.options import FLAGS, Options
from onnx_hone.targets import target_names
from onnx_hone.version import __version__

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

    subparsers = {
        OPTIMIZE: command(OPTIMIZE, "rewrite a model, check the result and write it", "IN", "OUT"),
        INSPECT: command(INSPECT, "describe a model, and say why it is not all on the NPU or GPU", "MODEL"),
        VERIFY: command(VERIFY, "compare the results of two models", "A", "B"),
    }
    command("rules", "list the rules")
    for name, subparser in subparsers.items():
        _add_flags(subparser, name)
    return parser


def _add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    under, targets = functools.cache(parser.add_argument_group), ", ".join(target_names())
    for field, flag in FLAGS.items():
        if command in flag.commands:
            text = flag.help.format(targets=targets)
            under(flag.heading).add_argument(flag.name, dest=field, default=None, help=text, **flag.settings)
    under("output").add_argument("--json", action="store_true", help="print the report as JSON")


def options_of(arguments: argparse.Namespace) -> Options:
    given = {name: getattr(arguments, name, None) for name in FLAGS}
    return Options(**{name: value for name, value in given.items() if value is not None})
