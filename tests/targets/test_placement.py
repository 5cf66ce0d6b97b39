import contextlib
from pathlib import Path

import onnx
import pytest

import onnx_hone
from onnx_hone.options import Options
from onnx_hone.targets import find_target, target_names
from onnx_hone.targets.placement import predict
from tests.support import NeverRan, assert_same_results, is_valid, parse, real_inputs, rewrite, session
from tests.targets.models import loaded, model, placement

TRAPS = sorted(Path(__file__).parents[1].glob("traps/*.onnxtxt"))
NPUS = [name for name in target_names() if find_target(name).refusal]


def pytest_generate_tests(metafunc):
    if "corpus_model" in metafunc.fixturenames:
        folder = metafunc.config.getoption("--corpus")
        paths = sorted(Path(folder).rglob("*.onnx")) if folder else []
        metafunc.parametrize("corpus_model", paths, ids=lambda path: path.stem)


@pytest.mark.parametrize(
    ("body", "segments"),
    [
        ("a = Abs(x) y = Sin(a)", [(True, 2)]),
        ("a = Abs(x) c = Cosh(a) y = Sin(c)", [(True, 1), (False, 1), (True, 1)]),
        ("c = Cosh(x) a = Abs(x) y = Add(a, c)", [(False, 1), (True, 2)]),
        ("a = Abs(x) c = Cosh(a) b = Sin(a) d = Sinh(b) y = Add(c, d)", [(True, 2), (False, 2), (True, 1)]),
        ("c = Cosh(one) dead = Sinh(x) y = Add(x, c)", [(True, 1)]),
        ("s = Shape(x) k = ConstantOfShape(s) y = Add(x, k)", [(True, 1)]),
    ],
)
def test_partitions_are_cut_as_the_runtime_cuts_them(body, segments):
    found = placement(model(body))
    assert list(found.segments) == segments
    assert len(found.partitions) == sum(on_npu for on_npu, _ in segments)


@pytest.mark.parametrize("target", NPUS)
def test_a_free_size_keeps_a_node_on_the_cpu(target):
    proto = parse("g (float[n,4] x) => (float[n,4] y) { y = Abs(x) }")
    report = onnx_hone.inspect(proto, target=target, require_npu=True)
    assert not report["ok"]
    assert [node["reason"] for node in report["placement"]["before"]["cpu_nodes"]] == ["the size of 'x' is not fixed"]
    assert onnx_hone.inspect(proto, target=target, require_npu=True, dims={"n": 1})["ok"]


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize(
    ("rest", "on_cpu"),
    [
        ("(float[a,b] y) { s = Squeeze(x, axes) y = Neg(s) }", ["Squeeze", "Neg"]),
        ("(float[a,b,c,d] y) { s = Unsqueeze(x, axes) y = Neg(s) }", ["Unsqueeze", "Neg"]),
        ("(float[2,4] y) { y = Squeeze(x, axes) }", []),
        ("(float[-1,4] y) { y = Squeeze(x, axes) }", ["Squeeze"]),
    ],
)
def test_an_unknown_rank_is_a_free_size_unless_the_file_declares_it(target, rest, on_cpu):
    report = onnx_hone.inspect(parse(f"g (float[2,1,4] x, int64[1] axes) => {rest}"), target=target)
    assert [node["op"] for node in report["placement"]["before"]["cpu_nodes"]] == on_cpu


def test_the_generic_target_predicts_nothing():
    assert predict(loaded(model("y = Abs(x)")), find_target("generic"), Options()) is None


def with_fixed_sizes(proto):
    for value in real_inputs(proto):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.shape.SetInParent()
        for dim in value.type.tensor_type.shape.dim:
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_value = 2
    return proto


def runs(proto):
    try:
        return session(proto) is not None
    except Exception:
        return False


def assert_survives(proto, target):
    """The general rules have tests of their own, so the target is held to what they make of the model."""
    before = with_fixed_sizes(proto)
    general, outcome = rewrite(before).model, rewrite(before, target=target)
    assert is_valid(outcome.model) or not is_valid(general)
    assert predict(loaded(outcome.model), find_target(target), Options(target=target))
    if runs(before):
        assert runs(outcome.model)
        if outcome.journal.exactness != "lossy":
            with contextlib.suppress(NeverRan):
                assert_same_results(general, outcome, {}, None)


@pytest.mark.parametrize("target", NPUS)
@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_trap(path, target):
    assert_survives(parse(path.read_text(encoding="utf-8")), target)


@pytest.mark.parametrize("target", NPUS)
def test_corpus(corpus_model, target):
    assert_survives(onnx.load(corpus_model), target)


def test_quantized_scales_are_the_cause_of_all_behind_their_resize():
    constants = "float s = {0.0078}, uint8[4] codes = {127, 127, 255, 255}"
    body = "scales = DequantizeLinear(codes, s) r = Resize(x, , scales) y = Abs(r)"
    found = placement(model(body, "float[1,2,4,4] x", constants)).cpu_nodes
    assert found and all("its scales are quantized" in node.reason for node in found)
