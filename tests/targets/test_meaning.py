"""Lossy rules lose precision and never meaning: a clamp, a guard or a masked row does what it did."""

from pathlib import Path

import numpy as np
import pytest

from onnx_hone.analysis.suspicious_scales import suspicious_scales
from onnx_hone.rules.masks import ruined_masks
from tests.support import check, decibels, parse, rewrite, run, trials
from tests.targets import test_masks
from tests.targets.models import ERF_GELU, L2_NORM, LAYER_NORM, RMS_NORM, loaded, model, placement, quantized
from tests.targets.test_masks import KEEP, PADDING, SOME_ROWS
from tests.targets.test_qnn import with_clamp

HTP = {"target": "qnn-htp"}
NO_FLOAT16 = {"target": "qnn-htp", "soc": "QCS6490"}


def fault(name):
    return parse((Path(__file__).parents[1] / "faults" / f"{name}.onnxtxt").read_text(encoding="utf-8"))


def test_a_clip_between_a_norm_and_its_gain():
    as_calibrated = {"x": np.random.default_rng(0).standard_normal((1, 64, 8), np.float32)}
    outcome = check(fault("qnn_norm_drops_clip"), feeds=as_calibrated, min_db=33, **HTP)
    assert (outcome.ops["LayerNormalization"], outcome.ops["Mul"]) == (1, 1)


@pytest.mark.parametrize(("body", "form"), [(LAYER_NORM, "layer"), (RMS_NORM, "rms"), (L2_NORM, "l2")])
def test_the_user_is_told_how_to_keep_the_qs_of_a_norm(body, form):
    before, fusion = quantized(model(body)), f"fuse_quantized_{form}_norm"
    (sentence,) = rewrite(before, **HTP).journal.changes
    assert "at 'r'" in sentence and sentence.endswith(f"--skip {fusion}")
    assert not check(before, min_db=100, skip=[fusion], **HTP).journal.changes


@pytest.mark.parametrize("code_type", [np.uint8, np.int16])
@pytest.mark.parametrize("clamp", ["Clip({}, minus, one)", "Clip({}, , odd)", "Clip({}, minus)", "Clip({}, , zero)"])
@pytest.mark.parametrize(
    ("body", "value"), [*((LAYER_NORM, value) for value in "cns"), (RMS_NORM, "n"), (" " + ERF_GELU, "m")]
)
def test_a_clip_in_a_q_inside_of_a_pattern(body, value, clamp, code_type):
    original = model(with_clamp(body, value, clamp), constants="float minus = {-1}, float odd = {1.2345678}")
    assert_as_near(original, quantized(original, code_type, dropped=[value]), next(trials(original)), **HTP)


@pytest.mark.parametrize(
    ("body", "value"), [*((LAYER_NORM, value) for value in "pvr"), (RMS_NORM, "e"), (" " + L2_NORM, "r")]
)
def test_a_ceiling_on_the_spread(body, value):
    original = model(with_clamp(body, value, "Clip({}, , two)"))
    assert_as_near(original, quantized(original, dropped=[value]), next(trials(original)), **HTP)


@pytest.mark.parametrize("value", "de")
def test_a_clip_in_the_gelu_of_a_slice(value):
    """The slice keeps the range of the whole, so its own says nothing of how far the Gelu was calibrated."""
    body = "x = Slice(w, start, last, last)" + with_clamp(" " + ERF_GELU, value, "Clip({}, odd)")
    original = model(body, "float[64,9] w", "float odd = {-0.6543}, int64[1] start = {0}")
    feeds = next(trials(original))
    assert_as_near(original, quantized(original, dropped=[value]), feeds, **HTP)


def assert_as_near(original, before, feeds, **options):
    outcome = rewrite(before, **options)
    wanted, old, new = (run(each, feeds)[0] for each in (original, before, outcome.model))
    assert decibels(wanted, new) > min(decibels(wanted, old) - 3, 55), outcome
    return outcome


@pytest.mark.parametrize("body", [RMS_NORM, RMS_NORM.replace("i = Div(one, r) n = Mul(x, i)", "n = Div(x, r)")])
def test_epsilon_keeps_quiet_rows_quiet(body):
    original = model(body.replace("tiny", "epsilon"), constants="float epsilon = {5e-4}")
    feeds = next(trials(original))
    feeds["x"][:2] *= 0.003
    outcome = check(quantized(original, samples=[feeds]), feeds=feeds, min_db=20, **HTP)
    assert decibels(run(original, feeds)[0][:2], run(outcome.model, feeds)[0][:2]) > 35
    assert outcome.ops["LpNormalization"]
    assert placement(outcome.model).is_all_on_npu


def test_the_operand_of_a_negative_power():
    assert not check(fault("qnn_island_rsqrt"), **NO_FLOAT16).fired["quantize_island"]


@pytest.mark.parametrize("code_type", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    "tail",
    ["y = Log(e)", "r = Sqrt(e) y = Div(x, r)", "y = Pow(e, minus)", "r = Mul(e, large) y = Tanh(r)", "y = Sign(s)"],
)
def test_an_island_before_a_steep_function(tail, code_type):
    original = model("s = Mul(x, x) e = Add(s, tiny) " + tail, constants="float minus = {-0.5}, float large = {1e4}")
    before = quantized(original, code_type, in_float=["s", "e", "r", "tiny", "minus", "large"])
    check(before, min_db=40, **NO_FLOAT16)


def test_a_cube_whose_q_clamps():
    constants = "float minus = {-1}, float large = {20}"
    original = model("w = Mul(x, large) p = Pow(w, three) y = Clip(p, minus, one)", constants=constants)
    assert check(quantized(original, dropped=["y"]), min_db=60, **HTP).fired["cube_to_products"]


def test_a_large_bias_does_not_round_the_weights_away():
    constants = "float[2,2] w = {1, 2, -0.5, 3}, float[2] b = {0, -1e9}"
    original = model("m = Gemm(x, w, b) y = Relu(m)", "float[64,2] x", constants)
    check(quantized(original, in_float=["w", "b"], dropped=["y"]), min_db=35, **HTP)


def test_a_stripped_pair_keeps_the_sign_for_a_root():
    text = """g (float[64] x) => (float[64] y) <float s = {0.05}, uint8 z = {0}, float d = {0.03}> {
        t = Sigmoid(x) u = Sub(t, d) q = QuantizeLinear(u, s, z) v = DequantizeLinear(q, s, z) y = Sqrt(v) }"""
    check(text, feeds={"x": np.linspace(-6, 6, 64, dtype=np.float32)}, min_db=20, target="openvino-npu")


@pytest.mark.parametrize("tail", ["d = Sub(one, c) y = Sqrt(d)", "y = Acos(c)"])
def test_a_stripped_pair_keeps_a_ceiling_that_is_passed_by_less_than_a_step(tail):
    original = model("s = Sigmoid(x) u = Mul(s, k) c = Clip(u, zero, one) " + tail, "float[64] x", "float k = {1.003}")
    feeds = {"x": np.linspace(-9, 9, 64, dtype=np.float32)}
    before = quantized(original, np.uint8, [feeds], in_float=["x", "k", "s", "one", "d", "y"], dropped=["c"])
    after = rewrite(before, target="openvino-npu").model
    np.testing.assert_allclose(run(after, feeds)[0], run(original, feeds)[0], atol=1e-6)


def test_both_pairs_behind_a_softmax_are_stripped():
    outcome = check(fault("softmax_two_pairs"), min_db=35, target="openvino-npu")
    assert [(pair["kept"], pair["rule"]) for pair in outcome.journal.details["pairs"]] == [(False, 2), (False, 3)]


def test_rounded_scales_of_a_resize_are_named():
    for each in (fault("quantized_resize_scales"), rewrite(fault("quantized_resize_scales")).model):
        (warning,) = suspicious_scales(loaded(each))
        assert "rounded the 'scales' input of Resize 'y'" in warning


def test_the_guard_behind_a_softmax():
    keep = np.tri(4, k=-1, dtype=bool)[None]
    assert check(fault("qnn_safe_softmax"), feeds={"keep": keep}, min_db=120, **HTP).fired["shrink_mask"]


def test_the_user_is_told_which_scores_a_shrunk_mask_hides():
    before = model("s = Where(keep, x, huge) y = Softmax(s)", "float[3] x, bool[3] keep")
    (sentence,) = rewrite(before, **HTP).journal.changes
    assert "Softmax 'y'" in sentence and "within 2028 of 0" in sentence and sentence.endswith("--skip shrink_mask")
    keep = np.array([True, True, False])
    check(before, feeds={"x": np.float32([-2028, -2027, 2028]), "keep": keep}, min_db=120, **HTP)
    check(before, feeds={"x": np.float32([-5000, -5001, 0]), "keep": keep}, skip=["shrink_mask"], **HTP)


# The first sequence is all padding.
HIDDEN_ROWS = [sample | {"mask": sample["mask"] * np.array([[[0]], [[1]]])} for sample in test_masks.SAMPLES]
INFINITE = KEEP + "m = Where(keep, zero, infinite) s = Add(x, m) "
ROW_MASKS = {
    "absorbed": test_masks.MASKS["add"],
    "absorbed_twice": test_masks.MASKS["bias_afterwards"],
    "shifted": test_masks.MASKS["bert"],
    "steadied": test_masks.MASKS["steadied"],
    "guarded": INFINITE + "p = Softmax(s) bad = IsNaN(p) y = Where(bad, zero, p)",
    "guarded_later": INFINITE + "p = Softmax(s) o = MatMul(p, x) bad = IsNaN(o) y = Where(bad, one, o)",
    "guarded_by_equal": INFINITE + "p = Softmax(s) good = Equal(p, p) y = Where(good, p, zero)",
    "guarded_overflow": PADDING + "a = Add(x, m) s = Add(a, m) p = Softmax(s) bad = IsNaN(p) y = Where(bad, zero, p)",
    "guarded_by_maximum": INFINITE
    + "top = ReduceMax(s, last) d = Sub(s, top) p = Softmax(d) bad = IsInf(top) y = Where(bad, zero, p)",
}


def masked(body):
    return model(body, test_masks.INPUTS, test_masks.CONSTANTS)


@pytest.mark.parametrize("name", ROW_MASKS)
def test_a_hidden_row_of_a_float_model(name):
    check(masked(ROW_MASKS[name]), feeds=HIDDEN_ROWS[0], min_db=100, **HTP)


@pytest.mark.parametrize("name", ["absorbed", "shifted", "guarded"])
def test_a_hidden_row_of_a_repaired_model(name):
    original = masked(ROW_MASKS[name])
    outcome = rewrite(quantized(original, samples=test_masks.SAMPLES), **HTP)
    assert outcome.fired["repair_mask"]
    assert decibels(run(original, HIDDEN_ROWS[0])[0], run(outcome.model, HIDDEN_ROWS[0])[0]) > 55


def test_a_hidden_weight_stays_zero_for_a_log():
    body = "s = Where(keep, x, huge) p = Softmax(s) e = Add(p, least) y = Log(e)"
    original = model(body, "float[4,8] x, bool[8] keep", "float least = {1e-30}")
    feeds = next(trials(original)) | {"keep": np.arange(8) < 5}
    outcome = rewrite(quantized(original, samples=[feeds], in_float=["p", "e", "least", "y"]), repair_masks=True)
    assert outcome.fired["repair_mask"]
    np.testing.assert_allclose(run(outcome.model, feeds)[0], run(original, feeds)[0], atol=0.01)


def test_a_causal_mask_needs_no_floor():
    assert not rewrite(masked(test_masks.MASKS["causal"]), **HTP).ops["Clip"]


@pytest.mark.parametrize(
    "body",
    [
        SOME_ROWS + "s = GatherND(a, at)",
        SOME_ROWS + "u = GatherND(a, at) s = ScatterND(x, at, u)",
        SOME_ROWS + "s = Min(a, x)",
        SOME_ROWS + "s = Add(a, a)",
        SOME_ROWS + "s = Reshape(a, halves)",
        SOME_ROWS + "s = GatherElements<axis=2>(a, order)",
        SOME_ROWS.replace("a = Where(c,", "e = Expand(c, sizes) n = Not(e) s = Where(n,"),
        "s = Add(x, rows)",
    ],
)
def test_a_shift_of_whole_rows_is_no_mask(body):
    constants = """, int64[2,2] at = {0, 1, 1, 3}, int64[4] halves = {2, 4, 2, 2},
        int64[1,4,2] order = {1,0,3,2,1,1,0,2},
        float[4,4] rows = {0,0,0,0, -1e4,-1e4,-1e4,-1e4, 0,0,0,0, 0,0,0,0}"""
    original = model(body + " y = Softmax(s)", test_masks.INPUTS, test_masks.CONSTANTS + constants)
    assert not ruined_masks(loaded(quantized(original, samples=test_masks.SAMPLES)))


@pytest.mark.parametrize("in_float", [[], ["c", "p", "v", "e", "r"]])
def test_a_relu_on_the_mean(in_float):
    original = model(with_clamp(" " + LAYER_NORM, "m"))
    assert_as_near(original, quantized(original, dropped=["m"], in_float=in_float), next(trials(original)), **HTP)


def test_an_island_before_a_q_and_a_steep_function():
    original = model("p = Mul(x, x) a = ReduceMean(p, last) v = Clip(a, , half) e = Add(v, tiny) y = Log(e)")
    feeds = next(trials(original))
    feeds["x"][:2] *= 0.01
    assert_as_near(original, quantized(original, samples=[feeds], in_float=["p"], dropped=["v"]), feeds, **NO_FLOAT16)


def test_a_pair_that_swallows_zero_by_zero_stays():
    original = model("p = Mul(x, x) e = Add(p, tiny) r = Sqrt(e) y = Div(x, r)")
    feeds = {"x": np.zeros((4, 16, 8), np.float32)}
    assert np.isfinite(run(rewrite(quantized(original, np.uint8), target="openvino-npu").model, feeds)[0]).all()


def test_a_mask_that_was_calibrated_on_infinity_is_found_once_folded():
    original = masked(test_masks.MASKS["where_infinite"])
    after = rewrite(quantized(original, samples=test_masks.SAMPLES), target="openvino-npu").model
    assert test_masks.closeness(original, after) > 60
