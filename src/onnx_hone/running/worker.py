"""The child process in which a back end runs: python worker.py SCRIPT. It imports nothing of onnx-hone or onnx.

The script defines a class `Session`, made from a model's path and the back end's settings. A request is a pickled
(method, arguments, keywords), where "load" makes the session and "unload" ends it. The answer is (error, result).
"""

import os
import pickle
import queue
import runpy
import sys
import threading
from typing import Any, BinaryIO


class _RawPath(os.PathLike[bytes]):
    """A name that is not UTF-8. Native code takes no such string, and ONNX Runtime takes plain bytes for a model."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __fspath__(self) -> bytes:
        return os.fsencode(self._path)


def _read_requests(source: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the parent dies, however it dies. That ends this process, even in the middle of a run."""
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)


def main(script: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What native code prints must not end up among the answers.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    # On Windows, loading a library blocks while another thread reads standard input.
    source = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    import numpy  # noqa: F401  Unpickling would import it in the reading thread, in a race with the script.

    threading.Thread(target=_read_requests, args=(source, requests), daemon=True).start()
    backend, session = runpy.run_path(script), None
    while True:
        method, arguments, keywords = requests.get()
        answer: tuple[str | None, Any] = (None, None)
        try:
            if method == "unload":
                session = None
            elif method == "load":
                session = None
                (path,) = arguments
                is_utf8 = path == path.encode(errors="replace").decode()
                session = backend["Session"](path if is_utf8 else _RawPath(path), **keywords)
            else:
                answer = (None, getattr(session, method)(*arguments, **keywords))
        except Exception as error:
            answer = (str(error) or type(error).__name__, None)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main(sys.argv[1])
