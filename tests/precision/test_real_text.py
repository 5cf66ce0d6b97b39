"""A trained model on real text. ONNX Runtime's quantizer and AIMET reach 29 dB here."""

import pytest

from benchmarks import npu, samples, zoo
from tests.command import hone


@pytest.mark.real
def test_minilm_is_accurate_and_whole_on_the_npu(tmp_path):
    out, calibration = tmp_path / "npu.onnx", samples.folder("minilm", "calibration")
    flags = "--target qnn-htp --dim batch_size=1 --dim sequence_length=64 --precision w8a16 --require-npu --json"
    ran = hone("optimize", zoo.path("minilm"), out, "--sample", calibration, *flags.split())
    assert ran.status == 0, ran.err
    unseen = samples.decibels("minilm", out)
    assert unseen > 33.5
    assert ran.report["precision"]["db"] == pytest.approx(unseen, abs=1)
    assert out.stat().st_size < 36e6
    pytest.importorskip("onnxruntime_qnn")
    assert samples.decibels("minilm", npu.emulator(out), count=2) > samples.decibels("minilm", out, count=2) - 3
