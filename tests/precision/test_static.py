"""`--precision int8` and `w8a16`, from a float model to the report."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnx_hone
from tests.precision.models import convnet, model, noise_samples, normal, quantized, texts, transformer

IMAGES, UNSEEN_IMAGES = noise_samples(1, 3, 8, 8), noise_samples(1, 3, 8, 8, start=50)


@pytest.mark.parametrize(
    ("target", "precision", "types", "least_db"),
    [
        ("qnn-htp", "int8", ["uint8", "int8", "int32"], 27),
        ("qnn-htp", "w8a16", ["uint16", "int8", "int32"], 38),
        ("generic", "int8", ["int8", "int8", "float"], 25),
        ("openvino-npu", "int8", ["uint8", "int8", "float"], 27),
        ("openvino-npu", "w8a16", ["float", "int8", "float"], 38),
    ],
)
def test_each_target_gets_its_types(target, precision, types, least_db):
    result = quantized(convnet(), IMAGES, precision, target)
    assert [result.input_types(conv) for conv in result.nodes("Conv")] == [types, types]
    assert result.decibels(UNSEEN_IMAGES) > least_db
    if target == "qnn-htp":
        assert result.is_one_partition and not result.report["output"]["outside_units"] and not result.nodes("Relu")
    if target == "generic":
        zero_points = {node.input[2] for node in result.nodes("DequantizeLinear")}
        stored = [tensor for tensor in result.model.graph.initializer if tensor.name in zero_points]
        assert stored and not any(onnx.numpy_helper.to_array(tensor).any() for tensor in stored)


def test_the_report_is_of_every_fourth_sample_and_runs_repeat():
    result, again = (quantized(convnet(opset=11), IMAGES) for _ in range(2))
    assert result.model.SerializeToString() == again.model.SerializeToString()
    assert any("from opset 11 to 21" in change for change in result.report["changes"])
    found = result.report["precision"]
    assert (found["calibration_samples"], found["held_out_samples"]) == (9, 3)
    assert found["db"] == pytest.approx(result.decibels(IMAGES[3::4]), abs=0.02)
    assert found["outputs"][0]["agreement"] == 1 and 0.999 < found["outputs"][0]["cosine"] < 1
    assert [(level["name"], level["work"]) for level in found["levels"]] == [("w8a16", 1)]
    assert found["costliest"][0]["kind"] == "weights"
    assert any("disable_quant_qdq" in hint for hint in result.report["hints"])


def test_a_mask_and_outliers_survive_eight_bits_on_a_chip_without_float():
    result = quantized(transformer(), texts(), "int8", soc="QCS6490")
    assert result.is_one_partition and result.report["precision"]["padding_input"] == "keep"
    assert result.decibels(texts(start=50)) > 25
    sample = texts(1, start=70)[0]
    other_padding = sample | {"ids": np.where(sample["keep"], sample["ids"], 7)}
    first, second = result.results([sample, other_padding])[1]
    assert np.array_equal(first[sample["keep"] == 1], second[sample["keep"] == 1])


@pytest.mark.parametrize(("soc", "factor"), [(None, "int16"), ("QCS6490", "uint8")])
def test_a_product_of_activations_has_the_types_that_the_htp_computes_in(soc, factor):
    text = "g (float[2,8,8] x) => (float[2,8,8] y) { t = Tanh(x) y = MatMul(x, t) }"
    result = quantized(model(text), noise_samples(2, 8, 8), soc=soc)
    assert result.is_one_partition and result.input_types(*result.nodes("MatMul")) == ["uint16", factor]
    assert result.decibels(noise_samples(2, 8, 8, start=50)) > (45 if soc else 70)


def test_a_mask_that_is_an_input_saturates():
    text = """g (float[4,8] x, float[4,8] mask) => (float[4,8] y) {
        s = MatMul(x, w) m = Add(s, mask) y = Softmax(m)
    }"""
    mask = np.where(np.tri(4, 8, 2), 0, -np.inf).astype(np.float32)
    samples = [sample | {"mask": mask} for sample in noise_samples(4, 8)]
    result = quantized(model(text, w=(8, 8)), samples)
    assert not result.in_float and result.decibels(samples) > 38
    assert not result.results(samples)[1][:, mask < 0].any()


@pytest.mark.parametrize(("precision", "least_db"), [("w8a16", 38), ("int8", 20)])
def test_a_guard_against_hidden_rows_holds_on_a_chip_without_float(precision, least_db):
    text = """g (float[4,8] x, bool[4,8] keep) => (float[4,8] y) <float zero = {0}, float lowest = {-inf}> {
        s = MatMul(x, w) mask = Where(keep, zero, lowest) m = Add(s, mask)
        p = Softmax(m) bad = IsNaN(p) y = Where(bad, zero, p)
    }"""
    samples = [sample | {"keep": np.tri(4, 8, 2, bool)} for sample in noise_samples(4, 8)]
    result = quantized(model(text, w=(8, 8)), samples, precision, soc="QCS6490")
    assert result.is_one_partition and not result.nodes("IsNaN") and not result.in_float
    first_row_hidden = [sample | {"keep": np.tri(4, 8, -1, bool)} for sample in samples]
    assert result.decibels(first_row_hidden) > least_db and not result.results(first_row_hidden)[1][:, 0].any()


def test_small_parts_of_a_joined_output_keep_their_precision():
    text = """g (float[1,16] x) => (float[1,12] y) {
        boxes = MatMul(x, wide) logits = MatMul(x, w) scores = Sigmoid(logits) y = Concat<axis=1>(boxes, scores)
    }"""
    joined = model(text, wide=normal(16, 4, size=100), w=(16, 8))
    result = quantized(joined, noise_samples(1, 16, count=40), "int8")
    assert [output["name"] for output in result.report["precision"]["outputs"]] == ["y", "y[:, 0:4]", "y[:, 4:12]"]
    assert result.decibels(noise_samples(1, 16, start=50), np.s_[..., 4:]) > 30


def test_a_split_that_is_joined_again_needs_no_float():
    text = """g (float[1,4,4,4] x) => (float[1,4,4,4] y) {
        c = Conv(x, w) a, b = Split<axis=1, num_outputs=2>(c) t = Tanh(b) j = Concat<axis=1>(a, b, t) y = Conv(j, v)
    }"""
    result = quantized(model(text, w=(4, 4, 1, 1), v=(4, 6, 1, 1)), noise_samples(1, 4, 4, 4), soc="QCS6490")
    read = {name for node in result.model.graph.node for name in node.input}
    assert result.is_one_partition and all(read.issuperset(split.output) for split in result.nodes("Split"))
    assert result.decibels(noise_samples(1, 4, 4, 4, start=50)) > 38


def test_sizes_positions_guards_and_subgraphs_stay_in_float():
    text = """g (float[1,2,4,4] x, int64[1] at, bool flag) => (float[1,2,?,?] y, float[1] angle, float[1,2,4,4] z)
    <float two = {2}, float tiny = {1e-6}, float[4] unit = {0, 0, 1, 1}, float[4] ones = {1, 1, 0, 0}> {
        c = Conv(x, w)
        place = Cast<to=1>(at)
        spatial = Mul(place, unit)
        scales = Add(spatial, ones)
        y = Resize(c, , scales)
        half = Div(place, two)
        angle = Sin(half)
        size = Abs(c)
        guarded = Add(size, tiny)
        log = Log(guarded)
        z = If(flag) <then_branch = a () => (float[1,2,4,4] r) { r = Neg(log) },
                      else_branch = b () => (float[1,2,4,4] s) { s = Exp(c) }>
    }"""
    samples = [sample | {"at": np.array([2]), "flag": np.array(True)} for sample in noise_samples(1, 2, 4, 4)]
    result = quantized(model(text, w=(2, 2, 1, 1)), samples, "int8", "generic")
    assert {"If", "Log", "Mul", "Sin"} <= result.in_float.keys()
    unseen = [samples[0] | {"at": np.array([7]), "x": np.zeros((1, 2, 4, 4), np.float32)}]
    for output in range(3):
        np.testing.assert_allclose(*result.results(unseen, output), atol=1e-5)


def test_an_index_that_is_computed_in_floats_stays_exact():
    text = """g (float[1,4] x, float[3] where) => (float[3,4] y) <float scale = {99.9}> {
        scaled = Mul(where, scale) index = Cast<to=7>(scaled) rows = Gather(table, index) y = Add(rows, x)
    }"""
    rng = np.random.default_rng(0)
    samples = [sample | {"where": rng.random(3, np.float32)} for sample in noise_samples(1, 4, count=24)]
    result = quantized(model(text, table=(100, 4)), samples, "int8")
    assert "index" in result.in_float["Mul"] and result.decibels(samples) > 30


def test_free_sizes_shared_weights_and_odd_gemms():
    text = """g (float[N,8] x) => (float[N,8] y) {
        a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) d = Tanh(c) y = Gemm<alpha=0.5, beta=2.0, transB=1>(d, v, x)
    }"""
    samples = [{"x": normal(1 + seed % 5, 8, seed=seed)} for seed in range(24)]
    result = quantized(model(text, w=(8, 8), v=(8, 8)), samples, target="generic")
    assert result.decibels(noise_samples(7, 8)) > 40
    assert [list(tensor.dims) for tensor in result.model.graph.initializer].count([8, 8]) == 2


@pytest.mark.parametrize(("name", "op_type"), [("sec*", "Conv"), ("product", "Gemm")])
def test_keep_float_exempts_a_node_even_if_it_was_merged(name, op_type, tmp_path):
    result = quantized(convnet(), IMAGES, keep_float=[name])
    assert result.in_float == {op_type: "--keep-float names it"}
    assert result.input_types(result.nodes(op_type)[-1])[1:] == ["float", "float"]
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(result.model.SerializeToString(), options)
    result.model = onnx.load(tmp_path / "loaded.onnx")
    assert result.input_types(result.nodes(op_type)[-1])[1:] == ["float", "float"]


def test_the_interface_flags_still_apply():
    result = quantized(convnet(), IMAGES, "int8", quantized_io=True, channels_last=["x"], verify=True)
    assert result.report["input"]["inputs"][0]["shape"] != result.report["output"]["inputs"][0]["shape"]
    assert result.report["output"]["inputs"][0]["type"] == "uint8" and result.report["precision"]["db"] > 27


def test_a_goal_widens_only_what_it_must():
    text = """g (float[16,32] x) => (float[16,32] y) {
        [plain] a = MatMul(x, w) b = Tanh(a) c = Add(b, offset) d = Abs(c) e = Sub(d, offset) [last] y = MatMul(e, v)
    }"""
    delicate = model(text, w=normal(32, 32, size=0.1), offset=np.full(32, 100, np.float32), v=(32, 32))
    result = quantized(delicate, noise_samples(16, 32, count=32), "int8", min_db=25)
    assert result.decibels(noise_samples(16, 32, start=50)) > 25
    assert result.input_types(result.nodes("MatMul")[0])[0] == "uint8"
    assert result.input_types(result.nodes("Abs")[0]) == ["uint16"]


def test_a_goal_out_of_reach_fails_with_the_best_figure_and_its_limit():
    with pytest.raises(onnx_hone.CheckFailed, match=r"the best is 4\d\.\d dB, on 'y'.* the weights of node") as failed:
        quantized(convnet(), IMAGES, "int8", soc="QCS6490", min_db=70)
    assert [level["name"] for level in failed.value.report["precision"]["levels"]] == ["w8a16"]
