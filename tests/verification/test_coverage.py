"""A comparison that shows nothing does not count as equal."""

from pathlib import Path

import numpy as np
import pytest

import onnx_hone
from tests.support import parse

FAULTS = Path(__file__).parents[1] / "faults"
ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>'
FLOATS = "m (float[n,8] x) => (float[n,8] y)"
IDS = "m (int64[b,s] ids) => (float[b,s] y) <int64[1] rows = {30000}, float zero = {0}, int64 c = {%s}>"
LOOKUP = "table = ConstantOfShape<value = float[1] {1}>(rows) e = Gather(table, ids)"
BRANCHES = """<float t = {%s}, float k = {%s}> { top = ReduceMax<keepdims = 0>(x) c = Greater(top, t)
    y = If(c) <then_branch = a () => (float[n,8] u) { u = Mul(x, k) }, else_branch = b () => (float[n,8] v) {
    v = Neg(x) }> }"""
CITIES = ", ".join(f'"city {number}"' for number in range(60))


def compared(text, first, second, **options):
    return onnx_hone.verify(parse(text % first), parse(text % second), **options)["verification"]


@pytest.mark.parametrize("name", ["all_zero", "nms_empty", "pad_id"])
def test_inputs_are_found_that_show_the_difference(name):
    first, second = (FAULTS / f"{name}_{side}.onnxtxt" for side in "ab")
    assert onnx_hone.verify(first, second)["verification"]["status"] == "failed"
    assert onnx_hone.verify(first, first)["ok"]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (FLOATS + " <float t = {300}, float k = {%s}> { s = Sub(x, t) r = Sigmoid(s) y = Mul(r, k) }", "1", "2"),
        (FLOATS + " <float t = {50}, float k = {%s}> { s = Add(x, t) r = Min(s, k) y = Add(r, x) }", "70", "80"),
        (FLOATS + " <float top = {100}> { y = %s }", "Identity(x)", "Min(x, top)"),
        (FLOATS + " <float t = {-40}, float k = {%s}> { a = Exp(x) c = Less(x, t) y = Where(c, k, a) }", "1", "2"),
        (FLOATS + " <float t = {%s}> { c = Equal(x, t) n = Neg(x) y = Where(c, n, x) }", "-999", "-998"),
        (FLOATS + BRANCHES, ("20", "2"), ("20", "3")),
        (IDS + " { " + LOOKUP + " p = Less(ids, c) y = Where(p, zero, e) }", "3", "4"),
        (IDS + " { " + LOOKUP + " p = Equal(c, ids) y = Where(p, zero, e) }", "40000", "29999"),
        (
            ML + f""" m (string[n] x) => (int64[n] y) {{ y = ai.onnx.ml.LabelEncoder<keys_strings = [{CITIES}],
                values_int64s = [{"1, " * 59} %s]>(x) }}""",
            "2",
            "3",
        ),
        (ML + " m (int64[n] x) => (float[n,2] y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [%s]>(x) }",
         "47, 99", "99, 47"),
    ],
    ids=["saturated", "clamp", "new clamp", "where", "sentinel", "branch", "special ids", "the other's id", "strings",
         "categories"],
)  # fmt: skip
def test_what_ordinary_noise_does_not_reach_is_exercised(text, first, second):
    assert compared(text, first, second)["status"] == "failed"
    assert compared(text, first, first)["status"] == "passed"


DEAD = " <float t = {2}, float k = {%s}> { a = Tanh(x) s = Sub(a, t) r = Relu(s) m = Mul(r, k) %s }"


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (FLOATS + DEAD, ("1", "y = Neg(m)"), ("2", "y = Neg(m)")),
        (FLOATS + DEAD, ("1", "y = Add(m, x)"), ("2", "y = Add(m, x)")),
        (FLOATS + BRANCHES.replace("c = Greater(top", "e = Tanh(top) c = Greater(e"), ("2", "2"), ("2", "3")),
    ],
    ids=["output", "inner tensor", "branch"],
)  # fmt: skip
def test_a_part_that_nothing_reaches_is_named_unless_it_is_unchanged(text, first, second):
    found = compared(text, first, second)
    assert found["status"] == "not verified" and "'y' is computed from" in found["reason"]
    assert compared(text, first, first)["status"] == "passed"


def test_behind_a_constant_label_the_scores_are_compared():
    text = """m (float[n,2] x) => (int64[n,1] y) <float[2] bias = {0, 9}> { t = %s s = Add(t, bias)
        y = ArgMax<axis = 1>(s) }"""
    assert compared(text, "Tanh(x)", "Tanh(x)")["status"] == "passed"
    assert "inner tensor 't' differs" in compared(text, "Tanh(x)", "Sin(x)")["reason"]


def test_an_output_that_no_input_can_move_is_verified():
    text = FLOATS + " <float zero = {0}> { y = %s }"
    assert compared(text, "Mul(x, zero)", "Sub(x, x)")["status"] == "passed"


def test_categories_come_from_the_attributes():
    assert onnx_hone.optimize(FAULTS / "known_categories.onnxtxt", strict=True).report["ok"]


def test_a_size_that_ran_only_at_one_is_raised_to_one_that_works():
    text = "m (float[n,1] x) => (float[7,1] y) <float[7,1] k = {1, 2, 3, 4, 5, 6, 7}> { s = Add(x, k) %s }"
    first, second = "y = Sub(s, x)", "m = ReduceMax(x) y = Sub(s, m)"
    assert compared(text, first, second)["status"] == "failed"


def test_a_size_that_runs_only_at_one_is_named():
    text = "m (float[batch,8] x) => (float[2,4] y) <int64[2] shape = {2, 4}> { y = Reshape(x, shape) }"
    report = onnx_hone.optimize(parse(text)).report
    assert "'batch' ran only at 1" in report["verification"]["reason"]
    assert "The input model fails at some sizes, such as x [2, 8]" in report["warnings"][0]
    assert onnx_hone.optimize(parse(text), dims={"batch": 1}, strict=True).report["warnings"] == []


def test_samples_of_batch_one_are_also_stacked():
    samples = [{"x": np.float32([np.arange(8) * step])} for step in (1, 2)]
    text = FLOATS + " <int64[1] last = {1}> { m = ReduceMax(%s) y = Sub(x, m) }"
    found = compared(text, "x, last", "x", samples=samples)
    assert (found["status"], found["runs"], found["extra_runs"]) == ("failed", [{"x": [1, 8]}] * 2, 1)


def test_a_loss_is_not_measured_on_loud_inputs():
    text = FLOATS + " <float top = {30}, float step = {0.03}, int8 zero = {0}> { c = Min(x, top) %s }"
    rounded = "q = QuantizeLinear(c, step, zero) y = DequantizeLinear(q, step, zero)"
    found = compared(text, "y = Identity(c)", rounded, min_db=30)
    assert found["status"] == "passed" and 30 < found["loss_db"] < 50


def test_float16_may_overflow_on_loud_inputs():
    text = FLOATS + " <float top = {1e6}> { %s s = Sqrt(p) y = Min(s, top) }"
    half = "h = Cast<to = 10>(x) a = Mul(h, h) r = Sqrt(a) w = Cast<to = 1>(r) p = Mul(w, w)"
    assert compared(text, "p = Mul(x, x)", half)["status"] == "passed"
