"""`--precision int4`: each target's form, and what stays in float."""

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array

import onnx_hone
from onnx_hone.precision.blocks.scales import choose_scales, nearest_codes
from onnx_hone.report.outline import headline
from tests.precision.models import model, noise_samples, normal, quantized

TARGETS = ["generic", "ort-cpu", "ort-gpu", "webgpu"]
DQ = "DequantizeLinear"
X = noise_samples(6, 64, count=3, start=50)
IDS = [{"ids": np.random.default_rng(0).integers(-40, 40, (2, 9))}]
LAYERS = "g (float[N,64] x) => (float[N,32] y) { [first] a = MatMul(x, w) b = Relu(a) [second] y = MatMul(b, v) }"
TIED = """g (int64[B,S] ids) => (float[B,S,40] y, float[B,S,64] e) {
    e = Gather(table, ids) h = Tanh(e) turned = Transpose(table) y = MatMul(h, turned)
}"""


def int4(original, target="ort-cpu", samples=(), **options):
    return quantized(original, samples, "int4", target, **options)


def layers(opset=21, **weights):
    return model(LAYERS, opset, **{"w": (64, 96), "v": (96, 32)} | weights)


def stored_bytes(result):
    return sum(len(tensor.raw_data) for tensor in result.model.graph.initializer)


def levels(result):
    return {level["name"]: level["operators"] for level in result.report["precision"]["levels"]}


@pytest.mark.parametrize("target", TARGETS)
def test_each_target_gets_its_form(target):
    result = int4(layers(17), target)
    assert len(result.nodes(DQ if target == "generic" else "MatMulNBits")) == 2
    assert result.model.opset_import[0].version == (21 if target == "generic" else 17)
    assert ("to 21" in " ".join(result.report["changes"])) == (target == "generic")
    assert stored_bytes(result) == (64 * 96 + 96 * 32) * 5 // 8
    assert result.decibels(X) > 17
    assert result.results([{"x": normal(0, 64)}])[1].shape == (1, 0, 32)


def test_the_standard_form_has_positive_scales_and_no_zero_points():
    weight = normal(64, 96) * (np.arange(64) < 32)[:, None]
    result = int4(layers(w=weight), "generic")
    stored = {tensor.name: to_array(tensor) for tensor in result.model.graph.initializer}
    assert all(len(dq.input) == 2 and (stored[dq.input[1]] > 0).all() for dq in result.nodes(DQ))


@pytest.mark.parametrize("target", ["generic", "ort-cpu"])
@pytest.mark.parametrize("flags", ["transB=1", "transA=1, alpha=0.5, beta=2.0", "beta=0.0"])
def test_a_gemm_with_a_last_block_that_is_not_full(target, flags):
    text = f"g (float[41,41] x) => (float[41,17] y) {{ y = Gemm<{flags}>(x, w, c) }}"
    original = model(text, w=(17, 41) if "transB" in flags else (41, 17), c=normal(41, 17))
    result = int4(original, target)
    assert levels(result) == {"int4": 1} and result.decibels(noise_samples(41, 41, count=1)) > 20


@pytest.mark.parametrize("target", TARGETS)
def test_a_tied_table_is_stored_once_where_codes_are_packed(target):
    result = int4(model(TIED, table=(40, 64)), target)
    assert bool(result.nodes("GatherBlockQuantized")) == (target in ("ort-cpu", "webgpu"))
    assert stored_bytes(result) // (40 * 64 * 5 // 8) == (2 if target == "generic" else 1)
    assert result.decibels(IDS) > 17
    np.testing.assert_allclose(*result.results(IDS, output=1), atol=0.15)


def test_a_table_that_was_copied_for_the_head_is_tied_again():
    text = TIED.replace("turned = Transpose(table)", "")
    table = normal(40, 64)
    assert stored_bytes(int4(model(text, table=table, turned=table.T))) < 40 * 64
    assert stored_bytes(int4(model(text, table=table, turned=table.T[::-1]))) > 40 * 64


@pytest.mark.parametrize("target", ["generic", "ort-cpu"])
def test_a_small_table_gets_8_bits_and_an_odd_width_is_padded(target):
    text = """g (int64[B,S] ids) => (float[B,S,33] y) {
        a = Gather(words, ids) b = Gather(places, ids) y = Add(a, b)
    }"""
    result = int4(model(text, words=(2100, 33), places=(40, 33)), target)
    assert levels(result) == {"int4": 1, "int8": 1} and result.decibels(IDS) > 23


@pytest.mark.parametrize(
    ("use", "fill", "reason"),
    [
        ("y = Mul(x, rows)", 0, "factors"),
        ("y = Add(x, rows)", -1e9, "stand for infinity"),
        ("y = Add(x, rows)", np.nan, "NaN"),
        ("y = Floor(rows)", 0, "exact test"),
    ],
)
def test_tables_that_are_no_embeddings_stay(use, fill, reason):
    text = f"g (int64[N] ids, float[N,64] x) => (float[N,64] y) {{ rows = Gather(table, ids) {use} }}"
    result = int4(model(text, table=np.where(np.tri(40, 64, dtype=bool), normal(40, 64), np.float32(fill))))
    assert reason in result.in_float["Gather"] and result.nodes("Gather")
    assert "found nothing" in " ".join(result.report["warnings"])


@pytest.mark.parametrize(
    ("target", "width", "kept"), [("ort-gpu", 72, []), *((name, 64, ["MatMul"]) for name in TARGETS)]
)
def test_a_table_whose_tied_product_stays_in_float_is_not_stored_twice(target, width, kept):
    result = int4(model(TIED, table=(40, width)), target, keep_float=kept)
    assert stored_bytes(result) == 40 * width * 4 and "needed in float" in result.in_float["Gather"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_behind_a_function(target):
    original = model("g (float[N,64] x) => (float[N,32] y) { a = local.F(x) y = MatMul(a, w) }", w=(64, 32))
    original.opset_import.append(onnx.helper.make_opsetid("local", 1))
    original.functions.append(
        onnx.parser.parse_function('<domain: "local", opset_import: ["": 21]> F (p) => (q) { q = Relu(p) }')
    )
    result = int4(original, target)
    assert levels(result) == {"int4": 1} and result.decibels(X) > 19


def test_a_packed_table_of_another_target_is_named_as_slow_on_directml():
    report = onnx_hone.optimize(int4(model(TIED, table=(40, 64))).model, target="ort-gpu", verify=False).report
    assert "DirectML has no kernel for 1 com.microsoft.GatherBlockQuantized" in " ".join(report["warnings"])


def test_directml_gets_no_padded_block():
    result = int4(layers(w=(64, 48), v=(48, 32)), "ort-gpu")
    assert levels(result) == {"int4": 1, "float": 1} and "multiple of 32" in result.in_float["MatMul"]


@pytest.mark.parametrize("target", ["generic", "ort-cpu"])
def test_branches_share_the_codes_of_a_weight(target):
    text = """g (float[N,64] x, bool c) => (float[N,32] y) {
        y = If(c) <then_branch = a () => (float[N,32] p) { p = MatMul(x, w) },
                   else_branch = b () => (float[N,32] q) { r = Relu(x) q = MatMul(r, w) }>
    }"""
    samples = [sample | {"c": np.array(c)} for sample in X for c in (True, False)]
    result = int4(model(text, w=(64, 32)), target, samples if target == "generic" else ())
    assert stored_bytes(result) == 64 * 32 * 5 // 8 and result.decibels(samples) > 19


def test_keep_float():
    result = int4(layers(), keep_float=["sec*"])
    assert [node.name for node in result.nodes("MatMul")] == ["second"]
    assert result.in_float == {"MatMul": "--keep-float names it"}


def correlated(count, start=0):
    return [
        {"x": s["x"] @ normal(8, 64) + normal(24, 64, size=0.05)}
        for s in noise_samples(24, 8, count=count, start=start)
    ]


def test_samples_gain_on_inputs_that_they_do_not_hold():
    unseen = correlated(4, start=100)
    assert int4(layers(), samples=correlated(8)).decibels(unseen) > int4(layers()).decibels(unseen) + 5


def test_samples_gain_where_the_squares_of_float16_would_overflow():
    text = "g (float16[N,64] x) => (float16[N,32] y) { a = MatMul(x, w) y = LayerNormalization(a, gain) }"
    original = model(text, w=normal(64, 32, size=50).astype(np.float16), gain=np.ones(32, np.float16))
    seen, unseen = ([{"x": s["x"].astype(np.float16)} for s in correlated(4, start)] for start in (0, 100))
    assert int4(original, samples=seen).decibels(unseen) > int4(original).decibels(unseen) + 5


def test_a_filter_bank_gets_no_negative_weight():
    text = "g (float[N,64] x) => (float[N,32] y) { y = MatMul(x, bank) }"
    result = int4(model(text, bank=np.maximum(normal(64, 32), 0)), "generic", correlated(4))
    assert result.results([{"x": np.eye(64, dtype=np.float32)}])[1].min() == 0


def test_a_goal_widens_the_weight_that_costs_most():
    text = "g (float[N,64] x) => (float[N,32] y) { [loud] a = MatMul(x, w) s = Sin(x) b = MatMul(s, v) y = Add(a, b) }"
    result = int4(model(text, w=(64, 32), v=normal(64, 32, size=0.01)), min_db=33)
    bits = {node.name: onnx.helper.get_node_attr_value(node, "bits") for node in result.nodes("MatMulNBits")}
    assert bits == {"loud": 8, "": 4} and result.report["ok"] and result.decibels(X) > 33


def test_a_goal_beyond_8_bits_leaves_floats():
    result = int4(layers(), "generic", correlated(4), min_db=70)
    assert result.in_float == {"MatMul": "--min-db needs it"} and result.report["ok"]


def test_the_last_line_says_what_was_measured():
    assert "int4, accuracy not measured" in headline(int4(layers()).report)
    assert "made-up input" in headline(int4(layers(), verify=True).report)


def test_a_model_that_does_not_run_is_an_error_unless_nothing_is_to_run():
    original = model("g (float[N,64] x) => (float[N,32] y) { a = MatMul(x, w) y = my.Own(a) }", w=(64, 32))
    original.opset_import.append(onnx.helper.make_opsetid("my", 1))
    with pytest.raises(onnx_hone.HoneError, match=r"needs a model that runs.*Own"):
        int4(original, verify=True)
    assert int4(original).nodes("MatMulNBits")


def test_a_quantized_model_is_refused():
    with pytest.raises(onnx_hone.HoneError, match="quantized already"):
        int4(int4(layers()).model)


@pytest.mark.parametrize("target", ["generic", "webgpu"])
def test_float16_before_or_after(target):
    original = model(TIED, table=(40, 64))
    options = {"precision": "float16", "target": target, "verify": False}
    halves = model(TIED.replace("float[", "float16["), table=to_array(original.graph.initializer[0]).astype(np.float16))
    before = int4(halves, target, IDS if target == "generic" else ())
    after = quantized(int4(original, target).model, IDS, **options)
    for result in (before, after):
        result.original = original
        assert all(tensor.data_type != onnx.TensorProto.FLOAT for tensor in result.model.graph.initializer)
        assert stored_bytes(result) // (40 * 64 * 9 // 16) == (2 if target == "generic" else 1)
        assert result.decibels(IDS) > 17


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_chosen_scales_beat_those_of_the_extremes(size):
    matrix = normal(32, 500, size=size)
    of_extremes = np.take_along_axis(matrix, np.abs(matrix).argmax(0)[None], 0) / -8
    chosen, plain = (
        np.vdot(np.abs(matrix), np.square(matrix - nearest_codes(matrix, scales, 4) * scales, dtype=np.float64))
        for scales in (choose_scales(matrix, 4, None, is_signed=True), of_extremes)
    )
    assert chosen < 0.92 * plain
