"""What cannot be quantized is refused with its cause, before the long work."""

import numpy as np
import pytest

import onnx_hone
from tests.precision.models import convnet, model, noise_samples, quantized

IMAGES = noise_samples(1, 3, 8, 8)
WITH_NAN = [*IMAGES[:5], {"x": np.full((1, 3, 8, 8), np.nan, np.float32)}]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "needs real inputs.*--sample FOLDER"),
        (WITH_NAN, {}, "sample 6: array 'x' holds NaN"),
        (noise_samples(1, 3, 9, 9), {}, r"has shape \[1, 3, 9, 9\], but the model takes"),
        (IMAGES[:3], {"min_db": 20}, "needs 4 or more"),
        (IMAGES, {"keep_float": ["secnd"]}, "no node has this name.*Did you mean 'second'"),
        (IMAGES, {"opset": 17}, "needs opset 21"),
        (IMAGES, {"precision": "int3"}, "must be one of int8, "),
        (IMAGES, {"precision": "float16"}, "does not have this precision. It has int8, w8a16"),
        (IMAGES, {"precision": None, "keep_float": ["Conv"]}, "--precision, which is not given"),
    ],
)
def test_bad_samples_and_flags(samples, options, message):
    with pytest.raises(onnx_hone.HoneError, match=message):
        quantized(convnet(), samples, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("g (float[2] x) => (uint8[2] y) <float s = {1}> { y = QuantizeLinear(x, s) }", "quantized already"),
        ("g (float16[2] x) => (float16[2] y) { y = Relu(x) }", "--precision float32 first"),
        (
            '<ir_version: 10, opset_import: ["" : 21, "own" : 1]> g (float[2] x) => (float[2] y) { y = own.Op(x) }',
            "does not run on sample 1",
        ),
    ],
)
def test_bad_models(text, message):
    with pytest.raises(onnx_hone.HoneError, match=message):
        quantized(model(text), noise_samples(2))


def test_too_few_samples_to_hold_out_is_said():
    report = quantized(convnet(), IMAGES[:2]).report
    assert report["precision"]["held_out_samples"] == 0
    assert any("none is held out" in warning for warning in report["warnings"])
