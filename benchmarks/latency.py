"""Measure what each tool made of one zoo model: its nodes, its correctness and its latency. Prints JSON."""

from __future__ import annotations

import contextlib
import json
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from benchmarks import graphs, tools, zoo

SECONDS = 2  # For each file, in each runtime.
LEAST_RUNS = 15
Inputs = dict[str, np.ndarray]


def in_onnxruntime(path: Path, inputs: Inputs) -> Callable[[], object]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def in_openvino(path: Path, inputs: Inputs) -> Callable[[], object]:
    os.environ["CI"] = "true"  # Which turns its telemetry off.
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    return lambda: compiled(inputs)


def milliseconds(
    prepare: Callable[[Path, Inputs], Callable[[], object]], files: dict[str, Path], inputs: Inputs
) -> Any:
    """For each file that runs. They take turns in shuffled order, and each time counts relative to the mean of its
    turn, so that a slow spell of the machine falls on all alike.
    """
    runners = {}
    for name, path in files.items():
        with contextlib.suppress(Exception):
            runner = prepare(path, inputs)
            runner()
            runners[name] = runner
    times: dict[str, list[float]] = {name: [] for name in runners}
    deadline, turns, dice = time.perf_counter() + SECONDS * len(runners), 0, random.Random(0)
    while runners and (turns < LEAST_RUNS or time.perf_counter() < deadline):
        turns += 1
        for name, runner in dice.sample(list(runners.items()), len(runners)):
            start = time.perf_counter()
            runner()
            times[name].append(time.perf_counter() - start)
    means = np.mean(list(times.values()), axis=0) if times else 1
    return {name: 1000 * float(np.median(found / means) * np.median(means)) for name, found in times.items()}


def measure(name: str) -> dict[str, Any]:
    inputs = zoo.inputs(name)
    made = {tool: tools.output_of(tool, name) for tool in ("onnx-hone", *tools.PEERS)}
    files = {"input": zoo.path(name)} | {tool: path for tool, path in made.items() if path.exists()}
    expected, decibels = graphs.results(files["input"], inputs), {}
    for tool in files.keys() & made.keys():
        with contextlib.suppress(Exception):
            decibels[tool] = graphs.decibels(expected, graphs.results(files[tool], inputs))
    # The input is loaded twice: how far the two differ shows the noise.
    with_control = files | {"input again": files["input"]}
    return {
        "nodes": {tool: graphs.operators(path).total() for tool, path in files.items()},
        "decibels": decibels,
        "onnxruntime": milliseconds(in_onnxruntime, with_control, inputs),
        "openvino": milliseconds(in_openvino, {tool: files[tool] for tool in ("input", "onnx-hone")}, inputs),
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
