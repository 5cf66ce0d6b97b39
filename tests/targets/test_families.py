"""With --real: a text encoder and a detector, as ONNX Runtime quantizes them, from the command line to the back ends.

The zoo's small families need PyTorch to be exported, so the detector here is written out in ONNX.
"""

import itertools

import numpy as np
import onnx
import pytest

from benchmarks import zoo
from tests.command import hone, saved, with_weights
from tests.support import decibels, run

pytestmark = pytest.mark.real


def detector():
    """YOLOv8's parts: SiLU, a split bottleneck, a pooling pyramid, an upsampled level, and boxes from distributions."""
    rng, weights = np.random.default_rng(0), {}

    def conv(result, x, inputs, outputs, size=1, stride=1, gated=True):
        weight = rng.normal(0, (2 / inputs) ** 0.5 / size, (outputs, inputs, size, size))
        weights.update({f"{result}_w": weight, f"{result}_b": rng.normal(0.3, 0.2, outputs)})
        line = f"= Conv<strides={[stride] * 2}, pads={[size // 2] * 4}>({x}, {result}_w, {result}_b)"
        gate = f"{result}_g = Sigmoid({result}_c) {result} = Mul({result}_c, {result}_g)"
        return f"{result}_c {line} {gate}" if gated else f"{result} {line}"

    pool = "MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>"
    text = f"""g (float[1,3,32,32] images) => (float[1,8,256] detections)
        <int64[2] halves = {{8, 8}}, int64[2] parts = {{32, 4}}, float[4] twice = {{1, 1, 2, 2}},
         int64[3] rows = {{1, 36, 256}}, int64[4] sides = {{1, 4, 8, 256}}, int64[3] boxes = {{1, 4, 256}}> {{
        {conv("stem", "images", 3, 16, 3, 2)}
        kept, passed = Split<axis=1>(stem, halves) {conv("neck", "passed", 8, 8, 3)} sum = Add(passed, neck)
        joined = Concat<axis=1>(kept, passed, sum) {conv("fine", "joined", 24, 16)}
        {conv("coarse", "fine", 16, 16, 3, 2)}
        once = {pool}(coarse) again = {pool}(once) pyramid = Concat<axis=1>(coarse, once, again)
        {conv("top", "pyramid", 48, 16)}
        up = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(top, , twice)
        levels = Concat<axis=1>(up, fine) {conv("head", "levels", 32, 36, gated=False)}
        flat = Reshape(head, rows) bins, logits = Split<axis=1>(flat, parts) scores = Sigmoid(logits)
        by_side = Reshape(bins, sides) by_bin = Transpose<perm=[0,2,1,3]>(by_side) shares = Softmax<axis=1>(by_bin)
        means = Conv(shares, ramp) distances = Reshape(means, boxes)
        detections = Concat<axis=1>(distances, scores) }}"""
    weights["ramp"] = np.arange(8).reshape(1, 8, 1, 1)
    return with_weights(text, **{name: array.astype(np.float32) for name, array in weights.items()})


def images(seed):
    return {"images": np.random.default_rng(seed).random((1, 3, 32, 32), np.float32)}


def quantized_detector(folder, form):
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        remaining = map(images, range(1, 9))

        def get_next(self):
            return next(self.remaining, None)

    options = {"per_channel": True, "quant_format": quantization.QuantFormat[form]}
    if form == "QOperator":
        options["activation_type"] = quantization.QuantType.QUInt8
    quantization.quantize_static(saved(detector(), folder / "float.onnx"), folder / "in.onnx", Samples(), **options)
    return folder / "in.onnx"


def emulated(source, sample, target, folder):
    """The result, which must be whole and agree with its back end."""
    pytest.importorskip({"qnn-htp": "onnxruntime_qnn", "openvino-npu": "openvino"}[target])
    np.savez(folder / "sample.npz", **sample)
    flags = ["--target", target, "--sample", folder / "sample.npz", "--require-npu", "--emulate", "--json"]
    flags += ["--compile", "--context", folder / "context.onnx"] * (target == "qnn-htp")
    ran = hone("optimize", source, folder / "out.onnx", *flags)
    assert ran.status == 0, ran.err
    assert min(output["db"] for output in ran.report["emulation"]["outputs"]) > 22
    if target == "qnn-htp":
        assert len(ran.report["placement"]["compiled"]["partitions"]) == 1
        assert ran.report["context"]["bytes"] == (folder / "context.onnx").stat().st_size
    return onnx.load(folder / "out.onnx")


@pytest.mark.parametrize(("form", "target"), list(itertools.product(["QDQ", "QOperator"], ["qnn-htp", "openvino-npu"])))
def test_a_detector(form, target, tmp_path):
    after = emulated(quantized_detector(tmp_path, form), images(0), target, tmp_path)
    assert decibels(run(detector(), images(0))[0], run(after, images(0))[0]) > 25


def test_a_text_encoder(tmp_path):
    sample = zoo.inputs("minilm")
    after = emulated(zoo.path("minilm_q"), sample, "qnn-htp", tmp_path)
    assert decibels(run(onnx.load(zoo.path("minilm")), sample)[0], run(after, sample)[0]) > 10
