"""`--target webgpu` in Chromium: the prediction beside the log, and the results beside the original's on the CPU.

python -m benchmarks.webgpu [NAME ...]
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import onnx_hone
from benchmarks import zoo
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.running.compare import differences
from onnx_hone.running.runner import Runner, cpu_backend
from onnx_hone.targets import find_target

MODELS = ("minilm", "bert", "clip", "detector", "mobilenetv3", "smollm2_step")
TARGET, OPTIONS = find_target("webgpu"), Options(target="webgpu")
SECONDS = 60


def placement_cells(browser, path):
    """The nodes on the CPU and the copies back, as predicted / logged. A * marks where not all names agree."""
    both = TARGET.placement(load(path).model), TARGET.compile(browser, path, OPTIONS)
    nodes = [sorted(node.label for node in placement.cpu_nodes) for placement in both]
    copies = [sorted(copy.tensor for copy in placement.copies_back) for placement in both]
    return [f"{len(ours)} / {len(theirs)}{'' if ours == theirs else ' *'}" for ours, theirs in (nodes, copies)]


def row(name, browser, cpu, folder):
    source, out, inputs = zoo.path(name), folder / f"{name}.onnx", zoo.inputs(name)
    onnx_hone.optimize(source, target="webgpu", shard_size="50MB", verify=False).save(out)
    cells = [*placement_cells(browser, source), *placement_cells(browser, out)]
    found = differences([cpu.run(source, inputs, SECONDS)], [browser.run(out, inputs, SECONDS)])
    return [name, *cells, f"{min(output.decibels for output in found):.0f}"]


def main(names):
    print("| model | before: on the CPU | copies back | after: on the CPU | copies back | dB |\n" + "|---" * 6 + "|")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Runner(TARGET.backend(OPTIONS))) as browser,
        contextlib.closing(Runner(cpu_backend())) as cpu,
    ):
        for name in names or MODELS:
            print(f"| {' | '.join(row(name, browser, cpu, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
