"""--measure. No test depends on how fast this machine is."""

import numpy as np
import pytest

import onnx_hone
from onnx_hone.running import latency
from tests.command import hone, saved
from tests.commands.test_report import assert_has_type
from tests.support import parse

MODEL = "m (float[n,8] x, int64[2] k) => (float[n,8] y, int64[2] z) { [wave] s = Sin(x) y = Identity(s) z = Abs(k) }"


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(latency, "_SECONDS", 0.001)


def with_times(monkeypatch, before, after):
    monkeypatch.setattr(latency, "take_turns", lambda *_: [before, after])


@pytest.mark.parametrize("options", [{}, {"verify": False, "int32": True}])
def test_optimize_times_both_models(options):
    report = onnx_hone.optimize(parse(MODEL), measure=True, dims={"n": 4}, **options).report
    found = report["latency"]
    assert_has_type(report, onnx_hone.report.schema.Report)
    assert found["inputs"] == {"x": [4, 8], "k": [2]} and found["turns"] >= 8 and found["threads"] >= 1
    assert all(0 < t["low_ms"] <= t["ms"] <= t["high_ms"] for t in (found["before"], found["after"]))


@pytest.mark.parametrize(("body", "sizes"), [("y = Sin(x)", [1, 64]), ("y = Gather<axis = 1>(row, at)", [1, 12])])
def test_free_sizes_are_not_tiny_unless_the_model_needs_that(body, sizes):
    text = f"""m (float[n,s] x) => (float[?,?] y) <float[1,13] row = {{{"1," * 12}2}}> {{
        at = Shape(x)  {body}
    }}"""
    report = onnx_hone.inspect(parse(text), measure=True)
    assert report["latency"]["inputs"] == {"x": sizes} and "made-up sizes" in report["hints"][-1]


@pytest.mark.parametrize(
    ("after", "words", "warns"),
    [([0.5] * 20, "2.00 times as fast", False), ([2.0] * 20, "2.00 times as slow", True),
     ([1.01] * 20, "beyond noise", False), ([0.5, 0.6, 1.9, 2.0, 2.1] * 4, "beyond noise", False)],
)  # fmt: skip
def test_a_difference_is_told_from_noise(after, words, warns, monkeypatch, tmp_path):
    with_times(monkeypatch, [1.0] * 20, after)
    source = saved(MODEL, tmp_path / "m.onnx")
    ran = hone("verify", source, source, "--measure")
    assert ran.status == 0 and words in ran.out.splitlines()[-1] and ("slower" in ran.err) == warns


def test_inspect_shows_where_the_time_goes(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones((77, 8), np.float32), k=np.int64([1, 2]))
    source, page = saved(MODEL, tmp_path / "m.onnx"), tmp_path / "page.html"
    found = hone("inspect", source, "--measure", "--sample", tmp_path / "s.npz", "--html", page, "--json").report[
        "latency"
    ]
    assert found["inputs"]["x"] == [77, 8] and found["after"] is None
    assert ("wave", "Sin") in [(node["node"], node["op"]) for node in found["nodes"]]
    assert all(
        text in page.read_text(encoding="utf-8") for text in ("Time by operator", "Slowest nodes", 'class="plot"')
    )


def test_a_model_that_does_not_run_is_a_warning():
    text = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]> m (float[2] x) => (float[2] y) { y = my.Op(x) }'
    report = onnx_hone.inspect(parse(text), measure=True)
    assert report["latency"] is None and "could not be measured" in report["warnings"][0]
