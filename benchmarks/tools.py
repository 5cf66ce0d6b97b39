"""Run onnx-hone or a peer as a whole process, under a time limit and a memory cap. Linux and macOS only."""

from __future__ import annotations

import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks import zoo

SECONDS = 300
MEMORY = 16 << 30

_ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1])), sys.argv[2], external_data="model.onnx.data")
"""
_ONNXRUNTIME = """
import sys, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""
_SCRIPTS = Path(sys.executable).parent
COMMANDS = {
    "onnx-hone": [_SCRIPTS / "onnx-hone", "optimize", "--no-verify"],
    "onnx-hone, verifying": [_SCRIPTS / "onnx-hone", "optimize"],
    "onnxslim": [_SCRIPTS / "onnxslim"],
    "onnxsim": [_SCRIPTS / "onnxsim"],
    "onnxscript": [sys.executable, "-c", _ONNXSCRIPT],
    "onnxruntime": [sys.executable, "-c", _ONNXRUNTIME],
}
PEERS = ["onnxslim", "onnxsim", "onnxscript", "onnxruntime"]


@dataclass(frozen=True)
class Run:
    succeeded: bool
    seconds: float
    peak_megabytes: float


def output_of(tool: str, name: str) -> Path:
    return zoo.CACHE.parent / "outputs" / tool.replace(", ", "-") / name / "model.onnx"


def run(tool: str, source: Path, out: Path) -> Run:
    shutil.rmtree(out.parent, ignore_errors=True)
    out.parent.mkdir(parents=True)
    start = time.perf_counter()
    process = subprocess.Popen(
        [*COMMANDS[tool], source, out],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)),
    )
    watchdog = threading.Timer(SECONDS, process.kill)
    watchdog.start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    watchdog.cancel()
    process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    for data in source.parent.glob("*.data") if tool == "onnxruntime" else ():  # Its output still refers to them.
        shutil.copy(data, out.parent)
    return Run(process.returncode == 0 and out.exists(), seconds, peak)
