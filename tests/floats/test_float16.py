from collections import Counter

import numpy as np
import onnx
import pytest

import onnx_hone
from tests.attention.graphs import attention, with_sizes
from tests.floats.runs import HALF, Halved, halved, model, normal
from tests.support import decibels, parse, run

W = normal(16, 16, scale=0.25)
X = {"x": normal(4, 16, seed=1)}
QKV = {"q": normal(2, 3, 32), "k": normal(2, 5, 32, seed=1), "v": normal(2, 5, 32, seed=2)}


def layers(middle, constants="", inputs="", opset=21, **weights):
    """What makes `b` of `a`, between two products."""
    text = f"""g (float[4, 16] x{inputs}) => (float[4, 16] y) {f"<{constants}>" if constants else ""} {{
        a = MatMul(x, w)  {middle}  y = MatMul(b, v)
    }}"""
    return model(text, opset, **{"w": W, "v": W.T.copy()} | weights)


def test_without_samples_all_is_converted_and_the_report_says_what_that_rests_on():
    result = halved(layers("b = Relu(a)"))
    assert result.is_half("MatMul") and len(result.nodes("Cast")) == 2 and not result.reasons
    assert result.decibels(X) > 55 and "made-up inputs" in result.report["warnings"][0]
    assert all(tensor.data_type == HALF for tensor in result.model.graph.initializer)


def test_the_squares_of_a_norm_stay():
    norm = "s = Mul(a, a)  m = ReduceMean<axes = [1]>(s)  e = Add(m, epsilon)  r = Sqrt(e)  b = Div(a, r)"
    result = halved(layers(norm, "float epsilon = {1e-6}", opset=17))
    assert "normalization" in result.reasons["ReduceMean"] and result.is_half("MatMul")
    assert result.decibels({"x": X["x"] * 1000}) > 55 and result.decibels({"x": X["x"] / 100}) > 50


def test_a_product_that_overflows_is_rescaled():
    result = halved(layers("b = LayerNormalization(a, g)", w=W * 1e5, g=np.ones(16, "f")), [X])
    assert result.is_half("MatMul") and result.decibels(X) > 55
    assert result.report["float16_rescaled"][0]["exponent"] < 0 and "overflow" in result.reasons["LayerNormalization"]


def test_weights_that_vanish_are_rescaled():
    result = halved(layers("b = LayerNormalization<epsilon = 1e-20>(a, g)", w=W * 1e-7, g=np.ones(16, "f")), [X])
    assert result.is_half("MatMul") and result.decibels(X) > 55


def test_a_guard_against_zero_does_what_it_did_though_no_sample_needs_it():
    guarded = "m = Abs(a)  s = ReduceSum(m, one)  e = Add(s, tiny)  b = Div(a, e)"
    result = halved(layers(guarded, "int64[1] one = {1}, float tiny = {1e-9}"), [X])
    assert not result.results({"x": np.zeros((4, 16), "f")})[0].any()


def test_the_logarithm_of_a_small_probability_stays_finite():
    result = halved(layers("p = Softmax(a)  b = Log(p)"), [X])
    assert result.decibels({"x": X["x"] * 10}) > 50


def test_an_exponential_needs_a_sample_or_a_proof():
    softplus = layers("e = Exp(a)  s = Add(e, one)  b = Sqrt(s)", "float one = {1}")
    assert halved(softplus).reasons.keys() >= {"Exp", "Add", "Sqrt"}
    assert not halved(softplus, [X]).reasons


def test_positions_beyond_the_samples_stay_exact():
    rotary = "f = Cast<to = 1>(p)  angles = Mul(f, frequencies)  c = Cos(angles)  b = Mul(a, c)"
    proto = layers(rotary, inputs=", int64[4, 1] p", frequencies=np.geomspace(1, 0.01, 16).astype("f"))
    result = halved(proto, [X | {"p": np.arange(4)[:, None]}])
    assert result.decibels(X | {"p": np.arange(4)[:, None] + 5001}) > 55


def test_what_a_floor_reads_is_not_rounded():
    proto = model("g (float[4, 16] x) => (float[4, 16] y) { a = Floor(x)  y = MatMul(a, w) }", w=W)
    assert halved(proto).decibels({"x": np.full((4, 16), 2.9999, "f")}) > 55


def test_the_border_lies_where_the_tensor_is_smallest():
    text = """g (float[4, 1] x) => (float[4, 1] y) <int64[2] wide = {4, 16}, int64[1] one = {1}> {
        e = Expand(x, wide)  a = MatMul(e, w)  r = Relu(a)  y = ReduceMax(r, one)
    }"""
    result = halved(model(text, w=W))
    assert [node.op_type for node in result.model.graph.node] == [
        "Cast",
        "Expand",
        "MatMul",
        "Relu",
        "ReduceMax",
        "Cast",
    ]


def test_a_lone_node_between_two_that_stay_is_not_worth_its_casts():
    result = halved(layers("s = Sigmoid(a)  n = Neg(s)  b = Tanh(n)"), keep_float=["Sigmoid", "Tanh"])
    assert result.reasons["Sigmoid"] == "--keep-float names it" and "Casts" in result.reasons["Neg"]


def test_the_scales_of_a_resize_stay_float32():
    text = """g (float[1, 4, 4, 4] x) => (float[1, 4, 8, 8] y) <float[4] scales = {1, 1, 2, 2}> {
        a = Conv(x, w)  r = Resize<mode = "linear">(a, "", scales)  y = Conv(r, w)
    }"""
    result = halved(model(text, w=normal(4, 4, 1, 1)))
    assert len(result.nodes("Cast")) == 2 and result.decibels({"x": normal(1, 4, 4, 4)}) > 55


def test_casts_and_constants_that_make_floats_are_converted():
    middle = """f = Cast<to = 1>(m)  s = Shape(n)  c = ConstantOfShape<value = float[1] {0.5}>(s)
        d = Max(f, c)  b = Mul(a, d)"""
    result = halved(layers(middle, inputs=", bool[4, 16] m, bool[4, N] n"))
    assert not result.reasons and len(result.nodes("Cast")) == 3
    assert result.decibels(X | {"m": X["x"] > 0, "n": X["x"] > 0}) > 55


def test_subgraphs_are_converted():
    text = """g (float[4, 16] x, bool c) => (float[4, 16] y) <int64 three = {3}> {
        a = MatMul(x, w)
        y = Loop(three, "", x) <body = b (int64 i, bool go, float[4, 16] h) => (bool on, float[4, 16] next) {
            on = Identity(go)
            next = If(c) <
                then_branch = t () => (float[4, 16] p) { s = Add(h, a)  p = MatMul(s, w) },
                else_branch = e () => (float[4, 16] q) { q = Identity(a) }
            >
        }>
    }"""
    result = halved(model(text, w=W))
    assert result.is_half("MatMul") and all(result.decibels(X | {"c": np.array(c)}) > 50 for c in (True, False))


def test_the_float_parts_of_an_int4_model():
    product = "b = com.microsoft.MatMulNBits<K = 16, N = 16, bits = 4, block_size = 16>(a, codes, scales)"
    codes = np.random.default_rng(0).integers(0, 256, (16, 1, 8), np.uint8)
    result = halved(layers(product, codes=codes, scales=np.full(16, 0.05, "f")))
    assert result.is_half("MatMulNBits") and result.decibels(X) > 50


@pytest.mark.parametrize("target", ["generic", "ort-gpu"])
def test_a_mask_is_brought_into_range_and_a_hidden_row_stays_even(target):
    masking = "wide = Unsqueeze(m, middle)  b = Where(wide, zero, lowest)  masked = Add(scores, b)"
    result = halved(parse(with_sizes(attention(masking, "bool[B, T] m"), B=2, S=3, T=5)), target=target)
    assert result.reasons.keys().isdisjoint(["Add", "Softmax", "MultiHeadAttention"])
    assert result.decibels(QKV | {"m": np.array([[0] * 5, [1, 1, 0, 1, 0]], bool)}) > 55


@pytest.mark.parametrize("target", ["generic", "ort-gpu"])
def test_a_mask_that_is_an_input_may_hold_the_lowest_number(target):
    result = halved(
        parse(with_sizes(attention("masked = Add(scores, m)", "float[S, T] m"), B=1, S=2, T=2)), target=target
    )
    feeds = {"q": normal(1, 2, 32), "k": normal(1, 2, 32, seed=1), "v": normal(1, 2, 32, seed=2)}
    assert result.decibels(feeds | {"m": np.array([[1, 1], [0, 1]], "f") * np.finfo("f").min}) > 55


@pytest.mark.parametrize(
    ("level", "target", "opset"),
    [("-3e38", "ort-gpu", 21), ("-1e4", "generic", 21), ("-1e6", "generic", 21), ("-1e6", "generic", 23)],
)
def test_a_row_that_one_head_hides_gives_what_it_gave(level, target, opset):
    """That is an even mix under a mask that absorbs the scores, and their Softmax under one that shifts them."""
    text = attention("b = Where(m, zero, c)  masked = Add(scores, b)", "bool[4, S, T] m", f"float c = {{{level}}}")
    mask = np.ones((4, 3, 5), bool)
    mask[1, 1] = mask[2, :, 3] = False
    result = halved(parse(with_sizes(text, B=2, S=3, T=5), opset), target=target)
    assert result.reasons.keys().isdisjoint(["Softmax", "Attention", "MultiHeadAttention"])
    assert result.decibels(QKV | {"m": mask}) > 50


def test_a_fused_attention_is_converted_though_no_sample_has_padding():
    masking = "f = Cast<to = 1>(m)  h = Sub(one, f)  b = Mul(h, lowest)  masked = Add(scores, b)"
    proto = parse(with_sizes(attention(masking, "int64[T] m", "float one = {1}"), B=2, S=3, T=5))
    result = halved(proto, [QKV | {"m": np.ones(5, np.int64)}], target="ort-gpu")
    assert result.nodes("MultiHeadAttention") and "MultiHeadAttention" not in result.reasons
    assert result.decibels(QKV | {"m": np.array([1, 1, 0, 1, 0])}) > 55


@pytest.mark.parametrize("level", ["-3e38", "-1e4"])
def test_the_report_lists_a_mask_that_layers_share_once(level):
    layer = """t{0} = Transpose<perm = [0, 2, 1]>(x{0})  s{0} = MatMul(x{0}, t{0})  a{0} = Add(s{0}, bias)
        p{0} = Softmax(a{0})  x{1} = MatMul(p{0}, x{0})"""
    text = f"""g (float[2, 3, 32] x0, int64[2, 1, 3] m) => (float[2, 3, 32] x2)
    <float one = {{1}}, float c = {{{level}}}> {{
        f = Cast<to = 1>(m)  h = Sub(one, f)  bias = Mul(h, c)  {layer.format(0, 1)}  {layer.format(1, 2)}
    }}"""
    feeds = {"x0": QKV["q"] / 4, "m": np.array([[[1, 1, 0]], [[0, 0, 0]]])}
    result = halved(parse(text), [feeds], target="ort-gpu")
    listed = Counter(node["op"] for node in result.report["precision"]["in_float"])
    assert all(listed[name] == len(result.nodes(name)) > 0 for name in ("Expand", "Max", "ReduceMax"))
    assert len(result.nodes("MultiHeadAttention")) == 2 and result.decibels(feeds) > 40


@pytest.mark.parametrize(("other", "is_step"), [("p", False), ("x", True)])
def test_a_tensor_that_is_compared_with_itself_reaches_no_step(other, is_step):
    """That is how IsNaN is spelled for a back end that lacks it."""
    result = halved(layers(f"p = Softmax(a)  e = Equal(p, {other})  b = Where(e, p, zero)", "float zero = {0}"))
    assert ("step" in result.reasons.get("Softmax", "")) == is_step


def test_a_huge_fill_that_no_sample_uses_stays_finite():
    pooling = "s = Where(m, a, c)  r = ReduceMax(s, one)  e = Sub(s, r)  b = Exp(e)"
    proto = layers(pooling, "float c = {-1e9}, int64[1] one = {1}", ", bool[4, 16] m")
    result = halved(proto, [X | {"m": np.ones((4, 16), bool)}])
    assert result.decibels(X | {"m": np.zeros((4, 16), bool)}) > 55


def test_what_overflows_inside_a_branch_of_a_loop_is_found():
    text = """g (float[4, 16] x, bool c, int64 trips) => (float[4, 16] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[4, 16] h) => (bool on, float[4, 16] next) {
            on = Identity(go)
            next = If(c) <
                then_branch = t () => (float[4, 16] p) { a = MatMul(h, large)  p = LayerNormalization(a, g) },
                else_branch = e () => (float[4, 16] q) { q = MatMul(h, w) }
            >
        }>
    }"""
    samples = [X | {"c": np.array(c), "trips": np.array(trips)} for c, trips in ((True, 2), (False, 1), (True, 0))]
    result = halved(model(text, w=W, large=W * 6e4, g=np.ones(16, "f")), samples)
    assert result.is_half("MatMul") and "overflow" in result.reasons["LayerNormalization"]
    assert all(result.decibels(sample) > 50 for sample in samples)


def test_the_reason_for_an_unfused_attention_is_that_of_the_float_model():
    text = attention("t = Tanh(scores)  b = Where(m, zero, lowest)  masked = Add(t, b)", "bool[S, T] m")
    result = halved(parse(with_sizes(text, B=2, S=3, T=5)), target="ort-gpu")
    assert any("capped by a Tanh" in warning for warning in result.report["warnings"])


@pytest.mark.parametrize("options", [{"target": "ort-gpu"}, {"opset": 23}, {"precision": "float32"}])
def test_a_hidden_row_of_a_float16_model_stays_even(options):
    text = """g (float16[2, 3, 8] q, float16[2, 8, 5] k, float16[2, 5, 8] v, bool[3, 5] m) => (float16[2, 3, 8] y) {
        b = Where(m, zero, lowest)  s = MatMul(q, k)  a = Add(s, b)  p = Softmax(a)  y = MatMul(p, v)
    }"""
    proto = model(text, zero=np.array(0, np.float16), lowest=np.array(-65504, np.float16))
    result = Halved(proto, onnx_hone.optimize(proto, verify=False, **options).to_proto(), {})
    kind = np.float32 if "precision" in options else np.float16
    feeds = {"q": normal(2, 3, 8), "k": normal(2, 8, 5, seed=1), "v": normal(2, 5, 8, seed=2)}
    (y,) = result.results({name: array.astype(kind) for name, array in feeds.items()} | {"m": np.tri(3, 5, -1, bool)})
    assert bool(result.nodes("Softmax")) == ("precision" in options) and decibels(feeds["v"].mean(1), y[:, 0]) > 50


def cancelling():
    """A large offset is added and taken off again, with an operator between that the rules do not see through."""
    return layers("u = Add(a, offset)  r = Abs(u)  b = Sub(r, offset)", offset=np.full(16, 500, "f"))


SAMPLES = [{"x": normal(4, 16, seed=seed)} for seed in range(8)]


def test_nodes_that_lose_too_much_on_the_samples_stay():
    result = halved(cancelling(), SAMPLES)
    assert result.is_half("MatMul") and "40 dB" in result.reasons["Abs"] and result.report["precision"]["db"] > 55


def test_min_db_is_a_goal():
    result = halved(layers("b = Relu(a)"), SAMPLES, min_db=90)
    assert not result.is_half("MatMul") and result.report["precision"]["db"] >= 90
    assert "Abs" not in halved(cancelling(), SAMPLES, min_db=10).reasons


def test_a_model_with_quantized_activations_is_refused():
    proto = layers("q = QuantizeLinear(a, s)  b = DequantizeLinear(q, s)", "float s = {0.1}")
    with pytest.raises(onnx_hone.HoneError, match="activations are quantized"):
        halved(proto)


def test_an_operator_that_the_target_has_only_in_float32_stays():
    result = halved(layers("b = Clip(a, low)", "float low = {-1}", opset=11), [X], target="ort-gpu")
    assert "no float16 kernel" in result.reasons["Clip"]


@pytest.mark.parametrize("kind", [np.float64, np.float16])
def test_float32_converts_everything_inputs_and_outputs_included(kind):
    name, number = ("double", 11) if kind is np.float64 else ("float16", 10)
    text = f"""g ({name}[4, 16] x, bool c) => ({name}[4, 16] y) {{
        f = Cast<to = {number}>(c)  a = MatMul(x, w)
        y = If(c) <then_branch = t () => ({name}[4, 16] p) {{ p = Mul(a, f) }},
                   else_branch = e () => ({name}[4, 16] q) {{ q = Add(a, x) }}>
    }}"""
    proto = model(text, w=W.astype(kind))
    result = onnx_hone.optimize(proto, precision="float32", strict=True, min_db=50)
    converted = result.to_proto()
    onnx.checker.check_model(converted, full_check=True)
    assert name not in onnx.printer.to_text(converted)
    feeds = {"x": X["x"].astype(kind), "c": np.array(True)}
    assert decibels(run(proto, feeds)[0], run(converted, feeds | {"x": feeds["x"].astype("f")})[0]) > 55


def test_float32_keeps_a_mask_finite_and_an_epsilon_above_zero():
    text = """g (double[2] x, bool[2] m) => (double[2] y, double[2] z)
    <double lowest = {-1e308}, double tiny = {1e-300}> {
        w = Where(m, x, lowest)  y = Softmax(w)  e = Add(x, tiny)  z = Div(x, e)
    }"""
    result = onnx_hone.optimize(parse(text), precision="float32")
    y, z = run(result.to_proto(), {"x": np.zeros(2, "f"), "m": np.zeros(2, bool)})
    assert y.tolist() == [0.5, 0.5] and z.tolist() == [0, 0] and "beyond float32" in result.report["warnings"][0]
