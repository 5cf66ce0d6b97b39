"""A full disk, a kill, and tiny files that ask for everything."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.command import hone, saved, with_weights
from tests.support import run

resource = pytest.importorskip("resource")


def in_child(*arguments, before=""):
    script = f"import resource, signal\n{before}\nfrom onnx_hone.cli.main import run\nrun()"
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, timeout=120
    )


def filled(folder, name, number):
    text = "m (float[50000] x) => (float[50000] y) { y = Max(x, w) }"
    if number == 2:  # Its weight lies elsewhere in the data file, so a model that reads the wrong file shows it.
        text = "m (float[50000] x) => (float[50000] y) { m = Min(x, v) y = Max(m, w) }"
    weights = {"v": np.full(50000, -5, np.float32), "w": np.full(50000, number, np.float32)}
    return saved(with_weights(text, **weights), folder / name, save_as_external_data=True, location=f"{name}.data")


def answer(path):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        place = {entry.key: entry.value for entry in tensor.external_data}
        data = path.with_name(place["location"]).read_bytes()[int(place["offset"]) :][: int(place["length"])]
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.frombuffer(data, np.float32), tensor.name))
    return set(run(model, {"x": np.zeros(50000, np.float32)})[0])


@pytest.fixture
def paths(tmp_path):
    out = tmp_path / "out.onnx"
    assert hone("optimize", filled(tmp_path, "old.onnx", 1), out, "--no-verify").status == 0
    return filled(tmp_path, "new.onnx", 2), out


def test_a_full_disk_leaves_the_old_output(paths, tmp_path):
    files = set(tmp_path.iterdir())
    ran = in_child("optimize", *paths, before="resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))")
    assert ran.returncode == 2 and f"{paths[1]}: cannot write the output: File too large" in ran.stderr
    assert answer(paths[1]) == {1} and set(tmp_path.iterdir()) == files


@pytest.mark.parametrize("renames", range(3))
def test_a_kill_before_any_rename_leaves_a_whole_model(renames, paths):
    kill = f"""import os, sys
left = iter(range({renames}))
def hook(event, args):
    if event == "os.rename" and "out.onnx" in str(args) and next(left, None) is None:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)"""
    assert in_child("optimize", *paths, "--no-verify", before=kill).returncode == -9
    assert answer(paths[1]) == ({2} if renames else {1})


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            "m (float x) => (float y) <int64[2] s = {1000000,1000000}> "
            "{ k = ConstantOfShape(s) c = Cos(k) m = Max(c, x) y = ReduceMin<keepdims = 0>(m) }",
            "would take 4,000 GB",
        ),
        ("m (float[100000,100000] x) => (float y) { y = ReduceMin<keepdims = 0>(x) }", "10,000,000,000 elements"),
        (
            "m () => (float y) <bool go = {1}, float k = {1}> "
            """{ y = Loop(, go, k) <body = b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c)
                w = Sin(v) }> }""",
            "did not finish",
        ),
    ],
    ids=["huge constant", "huge input", "endless loop"],
)
def test_tiny_files_that_ask_for_everything(model, reason, tmp_path):
    cap = "resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))"
    ran = in_child("optimize", saved(model, tmp_path / "m.onnx"), tmp_path / "out.onnx", "--json", before=cap)
    assert ran.returncode == 0, ran.stderr
    assert reason in json.loads(ran.stdout)["verification"]["reason"]
    assert (tmp_path / "out.onnx").stat().st_size < 2000
