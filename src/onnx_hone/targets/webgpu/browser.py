"""Find Chromium and onnxruntime-web, and read from the latter's log where it has put the nodes."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
import re
import shutil
from pathlib import Path

from onnx_ir import Model, Node

from onnx_hone.errors import HoneError
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.running.runner import Backend, RunError, Runner
from onnx_hone.targets.placement import CopyBack, CpuNode, Placement, place, running_nodes
from onnx_hone.targets.webgpu.assignment import DEVICE, Assignment

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome", "microsoft-edge", "msedge")
_LOAD_SECONDS = 600
_SLOWNESS = 100  # Without a GPU, the first run compiles each shader for the CPU.
_ANSWER_SECONDS = 10
_NO_REASON = "the log gives no reason"


def browser_backend(options: Options) -> Backend:
    if importlib.util.find_spec("playwright") is None:
        raise HoneError('Playwright, which drives the browser, is not installed: pip install "onnx-hone[web]"')
    settings = {"chromium": _chromium(), "runtime": _runtime()}
    script = Path(__file__).with_name("session.py")
    return Backend("WebGPU in Chromium", script, settings, _LOAD_SECONDS, _SLOWNESS, keeps_float32=True)


def _chromium() -> str:
    chosen = os.environ.get("ONNX_HONE_CHROMIUM")
    if found := next(filter(None, map(shutil.which, [chosen] if chosen else _BROWSERS)), None):
        return str(Path(found).absolute())
    if chosen:
        raise HoneError(f"ONNX_HONE_CHROMIUM is '{chosen}', which is no program")
    raise HoneError("Chromium is not on PATH. Install it, or set ONNX_HONE_CHROMIUM to the path of Chrome or Edge")


def _runtime() -> str:
    """Like Node.js, look in the working folder and above it, which finds the release that the user's site ships."""
    chosen, here = os.environ.get("ONNX_HONE_ORT_WEB"), Path.cwd()
    for package in (
        [Path(chosen)] if chosen else [top / "node_modules/onnxruntime-web" for top in (here, *here.parents)]
    ):
        if (package / "dist/ort.webgpu.min.mjs").is_file():
            return str((package / "dist").absolute())
    if chosen:
        raise HoneError(f"ONNX_HONE_ORT_WEB is '{chosen}', which holds no dist/ort.webgpu.min.mjs")
    raise HoneError(
        "onnxruntime-web is not installed. Run `npm install onnxruntime-web` in this folder, or set ONNX_HONE_ORT_WEB "
        "to the folder of that package"
    )


def logged_placement(runner: Runner, path: Path, options: Options) -> Placement:
    """The log gives neither an order nor reasons, so both come from the model."""
    log = "\n".join(runner.call(path, "log", seconds=_ANSWER_SECONDS))
    model = load(path).model
    predicted, on_cpu = Assignment(model), _cpu_nodes(log, model)
    reasons = {(node.name or "", node.op_type): reason for node, reason in predicted.reasons.items()}
    copies = {copy.tensor: copy for copy in predicted.copies.values()}
    copied = re.findall(r"\] Add MemcpyToHost before (.*) for \w+$", log, re.MULTILINE)
    logged = set(on_cpu)

    def why(node: Node) -> str | None:
        is_on_cpu = (node.name or "", node.op_type) in logged and (node.name or node in predicted.reasons)
        return _NO_REASON if is_on_cpu else None

    return dataclasses.replace(
        place(model, why),
        source="compiler",
        cpu_nodes=tuple(CpuNode(name or kind, kind, reasons.get((name, kind), _NO_REASON)) for name, kind in on_cpu),
        device=DEVICE,
        copies_back=tuple(
            copies.get(name, CopyBack(name, CpuNode(name, "MemcpyToHost", _NO_REASON))) for name in copied
        ),
    )


def _cpu_nodes(log: str, model: Model) -> list[tuple[str, str]]:
    """Their names and operators. The log lists nodes only if they are on more than one provider."""
    if "All nodes placed on [CPUExecutionProvider]" in log:
        return [(node.name or "", node.op_type) for node in running_nodes(model)]
    if "placed on [WebGpuExecutionProvider]" not in log:
        raise RunError("this release of onnxruntime-web does not log where the WebGPU provider runs")
    listing = log.partition("Node(s) placed on [CPUExecutionProvider]")[2].partition("Node(s) placed on [")[0]
    nodes = re.findall(r"VerifyEachNodeIsAssignedToAnEp\] +(\w+) \((.*)\)$", listing, re.MULTILINE)
    return [(name, op_type) for op_type, name in nodes]
