"""Downloaded models, and one of 3 GB, through the installed command."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from benchmarks import graphs, zoo
from benchmarks.synthetic import write_large
from tests.command import saved
from tests.support import is_valid

pytestmark = pytest.mark.real


def optimize(source, out, *flags):
    command = [sys.executable, "-m", "onnx_hone", "optimize", source, out, "--json", *flags]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


@pytest.mark.parametrize("name", ["minilm", "minilm_dynq", "piper", "kokoro", "nmp", "silero_vad"])
def test_it_shrinks_verifies_and_is_a_fixed_point(name, tmp_path):
    first, second = tmp_path / "first.onnx", tmp_path / "second.onnx"
    report = optimize(zoo.path(name), first, "--strict")
    assert report["output"]["nodes"] < report["input"]["nodes"]
    # Silero's free length is true only for chunks of a few sizes.
    assert ["fails at some sizes" in warning for warning in report["warnings"]] == [True] * (name == "silero_vad")
    onnx.checker.check_model(first, full_check=is_valid(zoo.path(name)))
    assert not optimize(first, second, "--no-verify")["rules"]
    assert first.read_bytes() == second.read_bytes()


def test_a_fixed_sample_rate_leaves_no_if(tmp_path):
    flags = "--input-value sr=16000 --input-shape input=1,576 --input-shape state=2,1,128 --strict"
    assert "If" not in optimize(zoo.path("silero_vad"), tmp_path / "out.onnx", *flags.split())["output"]["operators"]


def test_a_model_above_2_gb(tmp_path):
    source, out = tmp_path / "large.onnx", tmp_path / "out.onnx"
    write_large(source)
    try:
        assert "Transpose" not in optimize(source, out, "--no-verify")["output"]["operators"]
        inputs = {"v0": np.ones((1, 1, 4096), np.float32)}
        assert graphs.decibels(graphs.results(source, inputs), graphs.results(out, inputs)) > 80
    finally:
        for path in tmp_path.iterdir():
            path.unlink()


def test_a_library_of_custom_operators_lets_a_model_be_verified(tmp_path):
    import onnxruntime_extensions

    text = """<ir_version: 10, opset_import: ["" : 21, "ai.onnx.contrib" : 1]> m (float[3,3] x) => (float[3,3] y) {
        i = Identity(x) negative, positive = ai.onnx.contrib.NegPos(i) y = Sub(positive, negative) }"""
    source, out = saved(text, tmp_path / "m.onnx"), tmp_path / "out.onnx"
    assert optimize(source, out)["verification"]["status"] == "not verified"
    library = onnxruntime_extensions.get_library_path()
    assert optimize(source, out, "--custom-ops", library)["verification"]["status"] == "passed"
