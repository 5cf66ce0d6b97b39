"""The prediction against Chromium's log, and the results there against the original's on the CPU."""

import numpy as np
import onnx
import pytest

import onnx_hone
from benchmarks import zoo
from onnx_hone.options import Options
from onnx_hone.targets.webgpu.browser import logged_placement
from tests.command import hone, saved
from tests.support import assert_close, run, trials
from tests.webgpu.cases import MENDED, PLACEMENTS
from tests.webgpu.mobilenet import mobilenet

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", PLACEMENTS)
def test_the_log_has_what_is_predicted(name, browser, tmp_path):
    case = PLACEMENTS[name]
    placement = logged_placement(browser, saved(case.model, tmp_path / "m.onnx"), Options())
    assert sorted(node.label for node in placement.cpu_nodes) == sorted(case.on_cpu.split())
    assert [copy.tensor for copy in placement.copies_back] == case.copied.split()


@pytest.mark.parametrize("name", MENDED)
def test_a_mended_model_stays_on_the_gpu_and_agrees(name, browser, tmp_path):
    model, out = MENDED[name].model, tmp_path / "out.onnx"
    onnx_hone.optimize(model, target="webgpu", verify=False).save(out)
    assert not logged_placement(browser, out, Options()).copies_back
    inputs = next(trials(model))
    (expected,) = run(model, inputs)
    assert_close(expected, browser.run(out, inputs, 10)["y"], 60 if expected.dtype.kind == "f" else None)


def assert_whole_on_the_gpu(source, tmp_path, *flags):
    ran = hone(
        "optimize",
        source,
        tmp_path / "web.onnx",
        "--target",
        "webgpu",
        "--compile",
        "--emulate",
        "--strict",
        "--json",
        *flags,
    )
    report = ran.report
    assert ran.status == 0, report["failures"]
    ours, theirs = (report["placement"][when] for when in ("after", "compiled"))
    assert ours["copies_back"] == theirs["copies_back"] == []
    assert sorted(node["label"] for node in ours["cpu_nodes"]) == sorted(node["label"] for node in theirs["cpu_nodes"])
    assert min(output["db"] for output in report["emulation"]["outputs"]) > 60
    return report


def test_minilm_with_free_sizes_runs_from_shards(tmp_path):
    ids = np.array([[101, 7592, 2088, 102, 0, 0], [101, 2023, 2003, 1037, 3231, 102]])
    np.savez(tmp_path / "text.npz", input_ids=ids, attention_mask=np.sign(ids), token_type_ids=ids * 0)
    report = assert_whole_on_the_gpu(
        zoo.path("minilm"), tmp_path, "--shard-size", "48MB", "--sample", tmp_path / "text.npz"
    )
    assert len(report["shards"]) == 2
    assert (
        onnx.load(tmp_path / "web.onnx", load_external_data=False)
        .graph.input[0]
        .type.tensor_type.shape.dim[1]
        .dim_param
    )


def test_mobilenet_of_a_new_opset_runs(tmp_path):
    report = assert_whole_on_the_gpu(saved(mobilenet(opset=23), tmp_path / "m.onnx"), tmp_path)
    assert report["placement"]["before"]["copies_back"] and report["output"]["opsets"][""] == 21
