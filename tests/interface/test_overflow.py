"""`--int32` narrows no arithmetic that could overflow."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import parse, rewrite, run

NUMBERS = """<int64 new = {16000}, int64 old = {44100}, int64 one = {1}, int64 two = {2}, int64 zero = {0},
    float rate = {16000}, int64 near = {2147483000}>"""
HEADER = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3, "local" : 1]>'
SQUARE = '<domain: "local", opset_import: ["" : 21]> Square (a) => (b) { b = Mul(a, a) }'
BODY = "b (int64 t, bool g, int64[1] v) => (bool h, int64[1] w) { h = Identity(g) w = Mul(v, old) }"


def assert_unchanged(model, level, **feeds):
    outcome = rewrite(model, int32=True, level=level)
    onnx.checker.check_model(outcome.model, full_check=True)
    narrow = {name: array.astype(np.int32) if array.dtype == np.int64 else array for name, array in feeds.items()}
    for want, got in zip(run(model, feeds), run(outcome.model, narrow), strict=True):
        np.testing.assert_array_equal(got, want)
    return outcome


@pytest.mark.parametrize("level", [0, 2])
def test_a_resampled_length(level):
    model = parse((Path(__file__).parents[1] / "faults" / "int32_length_overflow.onnxtxt").read_text(encoding="utf-8"))
    outcome = assert_unchanged(model, level, x=np.zeros(441_000, np.float32))
    assert [entry["op"] for entry in outcome.journal.details["int64_left"]] == ["Shape", "Mul", "Div"]


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize("reader", ["y = Div(p, old)", "y = Mod(p, old)", "c = Greater(p, one) y = Cast<to=7>(c)"])
@pytest.mark.parametrize(
    "large",
    [
        "p = Mul(n, new)",
        "p = Mul(n, n)",
        "p = Pow(n, two)",
        "p = Add(n, near)",
        "p = Add(i, i)",
        "p = Mul(i, two)",
        "q = Concat<axis=0>(n, n) p = ReduceProd(q)",
        "q = Concat<axis=0>(i, i) p = ReduceSum(q)",
        "q = Concat<axis=0>(i, i) p = CumSum(q, zero)",
        "f = Cast<to=1>(n) m = Mul(f, rate) p = Cast<to=7>(m)",
        "k = Size(x) r = Range(zero, k, one) m = Mul(r, new) p = ReduceMax(m)",
        "m = Mul(n, new) s = SequenceConstruct(m) p = ConcatFromSequence<axis=0>(s)",
        "p = ai.onnx.ml.LabelEncoder<keys_int64s = [150000], values_int64s = [5000000001]>(n)",
        "p = local.Square(n)",
        f"p = Loop(one, , n) <body = {BODY}>",
    ],
)
def test_what_may_overflow_stays_wide(large, reader, level):
    graph = f"g (float[N] x, int64[1] i) => (int64[?] y) {NUMBERS} {{ n = Shape(x) {large} {reader} }}"
    model = parse(f"{HEADER} {graph} {SQUARE}")
    assert_unchanged(model, level, x=np.zeros(150_000, np.float32), i=np.array([2_000_000_000]))


@pytest.mark.parametrize(
    "body",
    [
        "a = Add(n, n) b = Sub(a, one) y = Div(b, two)",
        "a = Mul(i, two) b = Add(a, one) y = Gather(i, b)",
        "a = Sub(i, one) b = Cast<to=6>(a) y = Cast<to=7>(b)",
        "c = Greater(i, one) m = Cast<to=7>(c) a = Mul(m, n) y = Div(a, two)",
    ],
)
def test_what_fits_or_wraps_unseen_is_narrowed(body):
    model = parse(f"g (float[N] x, int64[4] i) => (int64[?] y) {NUMBERS} {{ n = Shape(x) {body} }}")
    outcome = assert_unchanged(model, 0, x=np.zeros(5, np.float32), i=np.array([0, 1, 1, 0]))
    assert [entry["op"] for entry in outcome.journal.details["int64_left"]] == ["Shape"]


def test_an_output_that_multiplies_sizes_gets_a_warning():
    model = parse(f"g (float[N] x) => (int64[1] y) {NUMBERS} {{ n = Shape(x) y = Mul(n, new) }}")
    assert "'y' multiplies sizes" in rewrite(model, int32=True).journal.warnings[0]


@pytest.mark.parametrize("end", [2**32, 2**63 - 1, -(2**32)])
def test_the_end_of_a_backward_slice(end):
    constants = f"<int64[1] back = {{-1}}, int64[1] end = {{{end}}}>"
    model = parse(f"g (float[N] x) => (float[?] y) {constants} {{ y = Slice(x, back, end, back, back) }}")
    assert_unchanged(model, 0, x=np.arange(4, dtype=np.float32))


@pytest.mark.parametrize("clamp", ["Max(i, most)", "Min(least, i)", "Clip(i, most)", "Clip(i, , least)"])
def test_a_bound_that_becomes_the_result(clamp):
    numbers = f"<int64 most = {{{2**63 - 1}}}, int64 least = {{{-(2**63)}}}>"
    model = parse(f"g (int64[1] i) => (float[1] y) {numbers} {{ p = {clamp} y = Cast<to=1>(p) }}")
    assert_unchanged(model, 2, i=np.array([5]))
