"""Models on which int8 for the CPU, or int4, would lose more than precision, with all optimizations on."""

import numpy as np
import onnx
import pytest

from tests.precision.models import model, noise_samples, normal, quantized
from tests.precision.test_cpu import accuracy, as_users_run, int8, products

PRECISIONS = ["int8", "int4"]
IMAGES = noise_samples(1, 32, 11, 12, count=4)
ROWS = noise_samples(48, 128, count=16)


def between_convs(middle, **constants):
    text = f"""g (float[1,32,H,W] x) => (float[1,32,?,?] y) {{
        a = Conv<pads=[2,2,2,2]>(x, u)  {middle}  y = Conv<pads=[2,2,2,2]>(b, v)
    }}"""
    return model(text, u=(32, 32, 5, 5), v=(32, 32, 5, 5), **constants)


@pytest.mark.parametrize(
    ("target", "attributes"),
    [("ort-cpu", "ceil_mode=1, count_include_pad=1"), ("ort-cpu", "dilations=[1,1]"), ("generic", "dilations=[2,1]")],
)
def test_a_pool_that_the_integer_kernel_would_misread(target, attributes):
    original = between_convs(f"b = AveragePool<kernel_shape=[3,3], strides=[2,2], {attributes}>(a)")
    result = int8(original, IMAGES, target=target)
    feeds = {"x": normal(1, 32, 12, 12)}
    assert result.nodes("QuantizeLinear") and accuracy(result, feeds) > result.decibels([feeds]) - 3 > 20


@pytest.mark.parametrize(
    ("resize", "constants"),
    [
        ("<axes=[3,2]>(a, , s)", {"s": np.float32([2, 3])}),
        ("<axes=[-1]>(a, , , s)", {"s": np.int64([17])}),
        (
            '<axes=[3,2], mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(a, roi, , s)',
            {"roi": np.float32([0.1, 0.3, 0.8, 0.9]), "s": np.int64([9, 14])},
        ),
    ],
)
def test_a_resize_that_names_its_axes(resize, constants):
    result = int8(between_convs(f"b = Resize{resize}", **constants), IMAGES)
    assert result.nodes("QuantizeLinear") and accuracy(result, {"x": normal(1, 32, 9, 10)}) > 26


def test_the_runtime_quantizes_no_weight_that_stays_in_float():
    """It would give the quiet channel's weights the step of the loud one, which leaves nothing of them."""
    weight = normal(32, 32, 1, 1)
    weight[0] *= 1000
    original = between_convs("b = ConvTranspose(a, w)", w=weight)
    first = next(tensor for tensor in original.graph.initializer if tensor.name == "u")
    first.CopyFrom(onnx.numpy_helper.from_array(normal(32, 32, 5, 5) * (np.arange(32) > 0)[:, None, None, None], "u"))
    result = int8(original, IMAGES)
    assert result.nodes("QuantizeLinear") and accuracy(result, {"x": normal(1, 32, 9, 10)}) > 26


def filter_bank(ending):
    text = f"g (float[N,128] x) => (float[N,128] y) {{ p = Mul(x, x)  m = MatMul(p, bank)  {ending} }}"
    return model(text, bank=np.maximum(normal(128, 128), 0), guard=np.float32(1e-6))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("ending", ["a = Add(m, guard)  y = Log(a)", "y = Sqrt(m)"])
def test_a_filter_bank_in_front_of_a_log_or_a_root_stays(precision, ending):
    assert "filter bank" in quantized(filter_bank(ending), ROWS[:4], precision, "ort-cpu").in_float["MatMul"]


def test_a_sum_of_powers_keeps_its_sign():
    result = int8(filter_bank("y = Identity(m)"), ROWS[:4])
    assert products(result) and not as_users_run(result.model, {"x": np.zeros((1, 128), np.float32)}).any()
    assert as_users_run(result.model, {"x": np.eye(128, dtype=np.float32)}).min() == 0


@pytest.mark.parametrize("target", ["ort-cpu", "generic"])
def test_a_block_of_zeros_hides_a_loud_input(target):
    weight, x = normal(128, 64), normal(8, 128)
    weight[:32], x[:, :32] = 0, 1e8 * np.abs(x[:, :32])
    original = model("g (float[N,128] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weight)
    assert accuracy(quantized(original, (), "int4", target), {"x": x}) > 19


def test_a_state_that_is_0_on_every_sample_gets_no_range():
    text = """g (float[N,128] x, float[N,128] h) => (float[N,128] y) {
        a = MatMul(x, w)  b = MatMul(h, v)  y = Add(a, b)
    }"""
    result = int8(model(text, w=(128, 128), v=(128, 128)), [row | {"h": 0 * row["x"]} for row in ROWS])
    assert len(products(result)) == 1 and accuracy(result, {"x": normal(9, 128), "h": normal(9, 128, seed=1)}) > 30


@pytest.mark.parametrize("precision", PRECISIONS)
def test_tiny_results_overflow_no_gradient(precision):
    original = model("g (float[N,128] x) => (float[N,128] y) { y = MatMul(x, w) }", w=normal(128, 128, size=1e-25))
    assert quantized(original, ROWS[:4], precision, "ort-cpu").report["precision"]["db"] > 19


def branches():
    text = """g (float[N,128] x, bool c) => (float[N,128] y) {
        a = MatMul(x, w)
        y = If(c) <then_branch = t () => (float[N,128] p) { p = MatMul(a, w) },
                   else_branch = e () => (float[N,128] q) { q = MatMul(a, doubled) }>
    }"""
    return model(text, w=normal(128, 128), doubled=2 * normal(128, 128))


def test_blocked_dqs_for_subgraphs_load():
    result = quantized(branches(), (), "int4", "generic")
    assert all(accuracy(result, {"x": normal(9, 128), "c": np.array(c)}) > 16 for c in (True, False))


def test_a_product_that_only_subgraphs_read_is_seen():
    assert products(int8(branches(), [row | {"c": np.array(True)} for row in ROWS[:4]]))


def test_a_product_behind_a_function_is_seen():
    text = """<ir_version: 10, opset_import: ["" : 21, "my" : 1]>
    g (float[N,128] x) => (float[N,128] y) { a = my.Wave(x)  y = MatMul(a, w) }
    <domain: "my", opset_import: ["" : 21]> Wave (p) => (q) { q = Sin(p) }"""
    assert products(int8(model(text, w=(128, 128)), ROWS[:4]))


def test_a_fixed_range_is_not_fitted_to_the_peaks_of_a_gate():
    """A product of two activations has heavy tails, so each channel will exceed its peak on some later input."""
    text = """g (float[N,128] x) => (float[N,128] y) {
        a = MatMul(x, u)  r = Relu(a)  b = MatMul(x, v)  h = Mul(r, b)  y = MatMul(h, w)
    }"""
    original, unseen = model(text, u=(128, 256), v=(128, 256), w=(256, 128)), {"x": normal(400, 128)}
    assert accuracy(int8(original, noise_samples(16, 128, count=16)), unseen) > 25


def test_the_report_counts_weights_that_have_no_form_in_int8():
    text = """g (float[9,1,128] x) => (float[9,1,1,128] y) {
        a = MatMul(x, w)  y = RNN<hidden_size=128>(a, forward, recurrent)
    }"""
    result = int8(model(text, w=(128, 128), forward=(1, 128, 128), recurrent=(1, 128, 128)), ())
    assert result.report["precision"]["levels"][-1]["weights"] > 0.66 and "form in int8" in result.in_float["RNN"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_model_without_inputs(precision):
    text = "g () => (float[48,128] y) { x = RandomNormal<shape=[48,128], seed=1.0>()  y = MatMul(x, w) }"
    result = quantized(model(text, w=(128, 128)), (), precision, "ort-cpu", verify=True)
    assert 19 < result.report["precision"]["db"] < 50


def test_large_results_are_not_taken_for_masks():
    original = model("g (float[N,128] x) => (float[N,128] y) { y = MatMul(x, w) }", w=normal(128, 128, size=1e12))
    assert 19 < quantized(original, ROWS[:4], "int4", "ort-cpu").report["precision"]["db"] < 24


def test_a_resize_that_keeps_its_aspect_ratio():
    resize = 'b = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(a, , , s)'
    result = int8(between_convs(resize, s=np.int64([20, 30])), IMAGES)
    assert result.nodes("QuantizeLinear") and accuracy(result, {"x": normal(1, 32, 9, 10)}) > 26


@pytest.mark.parametrize(("count", "opset"), [(0, 13), (8, 21), (16, 21)])
def test_no_padding_spoils_the_other_rows(count, opset):
    text = """g (float[B,S,256] x, bool[B,S,1] keep) => (float[B,S,512] y) <float zero = {0}> {
        a = MatMul(x, w1)  b = Add(a, b1)  c = Relu(b)  d = MatMul(c, w2)  y = Where(keep, d, zero)
    }"""
    keep = (np.arange(48) < 40).reshape(1, 48, 1)
    samples = [{"x": normal(1, 48, 256, seed=seed) * keep, "keep": keep} for seed in range(count)]
    result = int8(model(text, opset, w1=(256, 512), b1=(512,), w2=(512, 512)), samples)
    assert len(result.nodes("MatMulIntegerToFloat")) == 2
    for padding in (0, 1e4, np.nan, -np.inf):
        x = np.where(keep, normal(1, 48, 256, seed=99), np.float32(padding))
        x[0, 0] = 0
        assert accuracy(result, {"x": x, "keep": keep}) > 30


def test_rows_share_a_range_behind_a_norm_if_attention_mixes_them():
    text = """g (float[1,48,128] x, bool[1,1,48] keep) => (float[1,48,128] y) <float low = {-1e4}> {
        n = LayerNormalization(x, gain)  q = MatMul(n, w1)  k = Transpose<perm=[0,2,1]>(n)  s = MatMul(q, k)
        m = Where(keep, s, low)  p = Softmax(m)  a = MatMul(p, x)  y = MatMul(a, w2)
    }"""
    result = int8(model(text, gain=(128,), w1=normal(128, 128, size=0.05), w2=(128, 128)), ())
    assert len(result.nodes("DynamicQuantizeMatMul")) == 2 and not result.nodes("ReduceMax")
