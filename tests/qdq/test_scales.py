import re
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.analysis.suspicious_scales import suspicious_scales
from onnx_hone.io.load import load
from tests.support import parse

Q, DQ = "QuantizeLinear", "DequantizeLinear"


def warnings(text):
    model = load(parse(text)).model
    infer_model(model)
    return suspicious_scales(model)


def detector(box_scale, score_scale, code="uint8"):
    return f"""g (float[4] x) => (float[8] y, float[4] masks)
    <float s = {{{box_scale}}}, float t = {{{score_scale}}}, {code} z = {{0}}>
    {{ a = {Q}(x, s, z)  boxes = {DQ}(a, s, z)  raw = Sigmoid(x)  b = {Q}(raw, t, z)  scores = {DQ}(b, t, z)
       joined = Concat <axis = 0> (boxes, scores)  c = {Q}(joined, s, z)  y = {DQ}(c, s, z)  masks = Neg(x) }}"""


@pytest.mark.parametrize(("score_scale", "name"), [(1 / 255, "scores"), (2.5, "raw")])
def test_concat_that_squeezes_an_input(score_scale, name):
    (warning,) = warnings(detector(2.5, score_scale))
    assert f"'{name}' (0 to 1) only 1 of 256 codes" in warning
    assert warning.endswith(f"--outputs boxes,{name},masks")


def test_concat_that_takes_half_of_16_bits():
    (warning,) = warnings(detector(640 / 65535, 1 / 65535, "uint16"))
    assert "only 103 of 65536 codes" in warning


@pytest.mark.parametrize("text", [detector(0.02, 1 / 255), detector(100 / 65535, 1 / 65535, "uint16")])
def test_concat_with_enough_codes(text):
    assert not warnings(text)


@pytest.mark.parametrize(("scale", "count"), [("0", 1), ("inf", 1), ("nan", 1), ("-1", 0)])
def test_unusable_scale(scale, count):
    assert len(warnings(f"g (float[4] x) => (uint8[4] y) <float s = {{{scale}}}> {{ y = {Q}(x, s) }}")) == count


@pytest.mark.parametrize(("bias_scale", "count"), [(0.01, 0), (0.1, 1)])
def test_bias_scale(bias_scale, count):
    text = f"""g (uint8[2,2] x, uint8[2,2] w, int32[2] b) => (float[2,2] y)
    <float s = {{0.1}}, float t = {{{bias_scale}}}>
    {{ a = {DQ}(x, s)  v = {DQ}(w, s)  c = {DQ}(b, t)  y = Gemm(a, v, c) }}"""
    assert len(warnings(text)) == count


def test_one_flag_ends_the_input_before_all_concats():
    source = Path(__file__).parents[1] / "faults" / "outputs_hint.onnxtxt"
    said = onnx_hone.optimize(source, verify=False).report["warnings"]
    (names,) = re.findall(r"--outputs (\S+)", " ".join(said))
    assert names == "box0,conf0,box1,conf1"
    assert not onnx_hone.optimize(source, outputs=names.split(","), strict=True).report["warnings"]
