"""Real inputs for the trained models and the small families, and the score of a model on them.

python -m benchmarks.samples [NAME ...]

Each model's samples are two folders of .npz files of batch 1: one half to calibrate on, and an unseen half to score on.
A quantized model, such as `detector.static`, has the samples of its float model.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime as ort

from benchmarks import corpora, graphs, zoo

Inputs = dict[str, np.ndarray]
Runner = Callable[[Inputs], list[np.ndarray]]
Half = Literal["calibration", "unseen"]

_BERT_TOKENIZER = "Xenova/all-MiniLM-L6-v2"  # The uncased DistilBERT has the same vocabulary.
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIP_VOCABULARY = 1000


def folder(name: str, half: Half) -> Path:
    """What `--sample` takes."""
    name = _float_name(name)

    def write(root: Path) -> None:
        made = _make(name)
        for title, part in {"calibration": made[: len(made) // 2], "unseen": made[len(made) // 2 :]}.items():
            (root / title).mkdir()
            for number, sample in enumerate(part):
                np.savez(root / title / f"{number:03}.npz", **sample)

    return zoo.cached(zoo.CACHE.parent / "samples" / name, write) / half


def load(name: str, half: Half) -> list[Inputs]:
    return [_read(file) for file in sorted(folder(name, half).glob("*.npz"))]


def runner(model: Path, *, optimized: bool = False) -> Runner:
    """ONNX Runtime's CPU on one thread. It runs the graph as written, or with the fusions that a CPU's user gets."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def decibels(name: str, model: Path | Runner, *, count: int | None = None) -> float:
    """Against the float model, on the unseen half or its first `count` samples, taken together and without padding.

    Of several outputs, the worst counts.
    """
    run = model if callable(model) else runner(model)
    unseen = load(name, "unseen")[:count]
    return graphs.decibels(_joined(unseen, float_results(name)[:count]), _joined(unseen, map(run, unseen)))


def float_results(name: str) -> list[list[np.ndarray]]:
    """The float model's outputs for each unseen sample."""

    def write(results: Path) -> None:
        run = runner(zoo.path(_float_name(name)))
        for number, sample in enumerate(load(name, "unseen")):
            np.savez(results / f"{number:03}.npz", *run(sample))

    results = zoo.cached(folder(name, "unseen").with_name("float_results"), write)
    return [list(_read(file).values()) for file in sorted(results.glob("*.npz"))]


def tokenized(tokenizer: str, count: int, length: int = zoo.TOKENS) -> list[Inputs]:
    """Real texts as `input_ids` and `attention_mask`, padded or cut to the length, by a Hugging Face tokenizer."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    encoder = Tokenizer.from_file(hf_hub_download(tokenizer, "tokenizer.json"))
    encoder.enable_truncation(length)
    encoder.enable_padding(length=length)
    return [
        {"input_ids": np.array([text.ids], np.int64), "attention_mask": np.array([text.attention_mask], np.int64)}
        for text in map(encoder.encode, corpora.texts(count))
    ]


def _float_name(name: str) -> str:
    return name.split(".")[0].removesuffix("_q")


def _read(file: Path) -> dict[str, np.ndarray]:
    with np.load(file) as arrays:
        return dict(arrays)


def _joined(samples: list[Inputs], results: Iterable[list[np.ndarray]]) -> list[np.ndarray]:
    """Each output over all samples. One that has a row for each token loses the rows of the padding."""
    runs = []
    for sample, outputs in zip(samples, results, strict=True):
        mask = sample.get("attention_mask")
        runs.append([out[mask == 1] if mask is not None and out.shape[:2] == mask.shape else out for out in outputs])
    return [np.concatenate(output) for output in zip(*runs, strict=True)]


def _make(name: str) -> list[Inputs]:
    """Both halves."""
    match name:
        case "minilm":
            texts = tokenized(_BERT_TOKENIZER, 128)
            return [text | {"token_type_ids": np.zeros_like(text["input_ids"])} for text in texts]
        case "distilbert_ts":
            return tokenized(_BERT_TOKENIZER, 128)
        case "distilgpt2_ts":
            return tokenized("distilbert/distilgpt2", 128)
        case "resnet50_ts":
            return _normalized_images(128, 224)
        case "whisper_enc_ts":
            return _spectrograms(16)
        case "detector":
            return [{"images": image[None]} for image in corpora.photographs(16, 160)]
        case "mobilenetv3" | "efficientnet":
            return _normalized_images(16, 128)
        case "wav2vec2_small":
            return [{"input_values": (clip[None] - clip.mean()) / clip.std()} for clip in corpora.speech(16, 1)]
        case "clip":
            return [_two_captions(seed) | image for seed, image in enumerate(_normalized_images(16, 128))]
        case "t5_encoder":
            return tokenized("google-t5/t5-small", 16)
        case "bert":
            return _make("minilm")[:16]
        case "smollm2_step":
            from benchmarks.families import decoding_steps

            return decoding_steps(tokenized(SMOLLM2, 64))
    raise KeyError(f"{name} has no samples; these have: {', '.join(zoo.TRAINED + zoo.SMALL_FAMILIES)}")


def _normalized_images(count: int, size: int) -> list[Inputs]:
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32).reshape(2, 1, 3, 1, 1)
    return [{"pixel_values": (image - mean) / deviation} for image in corpora.photographs(count, size)]


def _spectrograms(count: int) -> list[Inputs]:
    from transformers import WhisperFeatureExtractor

    features = WhisperFeatureExtractor()(corpora.speech(count, 30), sampling_rate=corpora.SPEECH_RATE)
    return [{"input_features": np.ascontiguousarray(clip[None], np.float32)} for clip in features["input_features"]]


def _two_captions(seed: int, length: int = 16) -> Inputs:
    """Random tokens, as the weights are seeded. As in CLIP, the highest token ends a text and pads it."""
    rng, end = np.random.default_rng(seed), CLIP_VOCABULARY - 1
    ends, positions = rng.integers(4, length, (2, 1)), np.arange(length)
    tokens = np.where(positions < ends, rng.integers(0, end, (2, length)), end)
    return {"input_ids": tokens, "attention_mask": (positions <= ends).astype(np.int64)}


if __name__ == "__main__":
    for wanted in sys.argv[1:] or [*zoo.TRAINED, *zoo.SMALL_FAMILIES]:
        float_results(wanted)
        print(folder(wanted, "calibration").parent, flush=True)
