"""Measure onnx-hone beside its peers, and write the tables and the chart of docs/performance.md.

python -m benchmarks [--only PART ...] [--rounds N]
"""

from __future__ import annotations

import argparse
import compileall
import dataclasses
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import timeit
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import tools, zoo

RESULTS = zoo.CACHE.parent / f"results-{sys.version_info.major}.{sys.version_info.minor}.json"


def in_child(module: str, *arguments: object) -> Any:
    """A child starts with its parent's peak memory, so this process must never load a model itself."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=3600).stdout
    return printed.splitlines()[-1]


def fastest(runs: list[tools.Run]) -> dict[str, Any]:
    return dataclasses.asdict(min(runs, key=lambda run: run.seconds))


def measure_processes(rounds: int) -> dict[str, Any]:
    found = {}
    for name in zoo.FLOAT:
        source = in_child("zoo", name) if not (zoo.CACHE / name).exists() else zoo.path(name)
        for file in Path(source).parent.iterdir():  # Or the first tool alone would wait for the disk.
            with file.open("rb") as contents, Path(os.devnull).open("wb") as nowhere:
                shutil.copyfileobj(contents, nowhere)
        runs = [{t: tools.run(t, source, tools.output_of(t, name)) for t in tools.COMMANDS} for _ in range(rounds)]
        found[name] = {tool: fastest([run[tool] for run in runs]) for tool in tools.COMMANDS}
        print(name, {tool: round(run["seconds"], 2) for tool, run in found[name].items()}, flush=True)
    return found


def measure_scaling(rounds: int) -> dict[str, Any]:
    found = {}
    for name, source in json.loads(in_child("synthetic")).items():
        out = tools.output_of("onnx-hone", name)
        found[name] = fastest([tools.run("onnx-hone", source, out) for _ in range(rounds)])
        print(name, found[name], flush=True)
    return found


def measure_outputs(_: int) -> dict[str, Any]:
    return {name: json.loads(in_child("latency", name)) for name in zoo.FLOAT}


def measure_imports(rounds: int) -> float:
    """The seconds that any tool built on onnx-ir takes before it starts."""
    command = [sys.executable, "-c", "import gc, os; gc.disable(); import onnx_ir; os._exit(0)"]
    return min(timeit.repeat(lambda: subprocess.run(command, check=True), number=1, repeat=max(rounds, 3)))


def machine() -> dict[str, str]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text(encoding="utf-8")) if info.exists() else None
    return {
        "hardware": f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}, {platform.system()}",
        "python": f"Python {platform.python_version()} with numpy {version('numpy')}, ml_dtypes {version('ml_dtypes')}",
        "packages": ", ".join(f"{name} {version(name)}" for name in ("onnx", *tools.PEERS, "openvino")),
    }


PARTS = {
    "imports": measure_imports,
    "processes": measure_processes,
    "outputs": measure_outputs,
    "scaling": measure_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="keep the last results of the others")
    parser.add_argument("--rounds", type=int, default=2, help="time each process this often, and take the fastest")
    arguments = parser.parse_args()
    # As pip does for the peers. An editable install may lack the bytecode.
    compileall.compile_dir(importlib.util.find_spec("onnx_hone").submodule_search_locations[0], quiet=1)
    results = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    for part in arguments.only:
        results["machine"] = machine()
        results.setdefault("rounds", {})[part] = arguments.rounds
        results[part] = PARTS[part](arguments.rounds)
        RESULTS.write_text(json.dumps(results, indent=1), encoding="utf-8")
    from benchmarks.page import write_page

    files = sorted(RESULTS.parent.glob("results-*.json"), reverse=True)
    print(write_page([json.loads(file.read_text(encoding="utf-8")) for file in files]))
