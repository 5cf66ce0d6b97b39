"""A child process for the calls that may crash, hang or take all memory, as ONNX Runtime does on some odd models."""

import contextlib
import gc
import multiprocessing
import traceback

SECONDS = 30
MOST_BYTES = 3 * 2**30


class Died(Exception):
    pass


class Worker:
    def __init__(self):
        self._process = None

    def call(self, function, *arguments):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=[theirs], daemon=True)
            self._process.start()
            theirs.close()
        self._pipe.send((function, arguments))
        with contextlib.suppress(EOFError, ConnectionError):
            if self._pipe.poll(SECONDS):
                result, error = self._pipe.recv()
                assert not error, error
                return result
        self.close()
        raise Died

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe):
    with contextlib.suppress(ImportError, ValueError):  # Not every system has this limit.
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    gc.set_threshold(50_000)  # Or much of the time goes into walking the imported modules.
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((function(*arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))
