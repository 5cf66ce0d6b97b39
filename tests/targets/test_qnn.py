import numpy as np
import onnx
import pytest

from onnx_hone.errors import HoneError
from tests.support import check, decibels, parse, rewrite, run, trials
from tests.targets.models import (
    ERF_GELU,
    ISLAND,
    L2_NORM,
    LAYER_NORM,
    REFUSED,
    RMS_NORM,
    TAKEN,
    TANH_GELU,
    model,
    placement,
    quantized,
)

HTP = {"target": "qnn-htp"}


def operators(outcome):
    return {name: count for name, count in outcome.ops.items() if not name.endswith("Linear")}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_refused_is_mended(name):
    before = quantized(REFUSED[name])
    assert placement(before).cpu_nodes
    assert placement(check(before, min_db=50, **HTP).model).is_all_on_npu


@pytest.mark.parametrize("name", TAKEN)
def test_what_is_taken_stays_so(name):
    assert placement(check(quantized(TAKEN[name]), min_db=50, **HTP).model).is_all_on_npu


@pytest.mark.parametrize("name", REFUSED)
def test_float_models_are_mended_too(name):
    is_approximated = name == "lone_erf"
    assert placement(check(REFUSED[name], min_db=60 if is_approximated else None, **HTP).model).is_all_on_npu


@pytest.mark.parametrize("code_type", [np.uint8, np.int8, np.uint16])
@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("erf_gelu", {"Gelu": 1}),
        ("erf_gelu_17", {"Gelu": 1}),
        ("tanh_gelu", {"Gelu": 1}),
        ("tanh_gelu_17", {"Gelu": 1}),
        ("layer_norm", {"LayerNormalization": 1}),
        ("rms_norm", {"LpNormalization": 1, "Mul": 1}),
        ("rms_norm_23", {"RMSNormalization": 1}),
        ("l2_norm", {"LpNormalization": 1}),
    ],
)
def test_fusion_is_as_close_to_the_float_model(name, left, code_type):
    original = (REFUSED | TAKEN)[name]
    before = quantized(original, code_type)
    outcome = check(before, min_db=20, **HTP)
    assert operators(outcome) == left
    sample = next(trials(original))
    wanted, old, new = (run(each, sample)[0] for each in (original, before, outcome.model))
    assert decibels(wanted, new) > min(decibels(wanted, old) - 1, 70)


def with_clamp(body, value, clamp="Relu({})"):
    """The body with a clamp behind one value."""
    head, _, tail = body.partition(f" {value} = ")
    operation, _, rest = tail.partition(")")
    return f"{head} raw = {operation}) {value} = {clamp.format('raw')} {rest}"


@pytest.mark.parametrize(
    ("body", "value", "clamp"),
    [
        (ERF_GELU, "e", "Relu({})"),
        (ERF_GELU, "e", "Clip({}, , half)"),
        (" " + ERF_GELU, "d", "Clip({}, , half)"),
        (TANH_GELU, "u", "Relu({})"),
        (LAYER_NORM, "c", "Relu({})"),
        (LAYER_NORM, "n", "Relu({})"),
        (LAYER_NORM, "s", "Relu({})"),
        (RMS_NORM, "n", "Relu({})"),
    ],
)
def test_a_clamp_that_a_q_stands_for_is_kept(body, value, clamp):
    before = quantized(model(with_clamp(body, value, clamp)), dropped=[value])
    assert "Gelu" not in check(before, min_db=50, **HTP).ops


@pytest.mark.parametrize(
    "body",
    [
        ERF_GELU.replace("root2", "almost"),
        TANH_GELU.replace("three", "two"),
        LAYER_NORM.replace("c = Sub(x, m)", "c = Add(x, m)").replace("Pow(c, two)", "Abs(c)"),
        LAYER_NORM.replace("last", "middle"),
        RMS_NORM.replace("tiny", "one"),
        L2_NORM.replace("tiny", "three"),
    ],
)
def test_what_only_resembles_a_pattern_is_not_fused(body):
    before = quantized(model(body, constants="float almost = {1.42}, int64[1] middle = {1}"))
    assert not [name for name in check(before, min_db=50, **HTP).fired if name.startswith("fuse")]


def test_a_value_inside_a_chain_may_be_an_output():
    assert check(quantized(model(LAYER_NORM, outputs="y, c, n")), min_db=50, **HTP).ops["LayerNormalization"] == 1


def test_a_scale_along_another_axis_stays_a_mul():
    before = quantized(model(LAYER_NORM.replace("gamma", "rows"), constants="float[4,1,1] rows = {1, 2, 3, 4}"))
    assert operators(check(before, min_db=50, **HTP)) == {"LayerNormalization": 1, "Mul": 1, "Add": 1}


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, beta)",
        "y = Pow(x, three)",
        "b = Greater(x, zero) y = Where(b, gamma, half)",
        "y = LayerNormalization(x, gamma, beta)",
        "y = MatMul(x, gamma)",
    ],
)
def test_float_constants_are_quantized(body):
    before = quantized(model(body), in_float=["beta", "gamma", "three", "half", "zero"])
    outcome = check(before, min_db=35, **HTP)
    assert all(np.prod(t.dims) == 1 for t in outcome.model.graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
    assert outcome.journal.exactness == "lossy"


def test_a_constant_that_one_scale_would_ruin_stays_float():
    wide = model("s = Add(x, w) y = Relu(s)", "float[64,2] x", "float[2] w = {0.3, -1e6}")
    assert "quantize_operands" not in check(quantized(wide, dropped=["y"], in_float=["w"]), **HTP).fired


def test_an_island_is_quantized_for_a_chip_without_float16():
    assert len(placement(ISLAND, soc="QCS6490").cpu_nodes) == 5
    assert placement(check(ISLAND, min_db=45, soc="qcs6490", **HTP).model, soc="QCS6490").is_all_on_npu


def test_an_island_stays_for_a_chip_with_float16():
    assert placement(check(ISLAND, **HTP).model).is_all_on_npu


def test_an_island_without_bounds_stays():
    before = quantized(model("r = Reciprocal(x) y = Tanh(r)"), in_float=["r"])
    assert "quantize_island" not in check(before, soc="QCS6490", **HTP).fired


@pytest.mark.parametrize("body", ["y = LeakyRelu(x)", "n = Neg(x) y = HardSigmoid(n)"])
def test_signed_codes_become_unsigned_where_they_must(body):
    before = quantized(model(body), np.int8)
    assert placement(before).cpu_nodes
    assert placement(check(before, **HTP).model).is_all_on_npu


@pytest.mark.parametrize("body", ["y = MatMul(x, gamma)", "y = LayerNormalization(x, gamma)"])
def test_old_chips_get_8_bit_weights(body):
    before = quantized(model(body))
    assert "16-bit weights" in placement(before, soc="SM8450").cpu_nodes[0].reason
    assert placement(check(before, min_db=35, soc="SM8450", **HTP).model, soc="SM8450").is_all_on_npu


PER_CHANNEL = """g (int64[5] i, float[5,2] x) => (float[5,2] y)
    <int8[3,2] w = {1, -50, 127, 3, 9, -100}, float[3] ws = {0.01, 0.02, 0.005}, float s = {0.001}, uint16 z = {32768},
     int8[2,2] k = {1, 2, 3, 4}, float[2] ks = {0.5, 0.25}, int32[2] b = {7, -9}> {"""


@pytest.mark.parametrize(
    "body",
    [
        "t = DequantizeLinear<axis=0>(w, ws) r = Gather(t, i) q = QuantizeLinear(r, s, z) y = DequantizeLinear(q,s,z)",
        "t = DequantizeLinear(k, ks) c = DequantizeLinear(b, s) y = Gemm(x, t, c)",
    ],
)
def test_a_dq_that_is_refused_outside_of_a_product_unit_goes(body):
    before = parse(PER_CHANNEL + body + "}")
    assert placement(before).cpu_nodes
    assert placement(check(before, **HTP).model).is_all_on_npu


def test_general_rules_make_nothing_that_is_refused():
    sums = model("a = Abs(x) y = ReduceSum(a, last)")
    assert not check(sums, **HTP).fired


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("float[batch,seq,8] x", "'batch', 'seq' are free. Pass --dim batch=N --dim seq=N"),
        ("float[?,3,8] x", "--input-shape x=N,3,8"),
    ],
)
def test_free_dimensions_are_an_error(inputs, message):
    with pytest.raises(HoneError, match=message):
        rewrite(model("y = Relu(x)", inputs), **HTP)


def test_an_unknown_chip_is_an_error():
    with pytest.raises(HoneError, match=r"--soc Z80.*SM8650"):
        rewrite(TAKEN["l2_norm"], soc="Z80", **HTP)


@pytest.mark.parametrize(("body", "count"), [("y = Mul(x, big)", 1), ("y = Clip(x, , big)", 0), ("y = Mul(x, two)", 0)])
def test_a_constant_beyond_float16_is_warned_of(body, count):
    warnings = check(model(body, constants="float big = {1e6}"), **HTP).journal.warnings
    assert sum("'big' (1e+06)" in warning for warning in warnings) == len(warnings) == count


@pytest.mark.parametrize("target", ["generic", "qnn-htp"])
def test_constants_with_different_scales_do_not_share_their_codes(target):
    before = quantized(model("a = Add(x, two) b = Mul(a, half) y = Add(b, again)", constants="float again = {2}"))
    graph = check(before, target=target).model.graph
    stored = {tensor.name for tensor in graph.initializer}
    readings = {
        tuple(node.input) for node in graph.node if node.op_type == "DequantizeLinear" and node.input[0] in stored
    }
    assert len(readings) == len({codes for codes, _, _ in readings}) == 2


@pytest.mark.parametrize("body", [LAYER_NORM, "y = LayerNormalization(x, gamma, beta)"])
def test_the_bias_of_a_normalization_survives_a_coarse_input(body):
    feeds = {"x": np.random.default_rng(0).normal(0, 1000, (4, 16, 8)).astype(np.float32)}
    check(quantized(model(body), np.uint8, [feeds], in_float=["gamma", "beta"]), feeds=feeds, min_db=33, **HTP)


@pytest.mark.parametrize("body", ["a = Softmax(x) y = Log(a)", "e = Exp(x) a = Add(e, one) y = Log(a)"])
def test_eight_bits_are_too_few_for_an_island_before_a_log(body):
    before = quantized(model(body), np.uint8, in_float=["a", "e", "one"])
    assert "quantize_island" not in check(before, min_db=40, soc="QCS6490", **HTP).fired


@pytest.mark.parametrize(
    "island",
    ["a = Mul(d, four) e = Exp(a) r = Tanh(e)", "a = Add(d, mask) r = Softmax(a)", "a = Tan(d) r = Tanh(a)"],
)
def test_an_island_stays_where_its_range_would_swallow_its_values(island):
    text = f"""m (float[2,4] x) => (float[2,4] y) <float s = {{0.03125}}, float t = {{0.0078125}}, uint8 z = {{128}},
        float four = {{4}}, float[4] mask = {{0, 0, 0, -10000}}> {{
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) {island}
        p = QuantizeLinear(r, t, z) y = DequantizeLinear(p, t, z) }}"""
    assert placement(check(text, min_db=30, soc="QCS6490", **HTP).model, soc="QCS6490").cpu_nodes
