"""With --real: what Qualcomm's compiler and emulator make of our results."""

import importlib.util

import numpy as np
import onnx
import pytest

import onnx_hone
from benchmarks import zoo
from onnx_hone.targets.qnn_htp.session import Session
from tests.support import decibels, rewrite, run, trials
from tests.targets import test_masks
from tests.targets.models import ISLAND, REFUSED, TAKEN, placement, quantized

needs_compiler = pytest.mark.skipif(not importlib.util.find_spec("onnxruntime_qnn"), reason="needs onnx-hone[qnn]")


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
    assert onnx_hone.inspect(path, target="qnn-htp", compile=True, require_npu=True)["ok"]
    assert decibels(run(onnx.load(zoo.path("minilm")), inputs)[0], run(onnx.load(path), inputs)[0]) > 10
