"""`--precision float16` beside ONNX Runtime's converter, on real samples and with every tensor really rounded.

python -m benchmarks.float16 [NAME ...] [--samples N]
"""

from __future__ import annotations

import argparse
import logging
import tempfile
from pathlib import Path

import onnx

import onnx_hone
from benchmarks import samples, zoo
from onnx_hone.io.load import load
from onnx_hone.io.save import Storage, write
from onnx_hone.running.float16 import round_every_tensor

MODELS = ["t5_encoder", "distilgpt2_ts", "smollm2_step", "minilm", "resnet50_ts", "whisper_enc_ts"]


def by_onnx_runtime(name: str, out: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    logging.disable(logging.CRITICAL)
    converted = OnnxModel(convert_float_to_float16(onnx.load(zoo.path(name)), keep_io_types=True))
    converted.topological_sort()
    onnx.save(converted.model, out)


def by_onnx_hone(name: str, out: Path, target: str, count: int) -> None:
    calibration = samples.load(name, "calibration")[:count]
    onnx_hone.optimize(zoo.path(name), precision="float16", target=target, samples=calibration, verify=False).save(out)


def score(name: str, path: Path, count: int) -> tuple[float, float]:
    """The decibels on samples that calibration did not see, and the size as a share of the original's."""
    size = sum(file.stat().st_size for file in path.parent.iterdir()) / zoo.path(name).stat().st_size
    model = load(path).model
    round_every_tensor(model)
    run = samples.runner(write(model, path.with_name("rounded.onnx"), Storage())[-1])
    return samples.decibels(name, lambda inputs: run(inputs)[:-1], count=count), size


def cell(name: str, target: str | None, count: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model.onnx")
        by_onnx_hone(name, out, target, count) if target else by_onnx_runtime(name, out)
        return "{:.1f} dB, {:.2f}".format(*score(name, out, count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=MODELS, metavar="NAME")
    parser.add_argument("--samples", type=int, default=4, help="how many to calibrate on, and how many to score on")
    arguments = parser.parse_args()
    print("| model | `generic` | `ort-gpu` | ONNX Runtime's converter |\n|---|---|---|---|")
    for name in arguments.names:
        cells = [cell(name, target, arguments.samples) for target in ("generic", "ort-gpu", None)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
