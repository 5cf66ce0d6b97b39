"""With --real: what Qualcomm's compiler and emulator make of our results."""

import contextlib
import importlib.util

import numpy as np
import onnx
import pytest

from onnx_hone.options import Options
from onnx_hone.targets.qnn_htp.session import Session
from tests.support import decibels, rewrite, run, trials
from tests.targets import test_masks
from tests.targets.models import ISLAND, REFUSED, TAKEN, placement, quantized
from tests.targets.test_qnn_forms import MENDED
from tests.targets.test_qnn_quantizers import SMALL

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
@pytest.mark.parametrize("rule", MENDED)
def test_each_mended_form_on_the_emulator(rule):
    inputs = next(trials(MENDED[rule]))
    if rule == "float_norm_without_squares":
        inputs["x"] *= 3000
    assert_runs_on_the_npu(rewrite(MENDED[rule], target="qnn-htp").model, inputs, 20)


@pytest.mark.real
@needs_compiler
def test_an_island_on_a_chip_without_float16():
    after = rewrite(ISLAND, target="qnn-htp", soc="QCS6490").model
    assert compiled(ISLAND, (35, 68))[2]
    assert compiled(after, (35, 68))[1:] == (1, [])


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize("name", SMALL)
def test_each_small_model_on_the_emulator(name):
    original = onnx.parser.parse_model(SMALL[name].read_text())
    session, partitions, on_cpu = compiled(rewrite(original, target="qnn-htp").model)
    assert (partitions, on_cpu) == (1, [])
    inputs = next(trials(original))
    if name == "reciprocal_16":  # Most random numbers would saturate its Q.
        inputs = {"x": np.linspace(0.04, 0.13, 8, dtype=np.float32)[None]}
    assert decibels(run(original, inputs)[0], next(iter(session.run(inputs).values()))) > 35


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize(("code_type", "least_db"), [(np.uint8, 25), (np.uint16, 40)])
def test_mish_optimized_quantized_and_optimized_again(code_type, least_db):
    original = onnx.parser.parse_model(SMALL["mish"].read_text())
    after = rewrite(quantized(rewrite(original, target="qnn-htp").model, code_type), target="qnn-htp").model
    assert_runs_on_the_npu(after, next(trials(original)), least_db)


@pytest.mark.real
@needs_compiler
@pytest.mark.parametrize("part", range(4))
def test_a_round_of_the_probe(part, tmp_path):
    from benchmarks.probe.campaign import Prober, draw, names

    prober = Prober(Options(target="qnn-htp"), tmp_path)
    with contextlib.closing(prober.runner):
        answers = [
            (case.name, one) for case in filter(None, map(draw, names(0, 1)[part::4])) for one in prober.ask(case)
        ]
    assert sum(one.predicted == one.compiled == "whole" for _, one in answers) > len(answers) / 2
    assert not [name for name, one in answers if one.is_falsely_whole or one.is_silently_wrong or one.is_spoiled]
