"""Identities, casts, logic, clamps and chains of constants."""

from pathlib import Path

import numpy as np
import pytest

from tests.algebra.text import leaves, model, with_arrays
from tests.support import check

NUMBERS = """float zero = {0}, float one = {1}, float two = {2}, float six = {6}, float tiny = {1e-9},
    float huge = {1e30}, float magic = {12582912}, float[4] zeros = {0,0,0,0}, float[1,1,1] deep_one = {1},
    float[4] row = {1,2,3,4}, float[3,1] column = {1,2,3}, int32 i1 = {1}, int32 i2 = {2}, int32 i3 = {3},
    int32 big = {2000000000}, bool yes = {1}, bool no = {0}, bool[3,4] none = {0,0,0,0,0,0,0,0,0,0,0,0}"""
INPUTS = "float[3,4] x, float[4] v, float[3,1] c, int32[3,4] i, int32[3,4] j, bool[3,4] p, bool[4] q, int8[4] b"
ODD = np.array([[np.nan, np.inf, -np.inf, 0], [-0.0, 3e38, -3e38, 1], [-1, 2, 7, 1e-30]], np.float32)


def run(body, expected, opset=21, **options):
    return leaves(model(INPUTS, body, NUMBERS, opset), expected, **options)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Add(zeros, x) y = Sin(a)", "Sin"),
        ("a = Sub(x, zero) d = Div(a, one) m = Mul(one, d) w = Pow(m, i1) y = Sin(w)", "Sin"),
        ("a = Add(x, zero) y = Reciprocal(a)", None),
        ("a = Add(x, zero) m = Mul(a, v) y = Div(c, m)", None),
        ("a = Add(x, zero) y = Div(a, v)", "Div"),
        ("a = Add(x, zero) e = Exp(a) y = Div(v, e)", "Exp Div"),
        ("y = Sub(zero, x)", None),
        ("y = Div(one, x)", None),
        ("y = Add(x, tiny)", None),
        ("y = Add(c, zeros)", None),
        ("y = Mul(x, deep_one)", None),
        ("y = Mul(x, zero)", None),
        ("a = Sum(x) m = Max(a) y = Sin(m)", "Sin"),
        ("y = Sum(x, x)", None),
        ("a = Neg(x) n = Neg(a) y = Sin(n)", "Sin"),
        ("a = Abs(x) y = Abs(a)", "Abs"),
        ("a = Ceil(x) y = Abs(a)", None),
        ("n = Neg(v) y = Add(n, x)", "Sub"),
        ("n = Neg(v) y = Sub(x, n)", "Add"),
        ("n = Neg(v) y = Sub(n, x)", None),
        ("y = Pow(x, two)", "Mul"),
        ("y = Pow(i, two)", None),
        ("s = Pow(x, two) y = ReduceMean(s)", None),
        ("m = Cast<to=1>(p) a = Mul(x, m) y = Mul(m, a)", "Cast Mul"),
        ("m = Cast<to=1>(j) a = Mul(x, m) y = Mul(m, a)", None),
    ],
)
def test_identities(body, expected):
    run(body, expected, feeds={"x": ODD})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Cast<to=1>(x) y = Sin(a)", "Sin"),
        ("a = Cast<to=11>(x) f = Cast<to=1>(a) y = Sin(f)", "Sin"),
        ("a = Cast<to=7>(i) y = Cast<to=1>(a)", "Cast"),
        ("a = Cast<to=10>(p) y = Cast<to=7>(a)", "Cast"),
        ("a = Cast<to=1>(b) y = Cast<to=6>(a)", "Cast"),
        ("a = Cast<to=1>(b) y = Cast<to=12>(a)", None),
        ("a = Cast<to=2>(b) y = Cast<to=6>(a)", None),
        ("a = Cast<to=1>(i) y = Cast<to=7>(a)", None),
        ("a = Cast<to=10>(x) y = Cast<to=1>(a)", None),
        ("a = Cast<to=9>(x) y = Cast<to=1>(a)", None),
        ("y = CastLike(i, x)", "Cast"),
    ],
)
def test_casts(body, expected):
    run(body, expected)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = And(p, yes) o = Or(no, a) e = Xor(o, no) s = And(e, e) y = Not(s)", "Not"),
        ("y = And(q, none)", ""),
        ("y = And(p, no)", None),
        ("y = Or(q, none)", None),
        ("a = Less(i, j) y = Not(a)", "GreaterOrEqual"),
        ("a = LessOrEqual(i, j) y = Not(a)", "Greater"),
        ("a = Less(x, v) y = Not(a)", None),
        ("n = Not(p) y = Where(n, x, v)", "Where"),
        ("w = Where(none, v, x) y = Sin(w)", "Sin"),
        ("w = Where(q, x, x) y = Sin(w)", "Sin"),
        ("y = Where(yes, v, x)", None),
        ("y = Where(p, v, v)", None),
        ("f = Cast<to=1>(p) y = Equal(f, zero)", "Not"),
        ("f = Cast<to=1>(p) y = Equal(f, deep_one)", None),
        ("f = Cast<to=1>(i) y = Equal(f, one)", None),
    ],
)
def test_logic(body, expected):
    run(body, expected, feeds={"x": ODD})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a = Relu(x) y = Relu(a)", "Relu"),
        ("a = Relu(x) y = Clip(a, one, six)", "Clip"),
        ("a = Clip(x, , six) y = Relu(a)", "Clip"),
        ("a = Clip(x, zero) y = Relu(a)", "Clip"),
        ("a = Relu(x) y = Min(six, a)", "Clip"),
        ("a = Max(x, one) y = Min(a, six)", "Clip"),
        ("a = Max(x, one) y = Max(a, two)", "Max"),
        ("a = Clip(x, zero, one) y = Clip(a, two, six)", "Clip"),
        ("a = Max(i, i2) y = Min(a, i3)", "Clip"),
        ("a = Clip(x, six, one) y = Relu(a)", "Clip"),
        ("a = Relu(x) y = Min(a, deep_one)", None),
        ("a = Relu(x) y = Min(a, row)", None),
        ("a = Relu(x) y = Min(a, six, v)", None),
        ("m = ReduceMax<keepdims=0>(v) a = Relu(x) y = Clip(a, , m)", None),
    ],
)
def test_clamps(body, expected):
    run(body, expected, feeds={"x": ODD})


def test_clamps_with_bounds_in_attributes():
    run("a = Clip<max=6.0>(x) y = Relu(a)", "Clip", opset=9)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("r = Reciprocal(v) y = Mul(x, r)", "Div"),
        ("r = Div(two, v) y = Mul(x, r)", None),
        ("r = Div(one, v) m = Mul(x, r) y = Add(m, r)", None),
        ("r = Div(one, v) m = Mul(x, r) y = Floor(m)", None),
        ("a = Mul(row, x) y = Div(a, six)", "Mul"),
        ("a = Div(x, six) y = Div(a, row)", "Div"),
        ("a = Div(x, six) y = Mul(a, row)", "Div"),
        ("a = Div(six, x) y = Mul(a, two)", None),
        ("a = Mul(x, row) y = Mul(a, column)", None),
        ("a = Mul(x, huge) y = Mul(a, huge)", None),
        ("a = Mul(x, two) y = Div(a, zero)", None),
        ("a = Mul(i, i2) y = Mul(a, i3)", "Mul"),
        ("a = Div(i, i2) y = Mul(a, i2)", None),
        ("a = Add(x, row) y = Sub(a, six)", "Add"),
        ("a = Sub(row, x) y = Add(a, six)", "Sub"),
        ("a = Sub(row, x) y = Sub(six, a)", "Add"),
        ("a = Sub(i, i3) y = Sub(i2, a)", "Sub"),
        ("a = Add(i, big) y = Add(a, big)", None),
        ("a = Add(x, magic) y = Sub(a, magic)", None),
        ("a = Sub(one, x) y = Add(a, tiny)", None),
    ],
)
def test_chains(body, expected):
    run(body, expected)


@pytest.mark.parametrize(("a", "b", "expected"), [(3, 5, "Mul"), (250, 300, None), (0.005, 1e-4, None)])
def test_float16_factors_stay_in_range(a, b, expected):
    proto = model("float16[8] x", "m = Mul(x, a) y = Mul(m, b)")
    leaves(with_arrays(proto, a=np.float16(a), b=np.float16(b)), expected)


def test_div_mul_case():
    text = (Path(__file__).parents[1] / "cases" / "div_mul.onnxtxt").read_text(encoding="utf-8")
    assert check(text, level=1).ops == {"Div": 2}


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (5.3, 0.01, "Add"),
        (100, -99, "Add"),
        (*np.random.default_rng(0).normal(size=(2, 256)), "Add"),
        (1, 1e-6, None),
        (1e-9, 1, None),
        (1, [1e-9] + [1] * 255, None),
    ],
)
def test_addends_are_summed_unless_one_is_lost(a, b, expected):
    proto = model("float[256] x", "s = Add(x, a) y = Add(s, b)")
    leaves(with_arrays(proto, a=np.float32(a), b=np.float32(b)), expected)
