"""onnxruntime-web in Chromium. `running/worker.py` runs this script, so it imports nothing of onnx-hone."""

import functools
import io
import secrets
import shutil
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from playwright.sync_api import Browser, sync_playwright

_FLAGS = [
    "--enable-unsafe-webgpu",  # Without it there is no adapter on Linux, nor on any machine that lacks a GPU.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Not `mimetypes`, which on Windows believes a registry that often calls scripts plain text.
_MEDIA_TYPES = {".html": "text/html", ".mjs": "text/javascript", ".wasm": "application/wasm"}


class _Server(ThreadingHTTPServer):
    """Serves this machine only, and only what is in `files`, under a path that no other user can guess."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files: dict[str, Path | bytes] = {}
        self.root = f"/{secrets.token_urlsafe()}/"
        self.url = f"http://127.0.0.1:{self.server_port}{self.root}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        contents = self.server.files.get(self.path.removeprefix(self.server.root))
        if contents is None:
            return self.send_error(HTTPStatus.NOT_FOUND)
        with io.BytesIO(contents) if isinstance(contents, bytes) else contents.open("rb") as source:
            self._answer(source.seek(0, io.SEEK_END))
            source.seek(0)
            shutil.copyfileobj(source, self.wfile)
        return None

    def do_POST(self) -> None:
        if not self.path.startswith(f"{self.server.root}output"):
            return self.send_error(HTTPStatus.NOT_FOUND)
        self.server.files[self.path.removeprefix(self.server.root)] = self.rfile.read(
            int(self.headers["Content-Length"])
        )
        return self._answer(0)

    def _answer(self, length: int) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _MEDIA_TYPES.get(Path(self.path).suffix, "application/octet-stream"))
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@functools.cache
def _started(chromium: str) -> tuple[Browser, _Server]:
    """Playwright ends the browser when this process ends, however it does."""
    return sync_playwright().start().chromium.launch(executable_path=chromium, args=_FLAGS), _Server()


class Session:
    """A model on the WebGPU provider. `runtime` is the `dist` folder of onnxruntime-web."""

    def __init__(self, path: str, chromium: str, runtime: str) -> None:
        browser, self._server = _started(chromium)
        for earlier in browser.contexts:
            earlier.close()
        model = Path(path)
        locations = _data_locations(model)
        self._server.files = {
            **{file.name: file for file in Path(runtime).iterdir()},
            **{f"data{index}": model.parent / location for index, location in enumerate(locations)},
            "model": model,
            "page.html": b"<!doctype html>",
            "page.mjs": Path(__file__).with_name("page.mjs"),
        }
        self._page = browser.new_page()
        self._page.goto(f"{self._server.url}page.html")
        try:
            self._call("load", locations)
        finally:
            self._log: list[str] = self._call("log")
            print(*self._log, sep="\n", file=sys.stderr, flush=True)

    def log(self) -> list[str]:
        """What ONNX Runtime said while it loaded the model."""
        return self._log

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Elements travel as files, and names, types and shapes as arguments."""
        files, described = self._server.files, []
        for index, (name, array) in enumerate(inputs.items()):
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                raise TypeError(f"the input '{name}' is no tensor of numbers, and only those are handed to the browser")
            files[f"input{index}"] = array.tobytes()
            described.append({"name": name, "type": array.dtype.name, "dims": list(array.shape)})
        results = {}
        for index, output in enumerate(self._call("run", described)):
            elements = bytearray(files.pop(f"output{index}"))  # type: ignore[arg-type]
            results[output["name"]] = np.frombuffer(elements, output["type"]).reshape(output["dims"])
        return results

    def _call(self, function: str, argument: Any = None) -> Any:
        script = "async ([name, argument]) => (await import('./page.mjs')).call(name, argument)"
        error, result = self._page.evaluate(script, [function, argument])
        if error is not None:
            raise RuntimeError(error)
        return result


def _data_locations(model: Path) -> list[str]:
    proto = onnx.load(model, format="protobuf", load_external_data=False)
    entries = (entry for tensor in onnx.external_data_helper._get_all_tensors(proto) for entry in tensor.external_data)
    return list(dict.fromkeys(entry.value for entry in entries if entry.key == "location"))
