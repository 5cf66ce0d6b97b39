"""What NNCF, AIMET and Quark leave: activations with many scales, mixed types, and graphs that are partly float."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.command import with_weights
from tests.support import check, parse, rewrite
from tests.targets.models import placement

HTP = {"target": "qnn-htp"}
SMALL = {path.stem: path for path in sorted((Path(__file__).parents[1] / "htp").glob("*.onnxtxt"))}
CONSTANTS = """
    float s = {0.05}, uint8 z = {128}, int8 zs = {0}, float t = {0.1}, float s16 = {0.0002}, uint16 z16 = {32768},
    int16 zs16 = {-5}, float[2] cs = {0.02, 0.06}, uint8[2] cz = {128, 128}, uint8[2] odd = {3, 200},
    int8[2,2] m = {90, -35, 12, 127}, uint8[2,2] um = {218, 0, 140, 255}, float[2] ws = {0.01, 0.004},
    int8[2] wz = {0, 0}, int8[2,1,1,1] depthwise = {90, -35}, float[2] bias = {0.3, -1}, int32[2] b = {900, -4000},
    int64 two = {2}, float ms = {0.01},
    float bs = {0.0005}, int8[2,4] table = {1, 20, -70, 127, 5, 90, -128, 33}, float[1,4] blocks = {0.01,0.02,0.03,0.04}
"""
MATRIX, IMAGE = "float[16,2] x", "float[1,2,4,4] x"


def pair(source, result, parameters="s, z", axis=""):
    return f"""{result}_q = QuantizeLinear{axis}({source}, {parameters})
        {result} = DequantizeLinear{axis}({result}_q, {parameters}) """


def graph(body, inputs=MATRIX):
    return parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {body} }}")


def product(weight="m, ws, wz", before="s, z", after="t, z"):
    body = pair("x", "a", before) + f"w = DequantizeLinear({weight}) "
    return graph(body + ("p = MatMul(a, w) " + pair("p", "y", after) if after else "y = MatMul(a, w)"))


# For each: the model, a rule that it needs, and the least dB.
CASES = {
    "int16": (
        graph(pair("x", "a", "s16, zs16") + "y = Abs(a)"),
        "int16_to_uint16",
        None,
    ),
    "a scale for each channel": (graph(pair("x", "a", "cs, cz") + "y = Abs(a)"), "one_scale_for_activation", 100),
    "and a zero point": (graph(pair("x", "a", "cs, odd") + "y = Abs(a)"), "one_scale_for_activation", 100),
    "and a depthwise Conv": (
        graph(
            pair("x", "a", "cs, cz")
            + "w = DequantizeLinear<axis=0>(depthwise, ws, wz) c = Conv<group=2>(a, w, bias) "
            + pair("c", "y"),
            IMAGE,
        ),
        "channel_factors_into_scales",
        45,
    ),
    "signed to unsigned": (product(before="s, zs"), "match_code_types", 100),
    "8 bits to 16": (product(after="s16, z16"), "match_code_types", 100),
    "unsigned weight": (product("um, ms, z", "s, zs", "t, zs"), "match_code_types", 100),
    "weight with zero points": (product("um, ws, cz"), "symmetric_weight_codes", None),
    "whose codes do not fit": (product("um, ws, odd"), "factor_out_scales", 45),
    "no Q": (product(after=None), "quantize_product_result", 70),
    "no Q, in 16 bits": (product(before="s16, z16", after=None), "factor_out_scales", 100),
    "no DQ": (graph("w = DequantizeLinear(m, ws, wz) y = MatMul(x, w)"), "factor_out_scales", 100),
    "blocks": (
        graph("w = DequantizeLinear<axis=0, block_size=2>(table, blocks) y = MatMul(x, w)"),
        "factor_out_scales",
        100,
    ),
    "a table's rows": (
        graph("w = DequantizeLinear<axis=0>(table, ws, wz) n = Mod(i, two) y = Gather(w, n)", "int64[3] i"),
        "factor_out_scales",
        100,
    ),
    "Q behind the bias": (
        graph(
            pair("x", "a") + "w = DequantizeLinear(m, ws, wz) p = MatMul(a, w) r = Add(p, bias) " + pair("r", "y"),
            "float[2,8,2] x",
        ),
        "biased_matmul_to_gemm",
        45,
    ),
    "int32 bias in float": (graph("c = DequantizeLinear(b, bs) y = Add(x, c)"), "dequantize_float_weights", 100),
}


@pytest.mark.parametrize("name", CASES)
def test_each_comes_out_whole_and_no_weight_becomes_a_float(name):
    before, rule, min_db = CASES[name]
    after = check(before, min_db=min_db, **HTP)
    assert after.fired[rule] and placement(after.model).is_all_on_npu
    floats = [tensor for tensor in after.model.graph.initializer if tensor.data_type == tensor.FLOAT]
    assert all(sum(size > 1 for size in tensor.dims) <= 1 for tensor in floats)


def test_a_product_in_float16_is_warned_of():
    assert "only in float16" in rewrite(CASES["no DQ"][0], **HTP).journal.warnings[0]


@pytest.mark.parametrize("name", SMALL)
def test_each_small_model_is_predicted_whole(name):
    after = check(onnx.parser.parse_model(SMALL[name].read_text()), min_db=45, **HTP)
    assert placement(after.model).is_all_on_npu and not after.journal.warnings
    assert not after.ops["Mish"] and not after.ops["Reciprocal"] and not after.ops["Log"]


def test_a_resize_that_the_default_target_has_turned_is_turned_back():
    after = rewrite(onnx.parser.parse_model(SMALL["channels_last_resize"].read_text())).model
    assert placement(rewrite(after, **HTP).model).is_all_on_npu


def test_factors_that_differ_within_the_batch_stay_a_mul():
    text = """g (float[2,2,3,3] x) => (float[2,2,3,3] y)
    <float s = {0.1}, uint8 z = {128}, int8[2,1,1,1] w = {3, 4}, int8 wz = {0}, float[2,2,1,1] f = {1, 2, 3, 4}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  m = Mul(d, f)
        k = DequantizeLinear(w, s, wz)  y = Conv<group = 2>(m, k) }"""
    assert not check(text, target="qnn-htp").fired["channel_factors_into_scales"]


@pytest.mark.parametrize(("factor", "is_turned"), [(1, True), (0.5, False)])
def test_a_tied_embedding_that_is_quantized_twice_is_stored_once_and_multiplied_as_codes(factor, is_turned):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.001, 0.01, 2048).astype(np.float32)
    text = f"""g (int64[1,2] i, float[1,64] x) => (e, y) <{CONSTANTS}> {{
        d = DequantizeLinear<axis=0>(words, each, zeros) e = Gather(d, i) turned = Transpose(d)
        {pair("turned", "w", "again, zeros")} {pair("x", "a")} y = MatMul(a, w) }}"""
    arrays = {"words": rng.integers(-127, 128, (2048, 64), np.int8), "zeros": np.zeros(2048, np.int8)}
    after = check(with_weights(text, each=scales, again=scales * np.float32(factor), **arrays), min_db=35, **HTP)
    assert after.fired["transpose_tied_table"] == after.fired["quantize_product_result"] == is_turned
    assert placement(after.model).is_all_on_npu
    assert sum(len(tensor.raw_data) >= 2048 * 64 for tensor in after.model.graph.initializer) == 1
