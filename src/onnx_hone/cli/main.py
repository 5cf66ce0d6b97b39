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
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):  # So that temporary files are removed. No system has all three.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    # A stream that is closed is None, and the next file to be opened would take its number.
    sys.stdout, sys.stderr = (stream or Path(os.devnull).open("w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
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
    except KeyboardInterrupt:
        return INTERRUPTED
    return BAD_INPUT


def _execute(arguments: argparse.Namespace) -> int:
    if arguments.command == "rules":
        from onnx_hone.pipeline.catalog import all_rules
        from onnx_hone.report.terminal import print_rules

        return DONE if _show(lambda: print_rules(all_rules())) else BAD_INPUT
    with _progress() as progress:
        report = _report(arguments, progress)
    is_shown = _show(lambda: _print_report(report, arguments.json))
    for warning in report["warnings"]:
        _say("warning", warning)
    for failure in report["failures"]:
        _say("failed", failure)
    if not report["ok"]:
        return CHECK_FAILED
    # The status of `optimize` says whether the model is written. The others have nothing to give but their report.
    return DONE if is_shown or arguments.command == "optimize" else BAD_INPUT


def _print_report(report: Report, as_json: bool) -> None:
    if as_json:
        print(json.dumps(report, indent=2, allow_nan=False))
    else:
        from onnx_hone.report.terminal import print_report

        print_report(report)


def _show(print_it: Callable[[], None]) -> bool:
    """Whether standard output took all that its reader wanted."""
    try:
        print_it()
        sys.stdout.flush()
    except BrokenPipeError:  # As behind `| head`.
        pass
    except OSError as error:
        _say("warning", f"cannot write to standard output: {error.strerror}")
        return False
    return True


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
    with contextlib.suppress(OSError):
        print(f"onnx-hone: {kind}: {printable(message)}", file=sys.stderr)
