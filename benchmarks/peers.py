"""What other quantizers make of the trained models: the file, its size, the CPU time, and the dB on unseen samples.

python -m benchmarks.peers [--peer PEER] [NAME ...]

Results are cached. The NPU's peers get a model that onnx-hone has optimized in float, which is not part of their time.
"""

from __future__ import annotations

import argparse
import json
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
from onnxruntime.quantization import QuantType

import onnx_hone
from benchmarks import quantizers, samples, zoo

CACHE = zoo.CACHE.parent / "peers"

# Sequential MSE tries 20 ranges for each weight on each sample, so it gets few samples: about two minutes a model.
MSE_SAMPLES = {"minilm": 16, "distilbert_ts": 4, "distilgpt2_ts": 4, "resnet50_ts": 4, "whisper_enc_ts": 2}


def _aimet_with_sequential_mse(name: str, source: Path, out: Path) -> None:
    quantizers.aimet(name, source, out, bits=16, mse_samples=MSE_SAMPLES[name])


def _ort_static_for_cpu(name: str, source: Path, out: Path) -> None:
    """In a transformer only the products are quantized, since a quantized mask leaves nothing of the scores."""
    operators = None if name in quantizers.CONVOLUTIONAL else ["Conv", "Gemm", "MatMul"]
    options = {"per_channel": True, "reduce_range": True, "activation_type": QuantType.QUInt8}
    quantizers.ort_static(name, source, out, op_types_to_quantize=operators, **options)


FOR_NPU = {
    "ort_qnn": partial(quantizers.ort_qnn, bits=16, weight_type=QuantType.QInt8, per_channel=True),
    "aimet": partial(quantizers.aimet, bits=16),
    "aimet_seq_mse": _aimet_with_sequential_mse,
}
FOR_CPU = {
    "ort_dynamic": partial(quantizers.ort_dynamic, per_channel=True, reduce_range=True),
    "ort_static": _ort_static_for_cpu,
    "nncf": quantizers.nncf,
}
PEERS = FOR_CPU | FOR_NPU


@dataclass(frozen=True)
class Result:
    path: Path
    megabytes: float
    cpu_seconds: float
    decibels: float


def result(peer: str, name: str) -> Result:
    """An NPU's model is scored as written, and a CPU's with all of ONNX Runtime's optimizations."""

    def write(folder: Path) -> None:
        source, out = _start_for_npu(name) if peer in FOR_NPU else _start_for_cpu(name), folder / "model.onnx"
        samples.folder(name, "calibration")  # Making them is not the peer's work.
        start = time.process_time()
        PEERS[peer](name, source, out)
        figures = {
            "cpu_seconds": time.process_time() - start,
            "megabytes": sum(file.stat().st_size for file in folder.iterdir()) / 1e6,
            "decibels": samples.decibels(name, samples.runner(out, optimized=peer in FOR_CPU)),
        }
        (folder / "result.json").write_text(json.dumps(figures))

    folder = zoo.cached(CACHE / peer / name, write)
    return Result(folder / "model.onnx", **json.loads((folder / "result.json").read_text()))


def _start_for_npu(name: str) -> Path:
    def write(folder: Path) -> None:
        shapes = {key: array.shape for key, array in zoo.inputs(name).items()}
        optimized = onnx_hone.optimize(zoo.path(name), target="qnn-htp", opset=21, input_shapes=shapes, verify=False)
        optimized.save(folder / "model.onnx")

    return zoo.cached(CACHE / "start_for_npu" / name, write) / "model.onnx"


def _start_for_cpu(name: str) -> Path:
    """A copy of the float model, since quantizers write beside it, at an opset that has scales per channel."""

    def write(folder: Path) -> None:
        model = onnx.load(zoo.path(name))
        if any(opset.domain == "" and opset.version < 13 for opset in model.opset_import):
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, folder / "model.onnx")

    return zoo.cached(CACHE / "start_for_cpu" / name, write) / "model.onnx"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=zoo.TRAINED, metavar="NAME")
    parser.add_argument("--peer", action="append", choices=PEERS, help="only this one; may be repeated")
    arguments = parser.parse_args()
    print("| peer | model | dB | MB | CPU seconds |\n|---|---|---|---|---|")
    for peer in arguments.peer or PEERS:
        for name in arguments.names:
            made = result(peer, name)
            print(f"| {peer} | {name} | {made.decibels:.1f} | {made.megabytes:.1f} | {made.cpu_seconds:.0f} |")


if __name__ == "__main__":
    main()
