"""`verify FLOAT QUANTIZED` on another tool's models, and what the command shows."""

import numpy as np
import pytest
from onnxruntime import quantization

from tests.command import hone, saved
from tests.precision.models import convnet, model, noise_samples, normal


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.get = iter(samples)

    def get_next(self):
        return next(self.get, None)


def folder_of(samples, tmp_path):
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(samples):
        np.savez(tmp_path / "samples" / f"{number}.npz", **sample)
    return tmp_path / "samples"


@pytest.mark.parametrize(
    ("activations", "outlier", "offset", "expected"),
    [("QUInt16", 40, 0, ("second", "weights")), ("QUInt8", 1, 50, ("lift", "activations"))],
)
def test_the_place_whose_restoring_gains_most_comes_first(activations, outlier, offset, expected, tmp_path):
    text = """g (float[8,16] x) => (float[8,16] y) {
        [first] a = MatMul(x, w) [lift] b = Add(a, offset) [norm] c = LayerNormalization(b, gain)
        [second] y = MatMul(c, v)
    }"""
    gain, v = np.ones(16, np.float32), normal(16, 16, seed=1)
    gain[0], v[0] = 1 / outlier, v[0] * outlier
    source = saved(model(text, w=(16, 16), offset=normal(16) + offset, gain=gain, v=v), tmp_path / "float.onnx")
    samples, out = noise_samples(8, 16), tmp_path / "quantized.onnx"
    quantization.quantize_static(source, out, Reader(samples), activation_type=quantization.QuantType[activations])
    report = hone("verify", source, out, "--sample", folder_of(samples, tmp_path), "--json").report
    first = report["blame"]["costliest"][0]
    assert (first["node"], first["kind"]) == expected and first["gain_db"] > 3 and not report["blame"]["unmatched"]
    assert f"optimize {source} OUT.onnx --precision " in report["hints"][0]


def test_the_summary_and_the_page_give_the_accuracy(tmp_path):
    source, page = saved(convnet(), tmp_path / "float.onnx"), tmp_path / "page.html"
    flags = "--precision", "int8", "--sample", folder_of(noise_samples(1, 3, 8, 8), tmp_path), "--html", page
    ran = hone("optimize", source, tmp_path / "out.onnx", *flags)
    assert ran.status == 0 and ran.out.strip().endswith("dB on 3 held-out samples")
    assert "Places that cost the most" in ran.out and 'class="plot"' in page.read_text(encoding="utf-8")


def test_the_last_line_does_not_hide_that_nothing_was_verified(tmp_path):
    text = "g (float[4] x) => (float[4] y, float[4] z) { y = MatMul(x, w) a = Neg(w) b = Log(a) z = MatMul(x, b) }"
    source = saved(model(text, w=np.ones((4, 4), np.float32)), tmp_path / "float.onnx")
    flags = "--precision", "int8", "--sample", folder_of(noise_samples(4), tmp_path)
    assert hone("optimize", source, tmp_path / "out.onnx", *flags).out.strip().endswith("samples, not verified")
