"""Every command of docs/recipes.md, as it is typed there, on small models with the interfaces that it speaks of."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import zoo
from onnx_hone.options import FLAGS
from tests.command import hone, saved, with_weights
from tests.targets.models import quantized

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```\w*\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
COMMANDS = [line for block in BLOCKS for line in block.splitlines()] + re.findall(r"\| `(onnx-hone [^`]+)` \|", PAGE)
BACK_END_FLAGS = ("--compile", "--emulate")

ENCODER = """
    encoder (int64[batch_size,sequence_length] input_ids, int64[batch_size,sequence_length] attention_mask)
        => (float[batch_size,sequence_length,32] last_hidden_state)
    <float one = {1}, float huge = {-10000}, int64[1] rows = {1}> {
        embedded = Gather(words, input_ids)
        x = LayerNormalization(embedded, gain, shift)
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        turned = Transpose<perm=[0,2,1]>(k)
        scores = MatMul(q, turned)
        wide = Unsqueeze(attention_mask, rows) seen = Cast<to=1>(wide) hidden = Sub(one, seen) bias = Mul(hidden, huge)
        masked = Add(scores, bias)
        weights = Softmax<axis=-1>(masked)
        mixed = MatMul(weights, v)
        bent = Gelu(mixed)
        last_hidden_state = Add(bent, x)
    }"""
FIXED = """
    fixed (float[1,4,8] x) => (float[1,32] y) <int64[2] flat = {1, 32}> { r = Reshape(x, flat) y = MatMul(r, wq) }"""
MERGED = """
    merged (float[1,32] x, bool[1] use_cache_branch) => (float[1,32] y) {
        y = If(use_cache_branch) <then_branch = past () => (float[1,32] a) { a = MatMul(x, wq) },
                                  else_branch = first () => (float[1,32] b) { b = MatMul(x, wk) }>
    }"""
DETECTOR = """
    vad (float[batch,length] input, float[2,batch,128] state, int64 sr) => (float[batch,1] y, float[2,batch,128] next)
    <int64 wide_band = {16000}, int64[1] along = {1}> {
        is_wide = Equal(sr, wide_band)
        y = If(is_wide) <then_branch = wide () => (float[batch,1] a) { a = ReduceMean(input, along) },
                         else_branch = narrow () => (float[batch,1] b) { b = ReduceMax(input, along) }>
        next = Add(state, y)
    }"""


def with_own_weights(text):
    shapes = {"words": (50, 32), "gain": (32,), "shift": (32,), "wq": (32, 32), "wk": (32, 32), "wv": (32, 32)}
    random = np.random.default_rng(0)
    used = {name: shape for name, shape in shapes.items() if re.search(rf"\b{name}\b", text)}
    return with_weights(text, **{name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in used.items()})


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, random, encoder = tmp_path_factory.mktemp("recipes"), np.random.default_rng(0), with_own_weights(ENCODER)
    samples = [
        {
            "input_ids": random.integers(0, 50, (1, 64)),
            "attention_mask": (np.arange(64)[None] < length).astype(np.int64),
        }
        for length in (64, 40, 17, 55)
    ]
    for name in ("samples", "exported", "shipped"):
        (folder / name).mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / "samples" / f"{index}.npz", **sample)
    texts = {"fixed.onnx": FIXED, "decoder_merged.onnx": MERGED, "vad.onnx": DETECTOR, "IN": FIXED, "MODEL": FIXED}
    for name, text in {"model.onnx": ENCODER, **texts}.items():
        saved(with_own_weights(text), folder / name)
    saved(quantized(encoder, samples=samples), folder / "model.qdq.onnx")
    saved(encoder, folder / "exported" / "model.onnx", save_as_external_data=True, location="model.onnx.data")
    return folder


@pytest.fixture
def here(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))


def assert_runs(command):
    """A model that no stand-in has is the result of another recipe, which runs first."""
    program, *arguments = shlex.split(command)
    assert program == "onnx-hone"
    if not Path(arguments[1]).exists():
        assert_runs(next(other for other in COMMANDS if shlex.split(other)[3:4] == arguments[1:2]))
    ran = hone(*arguments)
    assert ran.status == 0, ran.out + ran.err
    if arguments[0] == "optimize":
        assert Path(arguments[2]).is_file() and "not verified" not in ran.out


@pytest.mark.parametrize(
    "command",
    [pytest.param(line, marks=[pytest.mark.real] * any(flag in line for flag in BACK_END_FLAGS)) for line in COMMANDS],
)
def test_a_recipe_runs_as_it_is_typed(command, here):
    assert_runs(command)


@pytest.mark.real
def test_the_first_recipe_runs_on_the_readmes_model(here):
    shutil.copyfile(zoo.path("minilm"), "model.onnx")
    assert_runs(COMMANDS[0])


def test_every_flag_of_ours_that_the_page_names_exists():
    ours = re.sub(r"^\|[^|]*\|[^|]*\|", "", PAGE, flags=re.MULTILINE)  # The table's first columns are other tools'.
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", ours)) <= {flag.name for flag in FLAGS.values()}
