"""What `--precision int4` makes of SmolLM2-135M, beside ONNX Runtime's 4-bit quantizer, and of a model of 3 GB.

python -m benchmarks.int4 [smollm2] [encoders] [memory]

The peers are what onnxruntime-genai's builder writes with that quantizer. KL is the mean divergence of the next token's
distribution from the float model's, on text that calibration did not see. Times are of one thread, in turns.
"""

from __future__ import annotations

import argparse
import random
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from scipy.special import log_softmax
from tokenizers import Tokenizer

from benchmarks import corpora, samples, synthetic, zoo
from benchmarks.precision import Made, optimize
from benchmarks.tables import print_table

FLOAT = "smollm2_float"
PEERS = {"ONNX Runtime": "smollm2", "ONNX Runtime, k-quant": "smollm2_k_quant"}
OUTPUTS = zoo.CACHE.parent / "outputs" / "int4"
TOKENS, CALIBRATION, UNSEEN, TURNS = 128, 48, 16, 15
PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"


def passages(texts: list[str], count: int) -> list[np.ndarray]:
    tokens = Tokenizer.from_file(str(zoo.path(FLOAT).with_name("tokenizer.json"))).encode("\n\n".join(texts)).ids
    return list(np.array(tokens[: count * TOKENS]).reshape(count, 1, TOKENS))


def inputs(tokens: np.ndarray, past: int = 0) -> samples.Inputs:
    cache = np.zeros((1, 3, past, 64), np.float32)
    caches = {f"past_key_values.{layer}.{kind}": cache for layer in range(30) for kind in ("key", "value")}
    return {"input_ids": tokens, "attention_mask": np.ones((1, past + tokens.shape[1]), np.int64)} | caches


def calibration() -> Path:
    def write(folder: Path) -> None:
        for number, tokens in enumerate(passages(corpora.texts(300), CALIBRATION)):
            np.savez(folder / f"{number:03}.npz", **inputs(tokens))

    return zoo.cached(zoo.CACHE.parent / "samples" / FLOAT, write)


def unseen() -> dict[str, list[np.ndarray]]:
    """Text of the calibration's kind, and of another."""
    manual = [" ".join(topics[name].split()[:200]) for name in sorted(topics)]
    return {"quotations": passages(corpora.texts(400)[300:], UNSEEN), "Python's manual": passages(manual, UNSEEN)}


def divergences(runners: dict[str, samples.Runner], texts: list[np.ndarray]) -> dict[str, float]:
    """From the first runner."""
    found = dict.fromkeys(runners, 0.0)
    for tokens in texts:
        logs = {name: log_softmax(run(inputs(tokens))[0][0], -1) for name, run in runners.items()}
        expected = next(iter(logs.values()))
        for name, actual in logs.items():
            found[name] += float(np.vecdot(np.exp(expected), expected - actual).mean()) / len(texts)
    return found


def milliseconds(runners: dict[str, samples.Runner], given: samples.Inputs, turns: int) -> dict[str, float]:
    """The median of the thread's own time, which other processes do not add to."""
    times, dice = {name: [] for name in runners}, random.Random(0)
    for _ in range(turns):
        for name in dice.sample(list(runners), len(runners)):
            start = time.thread_time()
            runners[name](given)
            times[name].append(time.thread_time() - start)
    return {name: 1000 * float(np.median(found)) for name, found in times.items()}


def generated(folder: Path) -> str:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay('{"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}')
    model = genai.Model(config)
    tokenizer, settings = genai.Tokenizer(model), genai.GeneratorParams(model)
    prompt = tokenizer.encode(PROMPT)
    settings.set_search_options(max_length=len(prompt) + 16, do_sample=False)
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
    return tokenizer.decode(generator.get_sequence(0)[len(prompt) :])


def quantize(source: Path, title: str, *flags: str | Path) -> Made:
    (OUTPUTS / title).mkdir(parents=True, exist_ok=True)
    return optimize(source, OUTPUTS / title / "model.onnx", "--target", "ort-cpu", "--precision", "int4", *flags)


def megabytes(model: Path) -> str:
    return f"{sum(file.stat().st_size for file in model.parent.glob('model.onnx*')) / 1e6:.1f}"


def smollm2() -> Iterator[list[str]]:
    yield ["weights", "MB", *(f"KL on {kind}" for kind in unseen()), "ms a token", f"ms for {TOKENS}", "answer"]
    source, files = zoo.path(FLOAT), {name: zoo.path(model) for name, model in {"float": FLOAT, **PEERS}.items()}
    for title, flags in {"without samples": [], "with samples": ["--sample", calibration()]}.items():
        made = quantize(source, title, *flags)
        for file in (*source.parent.glob("*.json"), *source.parent.glob("*.jinja")):
            shutil.copy(file, made.path.parent)
        files[f"onnx-hone {title}"] = made.path
        print(f"({title}: {made.cpu_seconds:.0f} s of CPU, {made.peak_megabytes:.0f} MB of memory)", flush=True)
    runners = {name: samples.runner(path, optimized=True) for name, path in files.items()}
    scores, text = [divergences(runners, texts) for texts in unseen().values()], unseen()["quotations"][0]
    times = milliseconds(runners, inputs(text[:, :1], TOKENS), 8 * TURNS), milliseconds(runners, inputs(text), TURNS)
    for name, path in files.items():
        figures = [*(f"{score[name]:.3f}" for score in scores), *(f"{taken[name]:.1f}" for taken in times)]
        yield [name, megabytes(path), *figures, repr(generated(path.parent))]


def encoders() -> Iterator[list[str]]:
    """ONNX Runtime's quantizer has the same blocks, and takes MatMuls and tables."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    yield ["model", "ONNX Runtime: MB", "dB", "onnx-hone: MB", "dB without samples", "dB with samples"]
    for name in ("minilm", "distilbert_ts"):
        peer, theirs = OUTPUTS / f"{name} by the peer" / "model.onnx", {"op_types_to_quantize": ("MatMul", "Gather")}
        peer.parent.mkdir(parents=True, exist_ok=True)
        # It would declare opset 21 without converting the nodes, and the result would not load.
        converted = onnx.version_converter.convert_version(onnx.load(zoo.path(name)), 21)
        quantizer = MatMulNBitsQuantizer(converted, 4, 32, is_symmetric=True, accuracy_level=4, **theirs)
        quantizer.process()
        quantizer.model.save_model_to_file(str(peer))
        plain = quantize(zoo.path(name), name).path
        fitted = quantize(zoo.path(name), f"{name} with samples", "--sample", samples.folder(name, "calibration")).path
        figures = [f"{samples.decibels(name, path):.1f}" for path in (peer, plain, fitted)]
        yield [name, megabytes(peer), figures[0], megabytes(plain), *figures[1:]]


def memory() -> Iterator[list[str]]:
    yield ["model", "MB before", "MB after", "CPU s", "memory MB"]
    for name, source in {"SmolLM2": zoo.path(FLOAT), "48 layers of 4096": synthetic.large()}.items():
        made = quantize(source, "unverified", "--no-verify")
        sizes = (made.report[side]["bytes"] / 1e6 for side in ("input", "output"))
        yield [name, *(f"{figure:.0f}" for figure in (*sizes, made.cpu_seconds, made.peak_megabytes))]


TABLES: dict[str, Callable[[], Iterator[list[str]]]] = {table.__name__: table for table in (smollm2, encoders, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE")
    for title in parser.parse_args().tables:
        print_table(TABLES[title]())


if __name__ == "__main__":
    main()
