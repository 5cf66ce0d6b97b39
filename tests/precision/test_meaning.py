"""Quantizing loses precision and never meaning, on inputs unlike the samples too, and its figures are true."""

import numpy as np
import pytest

import onnx_hone
from tests.precision.models import model, noise_samples, normal, quantized

ROWS, UNSEEN_ROWS = noise_samples(4, 8), noise_samples(4, 8, start=50)


@pytest.mark.parametrize(
    "masking",
    [
        "gone = Sub(one, keep) mask = Mul(gone, lowest) masked = Add(s, mask)",
        "flag = Cast<to=9>(keep) mask = Where(flag, zero, lowest) masked = Add(mask, s)",
    ],
)
def test_a_mask_hides_although_no_sample_had_padding(masking):
    text = f"""g (float[4,8] x, float[8] keep) => (float[4,8] y)
    <float zero = {{0}}, float one = {{1}}, float lowest = {{-3.4e38}}> {{
        s = MatMul(x, w) {masking} y = Softmax(masked)
    }}"""
    result = quantized(model(text, w=(8, 8)), [row | {"keep": np.ones(8, np.float32)} for row in ROWS], "int8")
    padded = [row | {"keep": (np.arange(8) < 2).astype(np.float32)} for row in UNSEEN_ROWS]
    assert not result.results(padded)[1][..., 2:].any() and result.decibels(padded) > 25
    assert any("is 0 on every sample" in warning for warning in result.report["warnings"])


def test_a_guard_keeps_a_divisor_from_0_on_a_chip_without_float():
    text = """g (float[4,8] x) => (float[4,8] y) <float tiny = {1e-9}> {
        a = MatMul(x, w) size = ReduceMax(a) safe = Max(size, tiny) y = Div(a, safe)
    }"""
    result = quantized(model(text, w=(8, 8)), ROWS, "int8", soc="QCS6490")
    assert result.is_one_partition and not result.results([{"x": np.zeros((4, 8), np.float32)}])[1].any()


def test_banned_logits_neither_ruin_the_others_nor_flatter_the_figure():
    text = "g (float[4,8] x) => (float[4,8] y) <float no = {-1e4}> { a = MatMul(x, w) y = Where(banned, no, a) }"
    result = quantized(model(text, w=(8, 8), banned=np.arange(8) == 0), ROWS, "int8")
    assert result.report["precision"]["db"] == pytest.approx(result.decibels(ROWS[3::4], np.s_[..., 1:]), abs=0.02)
    assert result.decibels(UNSEEN_ROWS, np.s_[..., 1:]) > 30 and (result.results(ROWS)[1][..., 0] == -1e4).all()


def test_a_quiet_channel_of_a_conv_transpose_keeps_its_bias():
    weight = normal(2, 2, 2, 2) * np.float32([1, 1e-7])[:, None, None]
    text = "g (float[1,2,4,4] x) => (float[1,2,5,5] y) { y = ConvTranspose(x, w, b) }"
    result = quantized(model(text, w=weight, b=np.float32([1, 3])), noise_samples(1, 2, 4, 4))
    assert result.decibels(noise_samples(1, 2, 4, 4, start=50)) > 40
    assert result.report["precision"]["costliest"][0]["kind"] == "weights"


def test_16_bits_leave_room_where_few_numbers_were_seen():
    scalar = model("g (float[8] x) => (float[1] y) { y = MatMul(x, w) }", w=(8, 1))
    assert quantized(scalar, noise_samples(8, count=4)).decibels(noise_samples(8, count=40, start=50)) > 40


def test_a_goal_reaches_what_only_a_comparison_reads():
    text = """g (float[4,8] x) => (float[4,8] y) <float zero = {0}> {
        a = MatMul(x, w) is_on = Greater(a, zero) y = Cast<to=1>(is_on)
    }"""
    result = quantized(model(text, w=(8, 8)), noise_samples(4, 8, count=40), "int8", min_db=40)
    assert result.report["precision"]["db"] > 40


def test_products_of_two_activations_are_whole_on_the_npu():
    text = """g (float[1,2,4,4] x) => (float[1,1,1,1] y, float[2,2] z) {
        a = Conv(x, w) y = Conv(x, a) f = Flatten<axis=2>(a) z = Gemm<transB=1>(f, f, b)
    }"""
    assert quantized(model(text, w=(2, 2, 1, 1), b=(2,)), noise_samples(1, 2, 4, 4)).is_one_partition


def test_what_follows_a_function_is_quantized():
    text = """<ir_version: 10, opset_import: ["" : 21, "own" : 1]>
    g (float[4,8] x) => (float[4,8] y) { a = own.F(x) y = MatMul(a, w) }
    <domain: "own", opset_import: ["" : 21]> F (p) => (q) { q = Tanh(p) }"""
    result = quantized(model(text, w=(8, 8)), ROWS, "int8", "generic")
    assert result.input_types(result.nodes("MatMul")[0]) == ["int8", "int8"]
    assert "--inline-functions" in result.in_float["own.F"]


def test_values_beyond_float16_are_not_widened_to_it_or_else_are_warned_of():
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w) b = Abs(a) y = MatMul(b, v) }"
    loud, samples = model(text, w=normal(8, 8, size=1e3), v=(8, 8)), [{"x": row["x"] * 100} for row in ROWS]
    with pytest.raises(onnx_hone.CheckFailed, match="at w16a16"):
        quantized(loud, samples, min_db=110)
    warnings = quantized(loud, samples, target="openvino-npu").report["warnings"]
    assert any("exceed the device's float16" in warning for warning in warnings)


def test_a_guard_replaces_a_nan_that_no_sample_had():
    text = """g (float[4,8] x) => (float[4,8] y) <float mean = {3}, float filler = {1}> {
        centred = Sub(x, mean) bad = IsNaN(centred) filled = Where(bad, filler, centred) y = MatMul(filled, w)
    }"""
    result = quantized(model(text, w=(8, 8)), ROWS)
    assert "NaN" in result.in_float["Sub"]
    assert result.decibels([{"x": np.where(np.eye(4, 8, dtype=bool), np.nan, row["x"])} for row in UNSEEN_ROWS]) > 38
