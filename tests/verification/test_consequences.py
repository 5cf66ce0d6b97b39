"""What a run does about its verdict: leave a rule out, fail, or say how much was lost."""

import json

import numpy as np
import pytest

import onnx_hone
from onnx_hone import EXACT, LOSSY, ROUNDING, CheckFailed, rule
from onnx_hone.rules import structure
from onnx_hone.running.runner import Breakdown, Runner
from tests.command import hone, saved
from tests.support import parse

CHAIN = "m (float[n,8] x) => (float[n,8] y) { a = Identity(x) [bent] b = Tanh(a) y = Neg(b) }"
QUANTIZED = """m (float[n,8] x) => (float[n,8] y) <float step = {%s}, int8 zero = {0}> {
    q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero) y = Tanh(d) }"""
FLOAT = "m (float[n,8] x) => (float[n,8] y) { y = Tanh(x) }"
RAMP = {"x": np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)}


def bending(exactness, factor):
    @rule("Tanh", exactness=exactness)
    def bend(node, g):
        """Wrong on purpose."""
        x = node.inputs[0]
        return None if x.producer() and x.producer().op_type == "Mul" else g.Tanh(g.Mul(x, g.constant(factor, x)))

    return bend


@pytest.fixture
def own(monkeypatch):
    """Makes a rule one of ours."""
    return lambda one: monkeypatch.setattr(structure, "RULES", [*structure.RULES, one])


@pytest.mark.parametrize("exactness", [ROUNDING, LOSSY])
def test_a_faulty_rule_of_our_own_is_left_out(exactness, own, tmp_path):
    own(bending(exactness, -1))
    ran = hone("optimize", saved(CHAIN, tmp_path / "m.onnx"), tmp_path / "out.onnx", "--json")
    found = ran.report["verification"]
    assert (ran.status, found["status"], found["left_out"][0]["rule"]) == (0, "passed", "bend")
    assert "The rule bend was left out" in ran.err and ran.report["output"]["operators"] == {"Tanh": 1, "Neg": 1}


@pytest.mark.parametrize("precision", ["float16", "int4"])
def test_a_lower_precision_hides_no_faulty_lossy_rule(precision, own):
    own(bending(LOSSY, -1))
    found = onnx_hone.optimize(parse(CHAIN), precision=precision, samples=[RAMP] * 4).report["verification"]
    assert (found["status"], found["left_out"][0]["rule"]) == ("passed", "bend")


def test_a_users_rule_and_a_missed_min_db_still_fail(own):
    with pytest.raises(CheckFailed, match="bend"):
        onnx_hone.optimize(parse(CHAIN), rules=[bending(ROUNDING, -1)])
    own(bending(LOSSY, 1.01))
    with pytest.raises(CheckFailed, match="bend"):
        onnx_hone.optimize(parse(CHAIN), min_db=90)


def test_the_last_line_of_a_lossy_result_gives_its_distance(own, tmp_path):
    own(bending(LOSSY, 1.4))
    source = saved(QUANTIZED % 0.03, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", RAMP["x"])
    ran = hone("optimize", source, tmp_path / "out.onnx", "--sample", tmp_path / "x.npy")
    assert "lossy: 1" in ran.out.splitlines()[-1] and "verified" not in ran.out
    assert "Judge them with --reference." in ran.err


def test_a_lossy_rule_that_changed_nothing_says_so(own, tmp_path):
    own(rule("Neg", exactness=LOSSY)(lambda node, g: g.Mul(node.inputs[0], g.constant(-1, node.inputs[0]))))
    ran = hone("optimize", saved(CHAIN, tmp_path / "m.onnx"), tmp_path / "out.onnx", "--level", "1")
    assert ran.out.endswith("a lossy step ran, but changed no output on the inputs tried\n")


def test_a_large_move_is_judged_by_the_reference(own, tmp_path):
    @rule("DequantizeLinear", exactness=LOSSY, keeps_units=False)
    def unquantize(node, g):
        return node.inputs[0].producer().inputs[0]

    reference = saved(FLOAT, tmp_path / "float.onnx")
    gain = onnx_hone.optimize(parse(QUANTIZED % 1), rules=[unquantize], reference=reference, samples=RAMP).report
    assert gain["verification"]["loss_db"] < 20 and gain["warnings"] == []
    own(bending(LOSSY, 1.4))
    loss = onnx_hone.optimize(parse(QUANTIZED % 0.03), reference=reference).report
    assert loss["verification"]["left_out"][0]["rule"] == "bend" and "against the reference" in loss["warnings"][0]


def test_a_result_must_load_with_optimizations_on_if_the_input_does(monkeypatch):
    try_loading = Runner.try_loading

    def refuse_sin(runner, model, seconds, **settings):
        if settings.get("optimized") and b"Sin" in model.read_bytes():
            raise Breakdown("ONNX Runtime cannot load it: no Sin")
        try_loading(runner, model, seconds, **settings)

    @rule("Neg", exactness=EXACT)
    def add_sin(node, g):
        x = node.inputs[0]
        return g.Sub(g.Mul(g.Sin(x), g.constant(0, x)), x)

    monkeypatch.setattr(Runner, "try_loading", refuse_sin)
    with pytest.raises(CheckFailed, match=r"the result does not load with optimizations on.*add_sin"):
        onnx_hone.optimize(parse(CHAIN), rules=[add_sin])
    assert onnx_hone.optimize(parse(CHAIN.replace("Tanh", "Sin"))).report["ok"]


IMAGE = """m (float[n,3,3,3] x, int64[n,3] ids) => (float[n,3,3,3] y, int64[n,3] z) <float step = {0.02},
    uint8 zero = {128}, int64 two = {2}> { q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
    s = Softmax<axis = 1>(d) p = QuantizeLinear(s, step, zero) y = DequantizeLinear(p, step, zero)
    z = Mul(ids, two) }"""


@pytest.mark.parametrize(
    "options",
    [
        {"int32": True},
        {"quantized_io": True},
        {"channels_last": ["x"], "channels_first": ["y"]},
        {"int32": True, "quantized_io": True, "channels_last": ["x", "y"], "dims": {"n": 2}},
    ],
    ids=json.dumps,
)
def test_verify_accepts_our_own_changes_of_interface(options):
    changed = onnx_hone.optimize(parse(IMAGE), verify=False, **options).to_proto()
    for pair in ((parse(IMAGE), changed), (changed, parse(IMAGE))):
        report = onnx_hone.verify(*pair)
        assert report["ok"] and report["changes"] and not report["warnings"]
    assert not onnx_hone.verify(parse(IMAGE.replace("axis = 1", "axis = 2")), changed)["ok"]


def test_moved_channels_are_told_from_the_shapes_too():
    model = parse("m (float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Softmax(x) }")
    changed = onnx_hone.optimize(model, channels_last="x", verify=False).to_proto()
    del changed.metadata_props[:]
    assert onnx_hone.verify(model, changed)["ok"]


def test_messages_say_which_model_they_mean():
    broken = parse('<ir_version: 10, opset_import: ["my" : 1]> m (float[n,8] x) => (float[n,8] y) { y = my.Op(x) }')
    assert "the first model does not run: " in onnx_hone.verify(broken, parse(CHAIN))["failures"][0]
    assert "the second model does not run where" in onnx_hone.verify(parse(CHAIN), broken)["failures"][0]
    assert "the input model does not run" in onnx_hone.optimize(broken).report["verification"]["reason"]


def test_many_samples_wait_on_disk(monkeypatch):
    monkeypatch.setattr("onnx_hone.running.spool._BYTES_IN_MEMORY", 1)
    samples = [{"x": np.full((2, 8), number, np.float32)} for number in range(40)]
    assert len(onnx_hone.optimize(parse(CHAIN), samples=samples, strict=True).report["verification"]["runs"]) == 40
    clamped = CHAIN.replace("{ a = Identity(x)", "<float top = {38}> { a = Min(x, top)").replace("Tanh", "Sin")
    assert not onnx_hone.verify(parse(CHAIN.replace("Tanh", "Sin")), parse(clamped), samples=samples)["ok"]
