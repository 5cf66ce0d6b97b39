import pytest

import onnx_hone
from tests.command import hone, refused, saved
from tests.support import parse
from tests.webgpu.cases import MENDED, PLACEMENTS


def predicted(model):
    return onnx_hone.inspect(model, target="webgpu")["placement"]["before"]


@pytest.mark.parametrize("name", PLACEMENTS)
def test_each_fallback_and_copy_back_is_predicted(name):
    case = PLACEMENTS[name]
    placement = predicted(case.model)
    assert [node["label"] for node in placement["cpu_nodes"]] == case.on_cpu.split()
    assert [copy["tensor"] for copy in placement["copies_back"]] == case.copied.split()


def test_a_branch_is_looked_into():
    text = """g (float[4] x, bool c) => (float[4] y) { a = Tanh(x)
        y = If(c) <then_branch = t () => (float[4] p) { p = Round(a) },
                   else_branch = e () => (float[4] q) { q = Neg(a) }> }"""
    assert predicted(parse(text))["copies_back"] == [
        {"tensor": "a", "node": "p", "op": "Round", "reason": "WebGPU has no Round"}
    ]


def test_the_summary_and_the_page_speak_of_a_gpu(tmp_path):
    source, page = saved(MENDED["counting"].model, tmp_path / "m.onnx"), tmp_path / "page.html"
    ran = hone("inspect", source, "--target", "webgpu", "--html", page)
    for text in (" ".join(ran.out.split()), page.read_text(encoding="utf-8")):
        assert "1 tensor copied back" in text and "0 tensors copied back" in text
        assert "Waiting for a copy back from the GPU" in text and "NPU" not in text


@pytest.mark.parametrize(("name", "status"), [("sizes", 0), ("no kernel", 1)])
def test_the_gate_allows_nodes_on_the_cpu_but_no_copy_back(name, status, tmp_path):
    source = saved(PLACEMENTS[name].model, tmp_path / "m.onnx")
    ran = hone(
        "optimize", source, tmp_path / "out.onnx", "--target", "webgpu", "--require-npu", "--no-verify", "--json"
    )
    assert ran.status == status
    assert bool(status) == any("The CPU waits for the GPU at node 'b'" in line for line in ran.report["warnings"])


@pytest.mark.parametrize(
    ("missing", "advice"),
    [("playwright", "onnx-hone[web]"), ("browser", "ONNX_HONE_CHROMIUM"), ("runtime", "npm install onnxruntime-web")],
)
def test_emulating_says_what_to_install(missing, advice, tmp_path, monkeypatch):
    source = saved(PLACEMENTS["sizes"].model, tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ONNX_HONE_ORT_WEB", raising=False)
    monkeypatch.delenv("ONNX_HONE_CHROMIUM", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None if name == missing else name)
    monkeypatch.setattr("shutil.which", lambda name: None if missing == "browser" else name)
    assert advice in refused("optimize", source, tmp_path / "out.onnx", "--target", "webgpu", "--emulate")
    assert not (tmp_path / "out.onnx").exists()
