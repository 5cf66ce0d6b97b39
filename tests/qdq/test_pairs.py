import numpy as np
import pytest

from tests.support import check

Q, DQ = "QuantizeLinear", "DequantizeLinear"


def round_trip(code="uint8", real="float", first="s, z", second="s, z", domain="", scale=0.05):
    scale = {"float": scale, "float16": 10854}[real]  # Text spells a float16 by its bits: this is 0.05.
    return f"""g ({code}[N,3] x) => ({code}[N,3] y)
    <{real} s = {{{scale}}}, float t = {{0.06}}, {code} z = {{0}}, {code} w = {{1}},
     float[3] ss = {{0.1, 0.2, 0.3}}, {code}[3] zz = {{0, 1, 2}}>
    {{ d = {DQ}({first})  y = {domain}{Q}({second}) }}""".replace(f"{DQ}(", f"{DQ}(x, ").replace(f"{Q}(s", f"{Q}(d, s")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"code": "int16"},
        {"real": "float16"},
        {"first": "s"},
        {"first": "ss, zz", "second": "ss, zz"},
        {"domain": "com.microsoft."},
        {"scale": -0.05},
    ],
    ids=str,
)
def test_round_trip_goes(options):
    assert check(round_trip(**options)).ops == {"Identity": 1}


@pytest.mark.parametrize(
    "options",
    [{"first": "t, z"}, {"first": "s, w"}, {"code": "int16", "real": "float16"}, {"scale": 1e37}, {"scale": 1e-44}],
    ids=str,
)
def test_round_trip_that_changes_codes_stays(options):
    assert check(round_trip(**options)).ops == {Q: 1, DQ: 1}


@pytest.mark.parametrize("code", ["uint8", "int4", "uint16", "float8e4m3fn", "float8e5m2"])
@pytest.mark.parametrize(("second", "pairs"), [("s", 1), ("t", 2)])
def test_two_pairs(code, second, pairs):
    text = f"""g (float[N,4] x) => (float[N,4] y) <float s = {{0.5}}, float t = {{0.3}}, {code} z = {{0}}>
    {{ a = {Q}(x, s, z)  b = {DQ}(a, s, z)  c = {Q}(b, {second}, z)  y = {DQ}(c, {second}, z) }}"""
    assert check(text).ops == {Q: pairs, DQ: pairs}


@pytest.mark.parametrize(
    ("clamp", "scale", "zero_point", "goes"),
    [
        ("Relu(x)", 0.02, "uint8 z = {0}", True),
        ("Relu(x)", 0.02, "int8 z = {-128}", True),
        ("Relu(x)", 0.5, "uint4 z = {0}", True),
        ("Relu(x)", 0.02, "uint8 z = {1}", False),
        ("Relu(x)", -0.02, "uint8 z = {0}", False),
        ("Relu(x)", 0.02, "float8e4m3fn z = {0}", False),
        ("Clip(x, low, high)", 2 / 255, "uint8 z = {0}", True),
        ("Clip(x, low, quantized)", 2 / 255, "uint8 z = {0}", True),
        ("Clip(x, , high)", 0.004, "float8e4m3fn z = {0}", True),
        ("Clip(x, , high)", 0.005, "float8e4m3fn z = {0}", False),
        ("Clip(x, , high)", 0.01, "uint8 z = {100}", True),
        ("Clip(x, low, high)", 2 / 254, "uint8 z = {0}", False),
        ("Clip(x, low, free)", 2 / 255, "uint8 z = {0}", False),
    ],
)
def test_clamp_before_q(clamp, scale, zero_point, goes):
    text = f"""g (float[N,64] x, float free) => (float[N,64] y)
    <float s = {{{scale}}}, {zero_point}, float low = {{0}}, float high = {{2}}, uint8 one = {{1}}>
    {{ quantized = {DQ}(one, high)  c = {clamp}  q = {Q}(c, s, z)  y = {DQ}(q, s, z) }}"""
    assert ("clamp_before_q" in check(text).fired) == goes


@pytest.mark.parametrize(("zero_point", "left"), [(0, 0), (1, 1)])
def test_clamp_before_several_qs(zero_point, left):
    text = f"""g (float[8] x) => (uint8[8] a, uint16[8] b) <float s = {{0.1}}, uint16 z = {{{zero_point}}}>
    {{ c = Relu(x)  a = {Q}(c, s)  b = {Q}(c, s, z) }}"""
    assert check(text).ops["Relu"] == left


def test_clamp_with_another_reader_stays():
    text = f"""g (float[8] x) => (uint8[8] y, float[8] c) <float s = {{0.1}}> {{ c = Relu(x)  y = {Q}(c, s) }}"""
    assert check(text).ops["Relu"] == 1


def where(number, code="uint8", branches="d, k", form="float", domain=""):
    return f"""g (bool[N,8] c, float[N,8] x) => (float[N,8] y)
    <float s = {{0.25}}, {code} z = {{3}}, {form} k = {{{number}}}>
    {{ q = {domain}{Q}(x, s, z)  d = {domain}{DQ}(q, s, z)  w = Where(c, {branches})
       r = {domain}{Q}(w, s, z)  y = {domain}{DQ}(r, s, z) }}"""


@pytest.mark.parametrize("code", ["uint8", "int8", "uint16", "uint4"])
@pytest.mark.parametrize("number", [0, 0.5, 0.3, -20.1, -3.4028234e38])
def test_where_scalar_gets_a_dq(number, code):
    assert check(where(number, code)).ops[DQ] == 3


def test_where_scalar_takes_the_domain_of_the_other_branch():
    outcome = check(where(-7.7, "uint16", "k, d", "float[1]", "com.microsoft."), opset=17)
    assert [node.domain for node in outcome.model.graph.node if node.op_type == DQ] == ["com.microsoft"] * 3


@pytest.mark.parametrize("text", [where("-inf"), where("nan"), where("1,2,3,4,5,6,7,8", form="float[8]")])
def test_where_constant_that_no_code_gives_stays(text):
    assert check(text).ops[DQ] == 2


@pytest.mark.parametrize(
    ("call", "code", "sizes", "goes"),
    [
        ("Mul(k, a)", 7, "", True),
        ("Sub(a, k)", 3, "[1]", True),
        ("Sub(k, a)", 3, "", False),
        ("Mul(a, k)", 8, "", False),
    ],
)
def test_neutral_operand_goes_with_its_pair(call, code, sizes, goes):
    text = f"""g (uint8[N,4] x) => (uint8[N,4] y) <float s = {{0.25}}, uint8 z = {{3}}, uint8{sizes} c = {{{code}}}>
    {{ a = {DQ}(x, s, z)  k = {DQ}(c, s, z)  b = {call}  y = {Q}(b, s, z) }}"""
    assert (check(text).ops == {"Identity": 1}) == goes


def test_neutral_operand_that_broadcasts_stays():
    text = f"""g (float[4] x) => (float[2,4] y) <float s = {{0.25}}, uint8[2,1] c = {{0, 0}}>
    {{ k = {DQ}(c, s)  y = Add(x, k) }}"""
    assert check(text).ops["Add"] == 1


@pytest.mark.parametrize(("before", "after"), [("ss", "s"), ("s", "ss")])
def test_where_with_scales_per_axis_stays(before, after):
    text = f"""g (bool[3,2] c, uint8[3,2] x) => (uint8[3,2] y) <float s = {{0.5}}, float[2] ss = {{1, 2}}>
    {{ d = {DQ}(x, {before})  w = Where(c, d, s)  y = {Q}(w, {after}) }}"""
    assert not check(text).fired


@pytest.mark.parametrize(("scale_bits", "pairs"), [(0x2E66, 1), (0x1000, 2)])
def test_float8_codes_survive_a_float16_scale_unless_they_underflow(scale_bits, pairs):
    text = f"""g (float16[N,64] x) => (float16[N,64] y) <float16 s = {{{scale_bits}}}, float8e4m3fn z = {{0}}>
    {{ q = {Q}(x, s, z)  d = {DQ}(q, s, z)  r = {Q}(d, s, z)  y = {DQ}(r, s, z) }}"""
    assert check(text).ops[Q] == pairs


def test_a_quantized_zero_is_still_added_in_front_of_a_division():
    text = """g (float[2] x) => (float[2] y) <uint8 code = {0}, float scale = {0.5}> {
        zero = DequantizeLinear(code, scale)  sum = Add(x, zero)  y = Reciprocal(sum) }"""
    assert check(text, feeds={"x": np.float32([-0.0, 0.0])}).ops["Add"] == 1


@pytest.mark.parametrize(
    ("code", "scale", "tests"), [("uint8", 0.1, 0), ("float8e4m3fn", 0.1, 1), ("uint8", "inf", 1)], ids=str
)
@pytest.mark.parametrize("rows", ["N", "2"])
def test_a_nan_guard_goes_where_codes_cannot_be_nan(code, scale, tests, rows):
    text = f"""g (float[{rows},4] x) => (float[{rows},4] y) <float s = {{{scale}}}, float one = {{1}}, {code} z = {{0}}>
    {{ q = {Q}(x, s, z)  d = {DQ}(q, s, z)  bad = IsNaN(d)  y = Where(bad, one, d) }}"""
    ops = check(text).ops
    assert ops["IsNaN"] == ops["Where"] == tests and not ops["Expand"]
