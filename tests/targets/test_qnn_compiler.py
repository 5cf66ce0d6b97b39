"""The child process that asks Qualcomm's compiler, and with --real the compiler itself."""

import importlib.util

import numpy as np
import onnx
import pytest

import onnx_hone
from benchmarks import zoo
from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.report.sections.placement import placement_section
from onnx_hone.targets.qnn_htp import compiler
from onnx_hone.targets.qnn_htp.session import Session
from tests.support import decibels, rewrite, run, trials
from tests.targets import test_masks
from tests.targets.models import ISLAND, REFUSED, TAKEN, model, placement, quantized

OPTIONS = Options(target="qnn-htp")
needs_compiler = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="needs onnx-hone[qnn]")


@pytest.fixture
def worker(monkeypatch, tmp_path):
    """Puts a script in the compiler's place."""
    script = tmp_path / "worker.py"
    monkeypatch.setattr(compiler, "SCRIPT", script)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: object())
    return lambda text: script.write_text(f"import sys, time\n{text}", encoding="utf-8")


def answering(answer):
    return f"class Session:\n  def __init__(self, *_, **__): pass\n  def parts(self): return {answer!r}"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("sys.exit('no luck')", r"crashed \(exit code 0x1\): no luck"),
        ("def Session(*_, **__): raise ValueError('bad graph')", "cannot load it: bad graph"),
    ],
)
def test_a_failure_is_a_message(worker, tmp_path, script, message):
    worker(script)
    with pytest.raises(HoneError, match=message):
        compiler.compile_model(tmp_path / "model.onnx", OPTIONS)


def test_a_hang_is_a_message(worker, tmp_path, monkeypatch):
    worker("time.sleep(60)")
    monkeypatch.setattr(compiler, "TIME_LIMIT_SECONDS", 0.1)
    with pytest.raises(HoneError, match="did not finish"):
        compiler.compile_model(tmp_path / "model.onnx", OPTIONS)


def test_a_missing_compiler_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(HoneError, match=r"onnx-hone\[qnn\]"):
        compiler.compile_model(tmp_path / "model.onnx", OPTIONS)


def test_the_answer_gets_reasons_and_an_order(worker, tmp_path):
    onnx.save(quantized(model("a = Abs(x) e = Erf(a) y = Sin(e)")), tmp_path / "model.onnx")
    on_cpu = [("a_DequantizeLinear", "DequantizeLinear"), ("e", "Erf")]
    worker(answering([(True, [("a", "Abs")]), (True, [("y", "Sin")]), (False, on_cpu)]))
    placed = compiler.compile_model(tmp_path / "model.onnx", OPTIONS)
    assert placement_section(None, None, placed)["compiled"] == {
        "source": "compiler",
        "partitions": [{"nodes": 1}, {"nodes": 1}],
        "cpu_nodes": [{"label": "e", "op": "Erf", "reason": "the HTP has no Erf"}],
        "segments": [{"on_npu": on_npu, "nodes": 1} for on_npu in (True, False, True)],
    }


def compiled(proto, soc=(60, 73)):
    """A session, its number of partitions, and the operators on the CPU."""
    session = Session(proto.SerializeToString(), *soc)
    found = session.parts()
    return session, sum(on_npu for on_npu, _ in found), [op for on_npu, nodes in found if not on_npu for _, op in nodes]


def assert_runs_on_the_npu(proto, inputs, least_db, soc=(60, 73)):
    session, partitions, on_cpu = compiled(proto, soc)
    assert (partitions, on_cpu) == (1, [])
    assert decibels(run(proto, inputs)[0], next(iter(session.run(inputs).values()))) > least_db


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize("code_type", [np.uint8, np.int8, np.uint16, None])
@pytest.mark.parametrize("name", REFUSED | TAKEN)
def test_each_pattern_on_the_emulator(name, code_type):
    original = (REFUSED | TAKEN)[name]
    after = rewrite(quantized(original, code_type) if code_type else original, target="qnn-htp").model
    assert_runs_on_the_npu(after, next(trials(original)), 20 if code_type in (np.uint8, np.int8) else 40)


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize("name", REFUSED)
def test_the_prediction_agrees_on_what_is_refused(name):
    before = quantized(REFUSED[name])
    on_cpu, predicted = compiled(before)[2], placement(before).cpu_nodes
    assert on_cpu
    assert {node.op for node in predicted} <= set(on_cpu)


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize("name", test_masks.MASKS)
def test_each_mask_on_the_emulator(name):
    after = rewrite(test_masks.pair(test_masks.MASKS[name])[1], target="qnn-htp").model
    assert_runs_on_the_npu(after, test_masks.SAMPLES[0], 30)


@pytest.mark.real
@needs_compiler
def test_an_island_on_a_chip_without_float16():
    after = rewrite(ISLAND, target="qnn-htp", soc="QCS6490").model
    assert compiled(ISLAND, (35, 68))[2]
    assert compiled(after, (35, 68))[1:] == (1, [])


@pytest.mark.real
@needs_compiler
def test_minilm(tmp_path):
    path, inputs = tmp_path / "model.onnx", zoo.inputs("minilm")
    onnx_hone.optimize(zoo.path("minilm_q"), target="qnn-htp").save(path)
    assert compiler.compile_model(path, OPTIONS).is_all_on_npu
    assert decibels(run(onnx.load(zoo.path("minilm")), inputs)[0], run(onnx.load(path), inputs)[0]) > 10
