"""The elements that Transposes move in one run of each zoo model, as exported and after each tool.

python -m benchmarks.transposes [NAME ...]
"""

from __future__ import annotations

import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks import tools, zoo

TOOLS = ["onnx-hone", *tools.PEERS]


def transposed(path: Path, inputs: dict[str, np.ndarray]) -> list[int]:
    """The size of each Transpose that runs, from ONNX Runtime's profiler with every optimization off."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.enable_profiling, options.profile_file_prefix = True, str(Path(scratch, "profile"))
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        session.run(None, inputs)
        events = [event.get("args", {}) for event in json.loads(Path(session.end_profiling()).read_bytes())]
    outputs = (event["output_type_shape"][0] for event in events if event.get("op_name") == "Transpose")
    return [math.prod(sizes) for output in outputs for sizes in output.values()]


def _cell(path: Path, name: str) -> str:
    try:
        sizes = transposed(path, zoo.inputs(name))
    except Exception:  # The tool wrote no model, or one that does not run.
        return "failed"
    return f"{sum(sizes):,} ({len(sizes)})"


def main(names: list[str]) -> None:
    print("| model | input |", " | ".join(TOOLS), "|")
    print("|---|" + "--:|" * (len(TOOLS) + 1))
    for name in names:
        for tool in TOOLS:
            if tool == "onnx-hone" or not tools.output_of(tool, name).exists():
                tools.run(tool, zoo.path(name), tools.output_of(tool, name))
        paths = [zoo.path(name), *(tools.output_of(tool, name) for tool in TOOLS)]
        print(f"| {name} |", " | ".join(_cell(path, name) for path in paths), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*zoo.FLOAT, "nmp"])
