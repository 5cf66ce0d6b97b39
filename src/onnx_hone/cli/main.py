"""The `onnx-hone` command."""

from __future__ import annotations

import argparse
import contextlib
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from onnx_hone.cli.arguments import make_parser, options_of
from onnx_hone.errors import HoneError
from onnx_hone.report.schema import Report
from onnx_hone.report.words import printable

DONE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def run() -> NoReturn:
    """The whole process. Collecting garbage and taking graphs apart at the end would cost a fifth of its time."""
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start a spinning thread for each core, unused.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that temporary files are removed.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status = main()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _execute(make_parser().parse_args(argv))
    except HoneError as error:
        _say("error", str(error))
    except MemoryError:
        _say("error", "there is not enough memory for this model")
    except BrokenPipeError:
        pass
    except KeyboardInterrupt:
        return INTERRUPTED
    return BAD_INPUT


def _execute(arguments: argparse.Namespace) -> int:
    if arguments.command == "rules":
        from onnx_hone.pipeline.catalog import all_rules
        from onnx_hone.report.terminal import print_rules

        print_rules(all_rules())
        return DONE
    with _progress() as progress:
        report = _report(arguments, progress)
    if arguments.json:
        print(json.dumps(report, indent=2, allow_nan=False))
    else:
        from onnx_hone.report.terminal import print_report

        print_report(report)
    for warning in report["warnings"]:
        _say("warning", warning)
    for failure in report["failures"]:
        _say("failed", failure)
    return DONE if report["ok"] else CHECK_FAILED


def _report(arguments: argparse.Namespace, progress: Callable[[str], None]) -> Report:
    options = options_of(arguments)
    if arguments.command == "optimize":
        from onnx_hone.commands.optimize import optimize

        return optimize(arguments.IN, options, Path(arguments.OUT), progress).report
    if arguments.command == "inspect":
        from onnx_hone.commands.inspect import inspect

        return inspect(arguments.MODEL, options, progress)
    from onnx_hone.commands.verify import verify

    return verify(arguments.A, arguments.B, options, progress)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """A spinner with the current step, on a terminal only."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting", spinner="line") as status:
        yield lambda step: status.update(Text(step))


def _say(kind: str, message: str) -> None:
    print(f"onnx-hone: {kind}: {printable(message)}", file=sys.stderr)
