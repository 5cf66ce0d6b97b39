"""`--target ort-cpu --precision int8`, run as its users run it: with all of ONNX Runtime's optimizations on."""

import functools

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from onnx_hone import HoneError
from onnx_hone.precision import saturation
from onnx_hone.report.terminal import headline
from tests.precision.models import model, noise_samples, normal, quantized
from tests.support import decibels, interface, parse, run
from tests.targets.test_ort_cpu import run_by_the_runtime

int8 = functools.partial(quantized, precision="int8", target="ort-cpu")
PRODUCTS = ("DynamicQuantizeMatMul", "MatMulIntegerToFloat")
WIDTH = 128


def as_users_run(proto, feeds):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(proto.SerializeToString(), options).run(None, feeds)[0]


def accuracy(result, feeds):
    return decibels(run(result.original, feeds)[0], as_users_run(result.model, feeds))


def stored(result):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in result.model.graph.initializer}


def products(result):
    return [node for node in result.model.graph.node if node.op_type in PRODUCTS]


def encoder():
    """A table, a norm with two loud channels, two products that share their input, and a third behind them."""
    text = f"""g (int64[B, S] ids) => (float[B, S, {WIDTH}] y) {{
        e = Gather(table, ids)  n = LayerNormalization(e, gain, shift)
        [up] a = MatMul(n, w1)  b = Add(a, b1)  c = Relu(b)  [gate] d = MatMul(n, w2)  f = Sigmoid(d)  h = Mul(c, f)
        [down] y = MatMul(h, w3)
    }}"""
    gain = np.where(np.arange(WIDTH) % 64, 1, 40).astype(np.float32)
    w1, w2 = (normal(WIDTH, 256, seed=seed, size=0.1) / gain[:, None] for seed in (1, 2))
    return model(text, table=(200, WIDTH), gain=gain, shift=(WIDTH,), w1=w1, b1=(256,), w2=w2, w3=(256, WIDTH))


def tokens(seed, shape=(1, 48)):
    return {"ids": np.random.default_rng(seed).integers(0, 200, shape)}


TEXTS = [tokens(seed) for seed in range(16)]


@pytest.fixture(scope="module", params=[TEXTS, ()], ids=["samples", "no samples"])
def encoded(request):
    return int8(encoder(), request.param)


def test_products_become_int8_despite_loud_channels(encoded):
    assert len(products(encoded)) == 3 and accuracy(encoded, tokens(99)) > 30


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 300)])
def test_free_sizes_stay_free(encoded, shape):
    assert interface(encoded.model) == interface(encoded.original)
    assert accuracy(encoded, tokens(99, shape)) > 28


@pytest.mark.parametrize("shape", [(0, 4), (2, 0)])
def test_an_empty_input_runs(encoded, shape):
    assert as_users_run(encoded.model, tokens(0, shape)).shape == (*shape, WIDTH)


def test_a_table_shrinks(encoded):
    assert [array.dtype for array in stored(encoded).values() if array.shape == (200, WIDTH)] == [np.int8]
    assert encoded.model.ByteSize() < 0.32 * encoded.original.ByteSize()


def test_the_figure_says_whether_its_inputs_were_made_up(encoded):
    is_made_up = encoded.report["precision"]["made_up"]
    assert ("made-up inputs" if is_made_up else "4 held-out samples") in headline(encoded.report)
    assert any("made-up inputs" in warning for warning in encoded.report["warnings"]) == is_made_up


def worst_pair(terms):
    """The greatest magnitude that VPMADDUBSW can meet in codes given as [term, output]."""
    pairs = np.pad(terms.astype(np.int64), [(0, len(terms) % 2), (0, 0)]).reshape(-1, 2, terms.shape[1])
    return 255 * max(pairs.clip(min=0).sum(1).max(), -pairs.clip(max=0).sum(1).min())


def test_no_pair_of_products_exceeds_16_bits(encoded):
    assert all(worst_pair(stored(encoded)[node.input[1]]) < 2**15 for node in products(encoded))


@pytest.mark.parametrize(("shape", "axis"), [((7, 5), 1), ((8, 5), 1), ((4, 3, 3, 3), 0), ((4, 6, 2), 0)])
def test_codes_give_way_only_where_a_pair_is_too_large(shape, axis):
    codes = np.random.default_rng(0).integers(-127, 128, shape).astype(np.int16)
    bounded = saturation.within_bound(codes, axis)
    terms = bounded if axis else np.moveaxis(bounded, 1, -1).reshape(shape[0], -1).T
    assert worst_pair(terms) < 2**15 and (bounded != codes).any()
    np.testing.assert_array_equal(saturation.within_bound(bounded, axis), bounded)


def test_weights_of_one_sign_meet_the_greatest_input():
    """Full-range weights would lose half of each sum on x86 without VNNI."""
    weight = 1 + normal(257, 256, size=0.01)
    result = int8(model("g (float[32,257] x) => (float[32,256] y) { y = MatMul(x, w) }", w=weight), ())
    assert products(result) and accuracy(result, {"x": np.ones((32, 257), np.float32)}) > 40


def convnet():
    text = """g (float[B,32,H,W] x) => (float[B,64,?,?] y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, w2, b2)
        d = Add(c, b)  y = Relu(d)
    }"""
    return model(text, w1=(64, 32, 3, 3), b1=(64,), w2=normal(64, 64, 3, 3, size=0.05), b2=(64,))


def test_convs_become_static_units_within_the_bound():
    result = int8(convnet(), noise_samples(1, 32, 12, 12, count=8))
    weights = [array for array in stored(result).values() if array.ndim == 4 and array.dtype == np.int8]
    assert len(weights) == 2
    assert all(worst_pair(np.moveaxis(weight, 1, -1).reshape(64, -1).T) < 2**15 for weight in weights)
    assert accuracy(result, {"x": normal(2, 32, 9, 17)}) > 28


@pytest.mark.parametrize("middle", ["b = Relu(a)  c = MaxPool{}(b)", "b = MaxPool{}(a)  c = Relu(b)"])
def test_a_pool_behind_a_float_conv_stays_in_float(middle, tmp_path):
    text = f"""g (float[1,3,32,32] x) => (float[1,64,12,12] y) {{
        [stem] a = Conv(x, w1)  {middle.format("<kernel_shape=[2,2], strides=[2,2]>")}  d = Conv(c, w2)  y = Conv(d, w3)
    }}"""
    original = model(text, w1=(64, 3, 1, 1), w2=(64, 64, 3, 3), w3=(64, 64, 3, 3))
    result = int8(original, noise_samples(1, 3, 32, 32, count=8), keep_float=["stem"])
    ran = list(run_by_the_runtime(result.model, tmp_path))
    assert "QLinearConv" in ran and ran.index("MaxPool") < ran.index("QuantizeLinear")
    assert accuracy(result, {"x": normal(1, 3, 32, 32, seed=99)}) > 28


def test_without_samples_convs_stay_in_float():
    result = int8(convnet(), (), dims={"H": 8, "W": 8})
    assert result.in_float == {"Conv": "its ranges need --sample"} and not result.nodes("QuantizeLinear")


def test_keep_float_spares_a_product():
    result = int8(encoder(), TEXTS, keep_float=["down"])
    assert len(products(result)) == 2 and list(result.in_float.values()) == ["--keep-float names it"]


def test_a_goal_is_met_with_as_little_float_as_it_takes():
    text = """g (float[N,128] x) => (float[N,128] y) {
        a = MatMul(x, w1)  b = Relu(a)  c = MatMul(b, w2)  d = Relu(c)
        e = MatMul(d, w3)  f = Relu(e)  y = MatMul(f, w4)
    }"""
    layers, samples = model(text, **{f"w{n}": (128, 128) for n in (1, 2, 3, 4)}), noise_samples(48, 128, count=8)
    goal = int8(layers, samples).report["precision"]["db"] + 2
    result = int8(layers, samples, min_db=goal)
    assert 0 < len(products(result)) < 4 and accuracy(result, {"x": normal(200, 128)}) > goal - 0.5


def test_a_goal_that_leaves_all_in_float_is_warned_of():
    assert "--min-db 90 leaves" in int8(encoder(), TEXTS[:8], min_db=90).report["warnings"][0]


def test_a_bfloat16_input_is_refused_with_the_next_step():
    with pytest.raises(HoneError, match=r"bfloat16 input 'x'\. Run --precision float32"):
        int8(parse("g (bfloat16[4,8] x) => (float[4,8] y) { f = Cast<to = 1>(x) y = Abs(f) }"), [])


@pytest.mark.parametrize("samples", [(), noise_samples(4, 8)], ids=["no samples", "samples"])
def test_a_model_that_does_not_run_is_an_error(samples):
    header = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]>'
    with pytest.raises(HoneError, match=r"(does not run|needs a model that runs).*Mystery"):
        int8(parse(header + "g (float[4,8] x) => (float[4,8] y) { y = my.Mystery(x) }"), samples)
