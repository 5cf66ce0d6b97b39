"""What `--target qnn-htp` does to the quantized zoo, judged by Qualcomm's compiler and against the float models.

python -m benchmarks.npu [NAME ...] [--no-compile] [--emulate]

A NAME without `_q` is a float model, which is optimized first and quantized afterwards.
"""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import onnx_hone
from benchmarks import graphs, zoo
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.running.runner import RunError, Runner
from onnx_hone.targets.placement import Placement, predict
from onnx_hone.targets.qnn_htp import TARGET
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.compiler import compile_model, htp_backend
from onnx_hone.targets.qnn_htp.session import Session

OPTIONS = Options(target="qnn-htp")
SEEDS = (0, 1, 2)
Inputs = dict[str, np.ndarray]


def prepare(name: str, folder: Path) -> tuple[Path, Path]:
    """The stock-quantized model, and the one that onnx-hone makes."""
    out = folder / "model.onnx"
    sizes = {key: array.shape for key, array in zoo.inputs(name).items()}
    onnx_hone.optimize(zoo.path(name), target="qnn-htp", input_shapes=sizes, verify=False).save(out)
    if name.endswith("_q"):
        return zoo.path(name), out
    zoo.quantize(name, out, folder / "quantized.onnx")
    return zoo.path(f"{name}_q"), folder / "quantized.onnx"


def predicted(path: Path) -> Placement | None:
    model = load(path).model
    infer_model(model)
    return predict(model, TARGET, OPTIONS)


def compiled(path: Path, options: Options = OPTIONS) -> str:
    try:
        with contextlib.closing(Runner(htp_backend(options))) as runner:
            return summary(compile_model(runner, path, options))
    except RunError:
        return "fails"


def summary(placement: Placement | None) -> str:
    return f"{len(placement.partitions)} + {len(placement.cpu_nodes)}" if placement else ""


def decibels(name: str, run: Callable[[Inputs], list[np.ndarray]]) -> float:
    """Against the float model, with the signal and the noise of all inputs taken together."""
    samples = [zoo.inputs(name, seed) for seed in SEEDS]
    expected = [graphs.results(zoo.path(name.removesuffix("_q")), sample) for sample in samples]

    def joined(runs: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.stack(outputs) for outputs in zip(*runs, strict=True)]

    return graphs.decibels(joined(expected), joined([run(sample) for sample in samples]))


def emulator(path: Path) -> Callable[[Inputs], list[np.ndarray]]:
    chip = chip_of(OPTIONS)
    session = Session(str(path), chip.soc_model, chip.architecture)
    return lambda sample: list(session.run(sample).values())


def row(name: str, compiles: bool, emulates: bool) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = prepare(name, Path(scratch))
        cells = [name]
        for path in paths:
            cells += [summary(predicted(path)), compiled(path) if compiles else ""]
        cells += [f"{decibels(name, lambda sample, path=path: graphs.results(path, sample)):.1f}" for path in paths]
        return [*cells, f"{decibels(name, emulator(paths[1])):.1f}" if emulates else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*zoo.QUANTIZED, "distilbert_ts"], metavar="NAME")
    parser.add_argument("--no-compile", action="store_true", help="only predict the partitions")
    parser.add_argument("--emulate", action="store_true", help="also run the result on the HTP emulator, which is slow")
    arguments = parser.parse_args()
    heads = (
        "model, predicted before, compiled before, predicted after, compiled after, dB before, dB after, dB emulated"
    )
    print("Placements are NPU partitions + CPU nodes.\n")
    print("|", heads.replace(",", " |"), "|\n" + "|---" * len(heads.split(",")) + "|")
    for name in arguments.names:
        print("|", " | ".join(row(name, not arguments.no_compile, arguments.emulate)), "|", flush=True)


if __name__ == "__main__":
    main()
