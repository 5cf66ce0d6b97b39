"""The real models that onnx-hone is measured on, built into a cache folder on first use.

python -m benchmarks.zoo [NAME ...]

A small family's name takes a suffix from QUANTIZERS, as in `detector.per_channel`.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("ONNX_HONE_ZOO", Path.home() / ".cache" / "onnx-hone" / "zoo"))

DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_dynq": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
IN_WHEELS = {"nmp": ("basic-pitch", "nmp.onnx"), "silero_vad": ("silero-vad", "silero_vad.onnx")}
# SmolLM2, with the precision and the extra options for onnxruntime-genai's builder.
BUILT_BY_GENAI = {"smollm2": ["int4"], "smollm2_float": ["fp32"], "smollm2_k_quant": ["int4", "algo_config=k_quant"]}
EXPORTS = [
    "resnet50_ts", "distilbert_ts", "distilbert_dyn", "distilgpt2_ts", "distilgpt2_dyn",
    "whisper_enc_ts", "convnext_ts", "convnext_dyn", "swin_ts",
]  # fmt: skip

FLOAT = [*DOWNLOADS, *EXPORTS]
QUANTIZED = [f"{name}_q" for name in ["minilm", *EXPORTS]]
OTHER_EXPORTERS = [*IN_WHEELS, "smollm2"]
OTHER_FAMILIES = ["t5_decoder_ts", "detr_ts", "wav2vec2_ts", "vit_ts"]
TRAINED = ["minilm", "distilbert_ts", "distilgpt2_ts", "resnet50_ts", "whisper_enc_ts"]
SMALL_FAMILIES = [
    "detector", "mobilenetv3", "efficientnet", "wav2vec2_small", "clip", "t5_encoder", "smollm2_step", "bert",
]  # fmt: skip
QUANTIZERS = ["static", "per_channel", "qoperator", "qnn", "qnn_preprocessed", "nncf", "aimet", "quark"]
TOKENS = 64


def cached(folder: Path, fill: Callable[[Path], object]) -> Path:
    """The folder, which is filled first if it is missing. Nobody sees it half full."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, folder.name)
            staged.mkdir()
            fill(staged)
            if not folder.exists():  # Tests run in parallel, and another may have built it meanwhile.
                staged.rename(folder)
    return folder


def path(name: str) -> Path:
    """The model's file, which is built if the cache lacks it."""
    return cached(CACHE / name, lambda folder: _build(name, folder / "model.onnx")) / "model.onnx"


def _build(name: str, out: Path) -> None:
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), out)
    elif name in IN_WHEELS:
        _take_from_wheel(*IN_WHEELS[name], out)
    elif name in BUILT_BY_GENAI:
        precision, *extras = BUILT_BY_GENAI[name]
        with tempfile.TemporaryDirectory() as downloads:
            source = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--extra_options", "hf_token=false", *extras]
            options = ["-p", precision, "-e", "cpu", "-o", str(out.parent), "-c", downloads]
            subprocess.run([sys.executable, "-m", "onnxruntime_genai.models.builder", *options, *source], check=True)
    elif name.endswith("_q"):
        quantize(name.removesuffix("_q"), path(name.removesuffix("_q")), out)
    elif "." in name:
        from benchmarks import quantizers

        family, quantizer = name.split(".")
        quantizers.BY_NAME[quantizer](family, path(family), out)
    elif name in SMALL_FAMILIES:
        from benchmarks import families

        families.export(name, out)
    else:
        from benchmarks.exports import export

        export(name, inputs(name), out)


def _take_from_wheel(package: str, filename: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch, package], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            out.write_bytes(wheel.read(next(n for n in wheel.namelist() if n.endswith(f"/{filename}"))))


def quantize(name: str, source: Path, out: Path) -> None:
    """Quantize as a Qualcomm user would: fix the sizes, then calibrate with no preprocessing."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    class Samples(quantization.CalibrationDataReader):
        remaining = iter([inputs(name, seed) for seed in range(100, 108)])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.remaining, None)

    model = onnx.load(source)
    sizes = {}
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, inputs(name)[value.name].shape, strict=True):
            if dim.dim_param:
                sizes[dim.dim_param] = size
    for value in [*model.graph.input, *model.graph.output, *model.graph.value_info]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    with tempfile.TemporaryDirectory() as scratch:
        fixed = Path(scratch, "fixed.onnx")
        onnx.save(model, fixed)
        types = quantization.QuantType
        activations = types.QUInt8 if name.startswith(("resnet", "convnext")) else types.QUInt16
        config = get_qnn_qdq_config(fixed, Samples(), activation_type=activations, weight_type=types.QUInt8)
        quantization.quantize(fixed, out, config)


def inputs(name: str, seed: int = 0) -> dict[str, np.ndarray]:
    """One meaningful input of batch 1. Text is padded, by an amount that varies with the seed."""
    if name.split(".")[0] in SMALL_FAMILIES:
        from benchmarks import samples

        unseen = samples.load(name, "unseen")
        return unseen[seed % len(unseen)]
    rng = np.random.default_rng(seed)

    def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
        return (rng.standard_normal(shape) * scale).astype(np.float32)

    mask = (np.arange(TOKENS) < rng.integers(TOKENS // 2, TOKENS - 4))[None].astype(np.int64)
    text = {"input_ids": rng.integers(1000, 20000, (1, TOKENS)) * mask, "attention_mask": mask}
    match name.split("_")[0]:
        case "minilm":
            return text | {"token_type_ids": np.zeros_like(mask)}
        case "distilbert" | "distilgpt2":
            return text
        case "resnet50" | "convnext" | "swin" | "vit" | "detr":
            return {"pixel_values": normal(1, 3, 224, 224)}
        case "whisper":
            return {"input_features": normal(1, 80, 3000, scale=0.5)}
        case "wav2vec2":
            return {"input_values": normal(1, 16000)}
        case "kokoro":
            phonemes = np.pad(rng.integers(43, 120, (1, 14)), ((0, 0), (1, 1)))
            return {"input_ids": phonemes, "style": normal(1, 256, scale=0.1), "speed": np.ones(1, np.float32)}
        case "piper":  # The noise scales are zero, so that the speech repeats.
            scales = np.array([0, 1, 0], np.float32)
            return {"input": rng.integers(1, 100, (1, 40)), "input_lengths": np.array([40]), "scales": scales}
        case "nmp":
            tone = np.sin(np.arange(43844, dtype=np.float32) * 0.125).reshape(1, -1, 1) * 0.5
            return {"serving_default_input_2:0": tone + normal(1, 43844, 1, scale=0.05)}
        case "silero":
            return {"input": normal(1, 576, scale=0.2), "state": normal(2, 1, 128, scale=0.1), "sr": np.array(16000)}
        case "smollm2":
            cache = {f"past_key_values.{i}.{kind}": normal(1, 3, 7, 64) for i in range(30) for kind in ("key", "value")}
            return {"input_ids": text["input_ids"][:, :1], "attention_mask": mask[:, :8]} | cache
        case "t5":
            cache = {f"past_{kind}_{i}": normal(1, 8, 7, 64) for i in range(6) for kind in ("key", "value")}
            encoder = {"encoder_states": normal(1, TOKENS, 512, scale=0.2), "encoder_attention_mask": mask}
            return {"input_ids": text["input_ids"][:, :1]} | encoder | cache
    raise KeyError(f"the zoo has no model named {name}")


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*FLOAT, *QUANTIZED, *OTHER_EXPORTERS, *OTHER_FAMILIES, *SMALL_FAMILIES]:
        print(path(wanted))
