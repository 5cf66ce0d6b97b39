"""What --target openvino-npu costs: decibels against the float model, before and after, in OpenVINO on the CPU.

python -m benchmarks.stripping [NAME ...]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import graphs, zoo
from onnx_hone import pipeline
from onnx_hone.io import save
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal

SEEDS = range(3)


def openvino_results(path: Path, samples: list[dict[str, np.ndarray]]) -> list[list[np.ndarray]]:
    """The outputs for each sample, computed in float32 on any CPU."""
    from onnx_hone.targets.openvino_npu.session import Session

    session, names = Session(str(path)), [value.name or "" for value in load(path).model.graph.outputs]
    return [[results[name] for name in names] for results in map(session.run, samples)]


def _decibels(expected: list[list[np.ndarray]], actual: list[list[np.ndarray]]) -> float:
    """Over all samples together."""
    return graphs.decibels(*([np.stack(arrays) for arrays in zip(*runs, strict=True)] for runs in (expected, actual)))


def measure(name: str) -> dict[str, float]:
    samples = [zoo.inputs(name, seed) for seed in SEEDS]
    expected = [graphs.results(zoo.path(name.removesuffix("_q")), sample) for sample in samples]
    model, journal = load(zoo.path(name)).model, Journal()
    pipeline.run(model, Options(target="openvino-npu"), journal)
    kept = [pair["kept"] for pair in journal.details["pairs"]]
    with tempfile.TemporaryDirectory() as scratch:
        stripped = Path(scratch, "stripped.onnx")
        save.write(model, stripped, save.Storage(external=False))
        return {
            "kept": sum(kept),
            "stripped": len(kept) - sum(kept),
            "before, ONNX Runtime": _decibels(expected, [graphs.results(zoo.path(name), sample) for sample in samples]),
            "before, OpenVINO": _decibels(expected, openvino_results(zoo.path(name), samples)),
            "after, ONNX Runtime": _decibels(expected, [graphs.results(stripped, sample) for sample in samples]),
            "after, OpenVINO": _decibels(expected, openvino_results(stripped, samples)),
        }


if __name__ == "__main__":
    for wanted in sys.argv[1:] or zoo.QUANTIZED:
        print(
            wanted,
            *(f"{title}: {round(figure, 1)}" for title, figure in measure(wanted).items()),
            sep=" | ",
            flush=True,
        )
