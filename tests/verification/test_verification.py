import numpy as np
import pytest

import onnx_hone
from onnx_hone import EXACT, LOSSY, ROUNDING, CheckFailed, HoneError, rule
from onnx_hone.running.compare import differences
from onnx_hone.running.runner import RunError, Runner, cpu_backend
from onnx_hone.verification.tolerance import Tolerance
from tests.command import hone, refused, saved, with_weights
from tests.support import parse

RNG = np.random.default_rng(0)


def verification(model, **options):
    return onnx_hone.optimize(parse(model) if isinstance(model, str) else model, **options).report["verification"]


@rule("Tanh", exactness=EXACT)
def tanh_is_sin(node, g):
    """Wrong on purpose."""
    return g.Sin(node.inputs[0])


CHAIN = """m (float[n,8] x) => (float[n,8] y) { a = Identity(x) b = Abs(a) [bent] c = Tanh(b) d = Identity(c)
    e = Identity(d) y = Neg(e) }"""


def test_the_rule_at_fault_is_named():
    with pytest.raises(
        CheckFailed, match=r"tanh_is_sin first changes it, at node 'bent'.*--skip tanh_is_sin"
    ) as failed:
        verification(CHAIN, rules=[tanh_is_sin])
    assert failed.value.report["verification"]["status"] == "failed"
    assert verification(CHAIN, rules=[tanh_is_sin], skip="tanh_is_sin")["status"] == "passed"


def test_a_lossy_rule_reports_its_cost_and_hides_no_fault():
    @rule("Abs", exactness=LOSSY)
    def nearly_abs(node, g):
        return g.LeakyRelu(node.inputs[0], alpha=-0.999)

    rules = onnx_hone.optimize(parse(CHAIN), rules=[nearly_abs]).report["rules"]
    assert 60 < next(r["cost_db"] for r in rules if r["name"] == "nearly_abs") < 80
    with pytest.raises(CheckFailed, match="nearly_abs"):
        verification(CHAIN, rules=[nearly_abs], min_db=90)

    @rule("Neg", exactness=EXACT)
    def nearly_neg(node, g):
        return g.Mul(node.inputs[0], g.constant(-1.01, node.inputs[0]))

    with pytest.raises(CheckFailed, match="nearly_neg"):
        verification(CHAIN, rules=[nearly_abs, nearly_neg])


RANDOM = """m (float[n,8] x) => (float[n,8] y) { i = Identity(x) u = RandomNormalLike(i) v = RandomNormalLike(i)
    y = Max(u, v) }"""


def test_random_operators_neither_fail_nor_pass_by_luck():
    @rule("Max", exactness=EXACT)
    def one_draw(node, g):
        return node.inputs[0]

    assert verification(RANDOM)["outputs"][0]["identical"]
    with pytest.raises(CheckFailed, match="one_draw"):
        verification(RANDOM, rules=[one_draw])


def test_free_dimensions_get_different_sizes():
    runs = verification("m (float[a,b,c] x) => (float[a,b,c] y) { y = Abs(x) }")["runs"]
    assert len(set(runs[0]["x"])) == 3 and len({tuple(run["x"]) for run in runs}) == 3


def test_larger_sizes_are_tried_and_weights_decide_channels():
    text = "m (float[n,c,h,w] x) => (float[?,?,?,?] y) { k = Conv(x, kernel) y = SpaceToDepth<blocksize = 32>(k) }"
    runs = verification(with_weights(text, kernel=np.ones((1, 3, 1, 1), np.float32)))["runs"]
    assert runs[0]["x"] == [2, 3, 64, 96]


def test_indices_are_in_range():
    text = "m (int64[n,s] ids) => (float[n,s,2] y) { y = Gather(table, ids) }"
    assert len(verification(with_weights(text, table=np.eye(2, dtype=np.float32)))["runs"]) == 3


def test_a_decoder_is_checked_with_an_empty_cache_and_a_later_step():
    text = """m (int64[b,s] ids, int64[b,t] mask, float[b,p,4] past) => (float[b,?,4] y) <int64[1] last = {2}> {
        new = Gather(table, ids) all = Concat<axis = 1>(past, new)
        f = Cast<to = 1>(mask) u = Unsqueeze(f, last) y = Mul(all, u) }"""
    runs = verification(with_weights(text, table=RNG.standard_normal((9, 4), np.float32)))["runs"]
    assert [(run["past"][1], run["ids"][1], run["mask"][1]) for run in runs] == [(6, 1, 7), (0, 5, 5), (4, 3, 7)]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            "m (float[n] x) => (float[7,11,13] y) <int64[3] s = {7,11,13}> { y = Reshape(x, s) }",
            "runs at no size tried",
        ),
        ('<ir_version: 10, opset_import: ["my" : 1]> m (float[2] x) => (float[2] y) { y = my.Op(x) }', "cannot load"),
        ("m (float[8] x) => (float[8] y) { a = Abs(x) n = Neg(a) y = Log(n) }", "NaN"),
    ],
)
def test_not_verified_says_why_and_strict_refuses(model, reason, tmp_path):
    source, out = saved(model, tmp_path / "m.onnx"), tmp_path / "out.onnx"
    strict = hone("optimize", source, out, "--strict", "--json", "--html", tmp_path / "page.html")
    assert (strict.status, strict.report["ok"], out.exists(), (tmp_path / "page.html").exists()) == (
        1,
        False,
        False,
        True,
    )
    ran = hone("optimize", source, out)
    assert ran.status == 0 and "not verified" in ran.out and reason in ran.out


@pytest.mark.parametrize("early", ["abs.onnx", "neg.onnx", "missing.onnx"])
def test_a_model_that_was_loaded_early_answers_for_no_other(early, tmp_path):
    path = saved("m (float[2] x) => (float[2] y) { y = Abs(x) }", tmp_path / "abs.onnx")
    saved("m (float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path / "neg.onnx")
    runner = Runner(cpu_backend())
    runner.start(tmp_path / early)
    assert runner.run(path, {"x": np.float32([-1, 2])}, 60)["y"].tolist() == [1, 2]
    runner.close()


def test_a_native_crash_becomes_a_message(tmp_path):
    path = saved("m (float[2] x) => (float[2] y) { y = Abs(x) }", tmp_path / "m.onnx")
    runner, inputs = Runner(cpu_backend()), {"x": np.float32([-1, 2])}
    runner.run(path, inputs, 60)
    runner._process.kill()
    with pytest.raises(RunError, match="ONNX Runtime crashed"):
        runner.run(path, inputs, 60)
    assert runner.run(path, inputs, 60)["y"].tolist() == [1, 2]
    runner.close()


SAMPLED = "m (float[n,2] x, int64[1] k) => (float[?,?] y) { y = Expand(x, k) }"
X, K = np.ones((77, 2), np.float32), np.array([2])


def test_samples_replace_made_up_inputs(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.asfortranarray(X).astype(">f4"), k=K)
    runs = verification(SAMPLED, samples=[tmp_path / "a.npz", {"x": X[:5], "k": K}])["runs"]
    assert [run["x"] for run in runs] == [[77, 2], [5, 2]]


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": X}, "no array for the input 'k'"),
        ({"x": X, "k": K, "label": K}, "array 'label' is no input"),
        ({"x": X.astype(float), "k": K}, "array 'x' is float64, but the model takes float32"),
        ({"x": X.T, "k": K}, "array 'x' has shape [2, 77]"),
        ({"x": np.array([Trap()]), "k": K}, "array 'x' is damaged, or holds Python objects"),
        ({"x": X, "k": K + 1}, "does not run on sample 1"),
        (None, "no .npz file"),
    ],
)
def test_bad_samples(arrays, cause, tmp_path):
    np.savez(tmp_path / "s.npz", **arrays) if arrays else (tmp_path / "s.npz").write_text("x,k")
    assert cause in refused(
        "optimize", saved(SAMPLED, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--sample", tmp_path / "s.npz"
    )


@pytest.mark.parametrize(
    ("expected", "actual", "equal"),
    [
        ([1, np.nan, np.inf], [1.000001, np.nan, np.inf], True),
        ([1, 2], [1, 2.01], False),
        ([1, np.nan], [1, 0], False),
        ([1, np.inf], [1, -np.inf], False),
        ([1, -3e38], [2, -3e38], False),
        ([1e-20, 2e-20], [0, 0], False),
        ([1, 2], [[1, 2]], False),
    ],
)
def test_what_counts_as_equal(expected, actual, equal):
    (difference,) = differences([{"y": np.float32(expected)}], [{"y": np.float32(actual)}])
    assert Tolerance(ROUNDING).accepts(difference) == equal


FLOAT = """m (float[n,64] x) => (float[n,64] y) <float fine = {0.001}, float coarse = {0.5}, int16 z = {0}> {
    a = Sin(x) b = Cos(a) y = Exp(b) }"""


def test_verify_finds_where_two_models_part(tmp_path):
    a, b = (
        saved(FLOAT, tmp_path / "a.onnx"),
        saved(FLOAT.replace("Cos", "Tanh").replace("n,", "3,"), tmp_path / "b.onnx"),
    )
    assert hone("verify", a, a).status == 0
    ran = hone("verify", a, b, "--json")
    assert (ran.status, ran.report["verification"]["first_difference"]["name"]) == (1, "b")
    assert "first part at tensor 'b'" in hone("verify", a, b).out


def test_verify_lists_the_tensors_that_lose_the_most():
    pairs = "Cos(ad)", "q = QuantizeLinear(b, coarse, z) bd = DequantizeLinear(q, coarse, z) y = Exp(bd)"
    quantized = FLOAT.replace(
        "b = Cos(a)", "p = QuantizeLinear(a, fine, z) ad = DequantizeLinear(p, fine, z) b = " + pairs[0]
    )
    report = onnx_hone.verify(parse(FLOAT), parse(quantized.replace("y = Exp(b)", pairs[1])), min_db=10)
    assert report["ok"] and [loss["name"] for loss in report["verification"]["largest_losses"]] == ["y", "b"]


def test_a_reference_with_other_outputs_is_refused(tmp_path):
    with pytest.raises(HoneError, match="output 'w'"):
        verification(FLOAT, reference=saved(FLOAT.replace(" y", " w"), tmp_path / "r.onnx"))


def test_a_model_that_amplifies_rounding_is_compared_step_by_step():
    text = """m (float[n,8] a, float[n,8] b) => (float[n,8] y) <float one = {1}, float huge = {1e7}> {
        r = Div(one, a) m = Mul(r, b) t = Atan(m) p = Mul(t, huge) s = Sin(p) y = Tanh(s) }"""
    found = verification(text)
    assert found["steps"] == 5 and found["outputs"][0]["db"] < 30
    with pytest.raises(CheckFailed, match="tanh_is_sin"):
        verification(text, rules=[tanh_is_sin])


def test_a_model_that_differs_from_itself_is_not_verified(monkeypatch):
    monkeypatch.setattr("onnx_hone.running.copies.set_seeds", lambda *_: None)
    monkeypatch.setattr(Runner, "close", Runner.close.__wrapped__)  # Each process has its own default seed.
    found = verification(RANDOM)
    assert found["status"] == "not verified" and "each time" in found["reason"]


def test_an_own_rule_makes_a_custom_operator():
    @rule("Abs", exactness=EXACT)
    def own_abs(node, g):
        return g.op("MyAbs", node.inputs[0], domain="com.example", k=3)

    written = onnx_hone.optimize(parse(CHAIN), rules=own_abs, verify=False).to_proto()
    assert ("com.example", "MyAbs") in [(node.domain, node.op_type) for node in written.graph.node]
    assert "com.example" in [entry.domain for entry in written.opset_import]
    with pytest.raises(CheckFailed, match="own_abs"):
        verification(CHAIN, rules=[own_abs])


@pytest.mark.parametrize("options", [{"opset": "21"}, {"dims": ["n"]}, {"input_shapes": {"x": 1}}, {"rules": [abs]}])
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises(HoneError, match=next(iter(options))):
        verification(CHAIN, **options)
