"""Pairs of models that differ where a careless comparison would not look, and pairs that only seem to."""

import pytest

import onnx_hone
from onnx_hone import EXACT, CheckFailed, rule
from tests.support import parse

FLOATS = "m (float[n,4] x) => (float[n,4] y)"
MASKED = FLOATS + " <float[4] k = {%s}> { s = Add(x, k) y = Softmax(s) }"


def compared(text, first, second):
    return onnx_hone.verify(parse(text % first), parse(text % second))


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        (MASKED, "0, 0, 0, -1e8", "50, 0, -50, -1e8"),
        (MASKED, "0, 0, 0, -1e4", "0.9, 0, -0.9, -1e4"),
        (FLOATS + " <float[4] k = {%s}> { y = Add(x, k) }", "0, -1e8, -1e8, -1e8", "1, -1e8, -1e8, -1e8"),
        (FLOATS + " <float a = {%s}, float b = {1000}> { s = Add(x, a) y = Sub(s, b) }", "1000", "1000.3"),
        (FLOATS + " <float k = {1.01}> { %s }", "y = Identity(x)", "unread = Cast<to=10>(x) y = Mul(x, k)"),
        (FLOATS + " <float16 h = {15360}, float k = {%s}> { w = Cast<to=1>(h) y = Sum(x, w, k) }", "0", "0.01"),
        (
            'm (string[n] x) => (string[?] y) { y = StringNormalizer<case_change_action = "%s", locale = "C">(x) }',
            "LOWER",
            "NONE",
        ),
        ("m (float16[n,64] x) => (float16[n,64] y) <float16 k = {%s}> { y = Mul(x, k) }", "15360", "15380"),  # 2%
        (
            "m (float[n,4] x) => (float[n,4] y, float16[n,4] h) <float k = {%s}> { y = Mul(x, k) h = Cast<to=10>(y) }",
            "1",
            "1.001",
        ),
        ("m (bool x, bool z) => (bool y) { y = %s(x, z) }", "And", "Or"),
        ("m (int64[n] x) => (int64[n] y) { y = %s(x) }", "Abs", "Identity"),
        ("m (double[n,4] x) => (double[n,4] y) <double k = {%s}> { y = Mul(x, k) }", "1e200", "-3e200"),
    ],
)
def test_the_difference_is_found(text, first, second):
    assert compared(text, first, second)["verification"]["status"] == "failed"


def test_an_output_of_nothing_but_nan_is_not_verified():
    text = "m (float[n,4] x) => (float[n,4] y, int64[2] s) <float k = {100}> { t = Sub(x, k) y = %s(t) s = Shape(x) }"
    found = compared(text, "Sqrt", "Log")["verification"]
    assert found["status"] == "not verified" and "'y' is NaN" in found["reason"]


@pytest.mark.parametrize(("kind", "is_equal"), [("int64", False), ("int16", True)])
def test_min_db_takes_no_index_for_its_neighbour(kind, is_equal):
    text = f"""m ({kind}[n,64] x) => ({kind}[n,64] y) <float k = {{%s}}> {{
        c = Cast<to=1>(x) a = Abs(c) h = Sqrt(a) s = Add(h, k) y = CastLike(s, x) }}"""
    report = onnx_hone.verify(parse(text % 9000), parse(text % 9001), min_db=40)
    assert report["ok"] == is_equal and (not is_equal or report["verification"]["loss_db"] >= 40)


@pytest.mark.parametrize("default", ['string[2] k = {"1", "2"}', "bfloat16[2] k = {16256, 16384}"])
def test_a_frozen_default_may_be_of_any_type(default):
    text = f"m (float[n,2] x%s) => (float[n,2] y) <{default}> {{ c = Cast<to=1>(k) y = Mul(x, c) }}"
    assert compared(text, f", {default.partition(' =')[0]}", "")["ok"]


def test_narrower_floats_are_not_called_equal():
    report = compared(FLOATS + " { %s }", "y = Sin(x)", "h = Cast<to=10>(x) s = Sin(h) y = Cast<to=1>(s)")
    assert report["ok"] and 60 < report["verification"]["loss_db"] < 80


def test_inner_tensors_are_compared_beside_types_that_numpy_lacks():
    report = compared(FLOATS + " { b = Cast<to=16>(x) f = Cast<to=1>(b) s = %s(f) y = Neg(s) }", "Sin", "Cos")
    assert report["verification"]["first_difference"]["name"] == "s"


def test_what_the_second_model_has_fixed_is_named_and_no_difference():
    text = "m (float[n,2] x, float[2] b) => (float[n,2] y) <float[2] b = {1, 2}> { y = Add(x, b) }"
    frozen = onnx_hone.optimize(parse(text), freeze_initializers=True, dims={"n": 1}).to_proto()
    report = onnx_hone.verify(parse(text), frozen)
    assert report["ok"] and "only at n = 1" in report["changes"][0] and "lacks 1 input" in report["changes"][1]


def test_other_outputs_are_pointed_out():
    report = compared("m (float[2] x) => (%s) { y = Abs(x) z = Neg(x) }", "float[2] y", "float[2] z, float[2] y")
    assert report["ok"] and "second z (FLOAT), y (FLOAT)" in report["warnings"][0]


def test_a_rule_cannot_loosen_its_own_tolerance():
    @rule("Tanh", exactness=EXACT)
    def through_float16(node, g):
        x = node.inputs[0]
        return g.like(node, g.Cast(g.Cast(x, to=10), to=1)) if x.is_graph_input() else None

    with pytest.raises(CheckFailed, match="through_float16"):
        onnx_hone.optimize(parse(FLOATS + " { y = Tanh(x) }"), rules=[through_float16])


def test_a_run_that_gives_only_rounding_noise_is_no_difference():
    text = FLOATS + " <int64[1] rows = {0}> { e = Exp(x) t = ReduceSum(e, rows) l = Log(t) y = Sub(x, l) }"
    assert onnx_hone.verify(parse(text), parse(FLOATS + " { y = LogSoftmax<axis = 0>(x) }"))["ok"]


def test_a_list_of_sizes_is_still_tried_in_every_round():
    text = "m (float[1] x, int64[2] sizes) => (float[?,?] y) { y = Expand(x, sizes) }"
    assert len(onnx_hone.optimize(parse(text)).report["verification"]["runs"]) == 3
