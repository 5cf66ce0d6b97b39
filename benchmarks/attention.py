"""How many attentions `--target ort-gpu` fuses, beside ONNX Runtime's transformer optimizer with no model type given.

python -m benchmarks.attention [NAME ...]
"""

from __future__ import annotations

import logging
import sys
import tempfile
from pathlib import Path

import onnx

import onnx_hone
from benchmarks import graphs, zoo

MODELS = [
    "minilm", "minilm_dynq", "kokoro", "piper", "distilbert_ts", "distilbert_dyn", "distilgpt2_ts", "distilgpt2_dyn",
    "whisper_enc_ts", "swin_ts", "smollm2", *zoo.OTHER_FAMILIES, "wav2vec2_small", "clip", "t5_encoder", "smollm2_step",
    "bert",
]  # fmt: skip


def fused(graph: onnx.GraphProto) -> int:
    return sum(node.op_type.endswith("Attention") for node in graph.node)


def by_onnx_runtime(source: Path) -> str:
    from onnxruntime.transformers.optimizer import optimize_model

    logging.disable(logging.CRITICAL)
    try:
        return str(fused(optimize_model(str(source)).model.graph))
    except Exception:
        return "fails"


def row(name: str) -> list[str]:
    source, inputs = zoo.path(name), zoo.inputs(name)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "model.onnx")
        result = onnx_hone.optimize(source, target="ort-gpu", verify=False)
        result.save(out)
        ours = fused(onnx.load(out, load_external_data=False).graph)
        decibels = graphs.decibels(graphs.results(source, inputs), graphs.results(out, inputs))
    left = " ".join(warning for warning in result.report["warnings"] if "is not fused" in warning)
    return [name, str(ours), by_onnx_runtime(source), f"{decibels:.0f}", left]


if __name__ == "__main__":
    print("| model | onnx-hone | ONNX Runtime | dB | not fused |\n|---|---|---|---|---|")
    for wanted in sys.argv[1:] or MODELS:
        print(f"| {' | '.join(row(wanted))} |", flush=True)
