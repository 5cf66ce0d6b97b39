"""Run models in a child process, so that a native crash or a hang in ONNX Runtime becomes a message."""

from __future__ import annotations

import contextlib
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from onnx_hone.errors import HoneError
from onnx_hone.options import StrPath

Tensors: TypeAlias = dict[str, Any]

_LOAD_SECONDS = 120
_MOST_CRASHES = 4
_LONGEST_MESSAGE = 400


class RunError(Exception):
    """The model did not run."""


class Breakdown(RunError):
    """The model does not load, or ONNX Runtime hangs or keeps crashing, so other inputs are not worth a try."""


class Runner:
    def __init__(self, libraries: Sequence[StrPath] = ()) -> None:
        for library in libraries:
            if not Path(library).is_file():
                raise HoneError(f"{library}: there is no such library of custom operators")
        self._libraries = [str(Path(library).resolve()) for library in libraries]
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Path | None = None
        self._crashes = 0

    def run(self, model: Path, inputs: Tensors, seconds: float) -> Tensors:
        """Only one model is loaded at a time, so run each on all its inputs before the next."""
        if self._loaded != model:
            self._loaded = None
            try:
                self._ask(("load", str(model), self._libraries), _LOAD_SECONDS + seconds)
            except RunError as error:
                cause = str(error).replace(f"Load model from {model} failed:", "").strip()
                raise Breakdown(f"ONNX Runtime cannot load it: {cause}") from error
            self._loaded = model
        return self._ask(("run", inputs), seconds)

    def close(self) -> None:
        """Release the model's files too, which Windows could not replace otherwise."""
        process, self._process, self._loaded = self._process, None, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError):
                process.communicate()

    def _ask(self, request: tuple[Any, ...], seconds: float) -> Any:
        if self._process is None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        process, timed_out = self._process, threading.Event()
        assert process.stdin is not None and process.stdout is not None

        def stop() -> None:
            timed_out.set()
            process.kill()

        watchdog = threading.Timer(seconds, stop)
        watchdog.start()
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as broken:
            code = process.wait()
            self.close()
            if timed_out.is_set():
                raise Breakdown(f"ONNX Runtime did not finish within {seconds:.0f} seconds") from broken
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code:#x}"
            self._crashes += 1
            kind = RunError if self._crashes < _MOST_CRASHES else Breakdown
            raise kind(f"ONNX Runtime crashed ({cause})") from broken
        finally:
            watchdog.cancel()
        if error is not None:
            raise RunError(_brief(error))
        return result


def _brief(message: str) -> str:
    """Without the status code, and the source line and C++ signature that raised it."""
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(message.split()))
    message = re.sub(r"\S+\.(cc|h|cpp):\d+ (.*?onnxruntime::.*?\)( const)?( \[with .*?\])? )?", "", message)
    return message[:_LONGEST_MESSAGE]
