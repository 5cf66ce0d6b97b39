"""A result may be about as far from the original as rounding takes the original from itself, and no further."""

from pathlib import Path

import numpy as np
import pytest

import onnx_hone
from tests.command import with_weights
from tests.support import parse

FAULTS = Path(__file__).parents[1] / "faults"


def compared(text, first, second, **weights):
    return onnx_hone.verify(*(with_weights(text % part, **weights) for part in (first, second)))["verification"]


@pytest.mark.parametrize("name", ["steps_eps", "steps_quantized"])
def test_close_steps_do_not_excuse_a_distant_result(name):
    found = onnx_hone.verify(FAULTS / f"{name}_a.onnxtxt", FAULTS / f"{name}_b.onnxtxt")["verification"]
    assert found["status"] == "failed"


@pytest.mark.parametrize("name", ["false_alarm_f16_topk", "false_alarm_flatten_rows"])
def test_amplified_rounding_is_no_false_alarm(name):
    report = onnx_hone.optimize(FAULTS / f"{name}.onnxtxt").report
    found = report["verification"]
    assert (found["status"], found["left_out"], report["warnings"]) == ("passed", [], []) and found["own_db"] < 60


def test_a_fault_in_a_model_that_amplifies_is_still_found():
    path = FAULTS / "false_alarm_flatten_rows.onnxtxt"
    wrong = parse(path.read_text(encoding="utf-8").replace("s7 = Mul (a7, w0)", "s7 = Mul (a7, near)").replace(
        "<float w0", "<float near = {1.702}, float w0"
    ))  # fmt: skip
    assert onnx_hone.verify(path, wrong)["verification"]["status"] == "failed"


# Two ways to write 0.3 * x that round differently, and one that is 2% off.
THIRDS = "a = Mul(x, tenth) v = Mul(a, three)", "a = Div(x, ten) b = Add(a, a) v = Add(a, b)", "v = Mul(x, off)"
NUMBERS = "{0} tenth = {{0.1}}, {0} three = {{3}}, {0} ten = {{10}}, {0} off = {{0.306}}".format("float")


@pytest.mark.parametrize(
    ("output", "ending"),
    [
        ("float[64,4096] y", "q = QuantizeLinear(v, step, zero) y = DequantizeLinear(q, step, zero)"),
        ("int16[64,4096] y", "y = QuantizeLinear(v, step, zero)"),
        ("bool[64,4096] y", "y = Greater(v, w)"),
        ("int64[2,?] y", "g = Greater(v, w) y = NonZero(g)"),
        ("float[?] y", "g = Greater(v, w) f = Reshape(g, flat) y = Compress(v, f)"),
    ],
    ids=["values of codes", "codes", "flags", "indices of a free length", "values of a free length"],
)
def test_near_ties_may_flip_and_nothing_else(output, ending):
    text = f"""m (float[64,4096] x) => ({output}) <{NUMBERS}, float step = {{0.00002}}, int16 zero = {{0}},
        float lift = {{1000}}, int64[1] flat = {{-1}}> {{
        %s e = Mul(x, point3) u = Add(e, lift) w = Sub(u, lift) {ending} }}"""
    found = compared(text, THIRDS[0], THIRDS[1], point3=np.float32(0.3))
    assert found["status"] == "passed" and not found["outputs"][0]["identical"]
    assert compared(text, THIRDS[0], THIRDS[2], point3=np.float32(0.3))["status"] == "failed"


def test_a_mask_is_not_disturbed_into_an_excuse():
    text = """m (float[n,8] x, int64[n,8] mask) => (float[n,8] y) <float one = {1}, float k = {%s},
        float low = {-3e38}> { f = Cast<to = 1>(mask) g = Mul(f, f) h = Sub(one, g) b = Mul(h, low) t = Mul(x, k)
        s = Add(t, b) y = Softmax(s) }"""
    found = compared(text, "1", "1.01")
    assert found["status"] == "failed" and found["own_db"] > 100


def test_a_sparse_mask_has_no_share_of_free_errors():
    text = "m (float[100,1000] x) => (bool[100,1000] y) <float t = {%s}> { y = Greater(x, t) }"
    assert compared(text, "3.5", "3.8")["status"] == "failed"


def test_an_output_that_is_all_amplified_noise_is_not_verified():
    text = f"m (float[n,8] x) => (float[n,8] y) <{NUMBERS}, float huge = {{1e9}}> {{ %s y = Sin(%s) }}"
    first, second = (THIRDS[0] + " p = Mul(v, huge)", "p"), ("c = Div(x, ten) d = Mul(c, huge) r = Mul(d, three)", "r")
    found = compared(text, first, second)
    assert found["status"] == "not verified" and "amplifies rounding" in found["reason"]


def test_float16_overflow_is_named():
    wide, half = (FAULTS / f"half_overflow_{side}.onnxtxt" for side in "ab")
    assert "the second model overflows float16 at node 'p' (Pow)" in onnx_hone.verify(wide, half)["failures"][0]
    assert "the first model overflows float16 at node 'p' (Pow)" in onnx_hone.verify(half, wide)["failures"][0]
    report = onnx_hone.optimize(half).report
    assert report["verification"]["status"] == "not verified" and "node 'p' (Pow)" in report["warnings"][0]


def test_a_float16_mask_may_become_infinite():
    text = """m (float16[n,4] x) => (float16[n,4] y) { i = Identity(x) d = Mul(i, gain) s = Add(d, mask)
        y = Softmax(s) }"""
    report = onnx_hone.optimize(with_weights(text, gain=np.float16(30), mask=np.float16([0, 0, 0, -65504]))).report
    assert (report["verification"]["status"], report["warnings"]) == ("passed", [])
