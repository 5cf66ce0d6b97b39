"""Run models in a child process, so that a native crash or a hang in a runtime or a compiler becomes a message."""

from __future__ import annotations

import contextlib
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from onnx_hone.errors import HoneError
from onnx_hone.options import StrPath

Tensors: TypeAlias = dict[str, Any]
Request: TypeAlias = tuple[str, Sequence[Any], Mapping[str, Any]]  # A method, its arguments and its keywords.

_LOG = "stderr.txt"
_MOST_CRASHES = 4
_LONGEST_MESSAGE = 400


class RunError(Exception):
    """The model did not run."""


class Breakdown(RunError):
    """The model does not load, or the back end hangs or keeps crashing, so other inputs are not worth a try."""


class Timeout(Breakdown):
    """The back end was stopped at its time limit."""


@dataclass(frozen=True)
class Backend:
    """A runtime or a compiler. `worker.py` says what its script must define."""

    name: str  # For messages.
    script: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    load_seconds: float = 120
    slowness: float = 1  # How many times longer than ONNX Runtime's CPU a run may take.
    keeps_float32: bool = False  # An NPU computes in float16 whatever the model says.
    unloads: bool = False  # Whether ending a session frees all that it held, so that the process may stay.
    may_saturate: bool = False  # Whether its products of uint8 and int8 overflow 16 bits on x86 without VNNI.
    has_caveats: bool = False  # Whether its session's `caveat` tells what a run on this machine leaves out.


def cpu_backend(libraries: Sequence[StrPath] = (), packs: bool = False, arena: bool = False) -> Backend:
    """With `packs`, kernels pack their weights as they do for a user. An `arena` is faster, but keeps its memory."""
    script = Path(__file__).with_name("cpu_session.py")
    settings = {"libraries": library_paths(libraries), "packs": packs, "arena": arena}
    return Backend("ONNX Runtime", script, settings, unloads=True, may_saturate=True)


def library_paths(libraries: Sequence[StrPath]) -> list[str]:
    for library in libraries:
        if not Path(library).is_file():
            raise HoneError(f"{library}: there is no such library of custom operators")
    return [str(Path(library).resolve()) for library in libraries]


class Runner:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: Path | None = None
        self._crashes = 0
        self._unanswered: Request | None = None

    def start(self, first: Path | None = None) -> None:
        """Let the back end start up, and load the model that will run first, while the caller does other work."""
        if self._process is None:
            self._process = self._start()
            if first is not None:
                with contextlib.suppress(OSError):  # The call that needs the answer reports the crash.
                    self._send(self._loading(first))

    def run(self, model: Path, inputs: Tensors, seconds: float) -> Tensors:
        """Only one model is loaded at a time, so run each on all its inputs before the next."""
        return self.call(model, "run", inputs, seconds=seconds * self.backend.slowness)

    def call(self, model: Path, method: str, *arguments: Any, seconds: float) -> Any:
        """The result of a method of the back end's session on this model."""
        if self._loaded != model:
            self.try_loading(model, seconds)
            self._loaded = model
        return self._ask((method, arguments, {}), seconds)

    def try_loading(self, model: Path, seconds: float, **settings: Any) -> None:
        """Raises `Breakdown` unless the back end loads the model, with these settings beside its own."""
        self._loaded, path = None, str(model.absolute())
        try:
            self._ask(self._loading(model, **settings), self.backend.load_seconds + seconds)
        except RunError as error:
            cause = str(error).replace(f"Load model from {path} failed:", "").strip()
            failure = Timeout if isinstance(error, Timeout) else Breakdown
            raise failure(f"{self.backend.name} cannot load it: {cause}") from error

    @contextlib.contextmanager
    def loading_with(self, **settings: Any) -> Iterator[None]:
        """For a while, these settings go beside the back end's own."""
        usual = self.backend
        self.backend, self._loaded = replace(usual, settings={**usual.settings, **settings}), None
        try:
            yield
        finally:
            self.backend, self._loaded = usual, None

    def unload(self) -> None:
        """Release the model and its files. The next call loads its model anew."""
        self._loaded = None
        if self._process is None or not self.backend.unloads:
            self.close()
            return
        with contextlib.suppress(RunError):
            self._ask(("unload", (), {}), self.backend.load_seconds)

    def log(self) -> str:
        """What the back end has printed since it started. ONNX Runtime writes UTF-16 on Windows."""
        return Path(self._folder.name, _LOG).read_text("utf-8", "replace").replace("\0", "")

    def close(self) -> None:
        """Release the model's files too, which Windows could not replace otherwise."""
        process, self._process, self._loaded, self._unanswered = self._process, None, None, None
        if process is not None:
            process.kill()
            with contextlib.suppress(OSError):
                process.communicate()
            self._folder.cleanup()

    def _start(self) -> subprocess.Popen[bytes]:
        """Compilers leave files in their working folder, and a crashed one may still hold them on Windows."""
        self._folder = tempfile.TemporaryDirectory(prefix="onnx-hone-", ignore_cleanup_errors=True)
        command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py")), str(self.backend.script)]
        with Path(self._folder.name, _LOG).open("wb") as log:
            pipe = subprocess.PIPE
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, cwd=self._folder.name)

    def _loading(self, model: Path, **settings: Any) -> Request:
        return "load", [str(model.absolute())], {**self.backend.settings, **settings}

    def _send(self, request: Request) -> None:
        assert self._process is not None and self._process.stdin is not None
        pickle.dump(request, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()
        self._unanswered = request

    def _ask(self, request: Request, seconds: float) -> Any:
        if self._unanswered is not None and self._unanswered != request:
            with contextlib.suppress(RunError):  # What `start` loaded is not needed after all.
                self._ask(self._unanswered, self.backend.load_seconds)
        if self._process is None:
            self._process = self._start()
        process, timed_out = self._process, threading.Event()
        assert process.stdout is not None

        def stop() -> None:
            timed_out.set()
            process.kill()

        watchdog = threading.Timer(seconds, stop)
        watchdog.start()
        try:
            if self._unanswered is None:
                self._send(request)
            error, result = pickle.load(process.stdout)
            self._unanswered = None
        except (EOFError, OSError, pickle.UnpicklingError) as broken:
            code = process.wait()
            last_words = self.log().strip().splitlines()[-1:]
            self.close()
            if timed_out.is_set():
                raise Timeout(f"{self.backend.name} did not finish within {seconds:.0f} seconds") from broken
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code:#x}"
            self._crashes += 1
            kind = RunError if self._crashes < _MOST_CRASHES else Breakdown
            raise kind(": ".join([f"{self.backend.name} crashed ({cause})", *map(_brief, last_words)])) from broken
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
