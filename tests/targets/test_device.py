"""`--compile`, `--emulate` and `--context`, with a script in the back end's place and, with --real, the real ones."""

import importlib.util
import json
from pathlib import Path

import onnx
import pytest

import onnx_hone
from onnx_hone.cli.main import main
from onnx_hone.errors import CheckFailed, HoneError
from onnx_hone.options import Options
from onnx_hone.targets.qnn_htp import compiler
from onnx_hone.targets.qnn_htp.chips import chip_of
from tests.support import parse
from tests.targets.models import model, quantized

HTP = {"target": "qnn-htp"}
CHAIN = quantized(model("a = Abs(x) b = Tanh(a) c = Sin(b) d = Add(c, x) y = Cos(d)"))
# The CPU, which knows the model's operators by their names in its bytes, and can be told to mistake one.
STAND_IN = """
import pathlib, sys, time
import onnxruntime

class Session:
    def __init__(self, path, context=None, **_):
        data = pathlib.Path(path).read_bytes()
        {}
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.session = onnxruntime.InferenceSession(data, options)
        if context:
            pathlib.Path(context).write_bytes(data)
            print("spill_bytes=1\\nfill_bytes=2\\nwrite_total_bytes=3\\nread_total_bytes=4\\n" * 2, flush=True)

    def parts(self):
        return getattr(self, "answer", [(True, [("a", "Abs")])])

    def run(self, inputs):
        return dict(zip([output.name for output in self.session.get_outputs()], self.session.run(None, inputs)))
"""


@pytest.fixture
def backend(monkeypatch, tmp_path):
    """Puts the stand-in in the compiler's place. It runs this line as it loads a model."""
    script = tmp_path / "stand_in.py"
    monkeypatch.setattr(compiler, "SCRIPT", script)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: object())
    return lambda line="": script.write_text(STAND_IN.format(line), encoding="utf-8")


def test_a_failure_keeps_the_report_and_names_the_node(backend):
    backend("if b'Sin' in data: raise ValueError('bad graph')")
    report = onnx_hone.inspect(CHAIN, compile=True, **HTP)
    assert (report["compile_failure"]["node"], report["compile_failure"]["op"]) == ("c", "Sin")
    assert "bad graph" in report["failures"][0] and "--outputs" in report["failures"][0]
    assert report["placement"]["before"]["partitions"] and not report["ok"]


def test_a_crash_is_a_failure_with_its_cause(backend):
    backend("sys.exit('no luck')")
    report = onnx_hone.inspect(model("y = Cosh(x)"), compile=True, **HTP)
    assert "crashed (exit code 0x1): no luck" in report["compile_failure"]["message"]
    assert report["compile_failure"]["cause"] == "the HTP has no Cosh"


def test_a_hang_is_not_tried_again(backend, monkeypatch):
    backend("time.sleep(60)")
    monkeypatch.setattr(compiler, "TIME_LIMIT_SECONDS", 0.1)
    failure = onnx_hone.inspect(CHAIN, compile=True, **HTP)["compile_failure"]
    assert "did not finish" in failure["message"] and failure["node"] is None


@pytest.mark.parametrize(("target", "extra"), [("qnn-htp", "qnn"), ("openvino-npu", "openvino")])
def test_a_missing_back_end_names_the_extra(monkeypatch, target, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(HoneError, match=rf"onnx-hone\[{extra}\]"):
        onnx_hone.inspect(CHAIN, emulate=True, target=target)


@pytest.mark.parametrize("options", [{"emulate": True}, {"context": "c.onnx", "target": "openvino-npu"}])
def test_a_target_without_the_means_is_an_error(options):
    with pytest.raises(HoneError, match=f"--{next(iter(options))}"):
        onnx_hone.optimize(CHAIN, **options)


def test_the_answer_gets_reasons_and_an_order(backend):
    on_cpu = [("a_DequantizeLinear", "DequantizeLinear"), ("e", "Erf")]
    backend(f"self.answer = {[(True, [('a', 'Abs')]), (True, [('y', 'Sin')]), (False, on_cpu)]}")
    report = onnx_hone.inspect(quantized(model("a = Abs(x) e = Erf(a) y = Sin(e)")), compile=True, **HTP)
    assert report["placement"]["compiled"] == {
        "source": "compiler",
        "partitions": [{"nodes": 1}, {"nodes": 1}],
        "cpu_nodes": [{"label": "e", "op": "Erf", "reason": "the HTP has no Erf", "behind": None, "mended": True}],
        "unknown_nodes": [],
        "segments": [{"on_npu": on_npu, "nodes": 1} for on_npu in (True, False, True)],
        "device": "NPU",
        "copies_back": None,
    }


def test_a_back_end_that_agrees_passes(backend):
    backend()
    run = onnx_hone.optimize(CHAIN, emulate=True, quantized_io=True, **HTP).report["emulation"]
    assert (run["status"], run["runs"], run["outputs"][0]["identical"]) == ("passed", 3, True)


@pytest.mark.parametrize(("mistaken", "node"), [("Abs", "a"), ("Sin", "c"), ("Cos", "y")])
def test_the_first_node_that_parts_is_named(backend, mistaken, node):
    backend(f"data = data.replace(b'{mistaken}', b'Neg')")
    report = onnx_hone.inspect(CHAIN, emulate=True, **HTP)
    assert report["emulation"]["first_difference"] == {"node": node, "op": mistaken}
    assert f"first part at node '{node}'" in report["failures"][0]


def test_nothing_is_written_if_the_back_end_parts(backend, tmp_path):
    backend("data = data.replace(b'Sin', b'Neg')")
    with pytest.raises(CheckFailed, match="first part"):
        onnx_hone.optimize(CHAIN, emulate=True, context=tmp_path / "context.onnx", verify=False, **HTP)
    assert [path.name for path in tmp_path.iterdir()] == ["stand_in.py"]


def test_rounding_the_other_way_is_no_fault(backend):
    """With so few codes in use, being off by an eighth of a step leaves about 10 dB."""
    text = """g (float[64,64] x) => (float[64,64] y) <float s = {1}, uint8 z = {128}, float k = {0.0625}> {
        a = Add(x, k) q = QuantizeLinear(a, s, z) y = DequantizeLinear(q, s, z) }"""
    backend("data = data.replace(b'Add', b'Sub')")
    run = onnx_hone.inspect(parse(text), emulate=True, **HTP)["emulation"]
    assert run["status"] == "passed" and run["outputs"][0]["db"] < 15


def test_an_output_that_rounding_drowns_does_not_pass(backend):
    text = """g (float[64,64] x) => (float[64,64] y) <float s = {1}, uint8 z = {128}> {
        a = Abs(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) e = Sub(d, a) y = Sin(e) }"""
    backend("data = data.replace(b'Sin', b'Erf').replace(b'Abs', b'Neg')")
    run = onnx_hone.inspect(parse(text), emulate=True, **HTP)["emulation"]
    assert run["status"] == "failed" and "shows nothing" in run["reason"]


def test_a_run_on_the_cpu_alone_is_no_emulation(backend):
    backend("self.answer = [(False, [('y', 'Cosh')])]")
    report = onnx_hone.inspect(model("y = Cosh(x)"), emulate=True, **HTP)
    assert "takes no node" in report["failures"][0] and "emulation" not in report


def test_the_context_is_written_with_the_traffic_of_all_partitions(backend, tmp_path):
    backend()
    path = tmp_path / "context.onnx"
    found = onnx_hone.optimize(CHAIN, context=path, verify=False, **HTP).report["context"]
    assert found["bytes"] == path.stat().st_size
    assert found["memory_traffic"] == {"spilled_bytes": 2, "refilled_bytes": 4, "written_bytes": 6, "read_bytes": 8}


def test_a_context_that_does_not_load_leaves_the_old_file(backend, tmp_path):
    backend("assert not path.endswith('context.onnx'), 'damaged'")
    (path := tmp_path / "old.onnx").write_bytes(b"old")
    with pytest.raises(CheckFailed, match=r"--context.*damaged"):
        onnx_hone.optimize(CHAIN, context=path, verify=False, **HTP)
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("name", ["in.onnx", "out.onnx"])
def test_the_context_replaces_no_model_of_the_run(backend, tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    onnx.save(CHAIN, "in.onnx")
    assert main(["optimize", "in.onnx", "out.onnx", "--target", "qnn-htp", "--context", name]) == 2
    assert "--context" in capsys.readouterr().err


@pytest.mark.parametrize(("soc", "name"), [("88", "SC8480XP"), (60, "SC8380XP"), ("sm8635", "SM8635")])
def test_a_chip_has_a_name_and_a_number(soc, name):
    assert chip_of(Options(soc=soc)).name == name


def test_a_cause_is_given_once(tmp_path, capsys):
    text = "g (float[4] x) => (y) { n = NonZero(x) c = Cast<to=1>(n) a = Abs(c) b = Cosh(a) y = Sin(b) }"
    onnx.save(parse(text), tmp_path / "model.onnx")
    main(["inspect", str(tmp_path / "model.onnx"), "--target", "qnn-htp"])
    rows = capsys.readouterr().out.partition("On the CPU")[2].partition("\n\n")[0].splitlines()[2:]
    assert len(rows) == 1 and "the HTP has no NonZero; 4 nodes behind it too" in rows[0]


@pytest.mark.real
def test_a_real_context_reloads_and_is_recognized(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime_qnn")
    monkeypatch.chdir(tmp_path)
    onnx.save(CHAIN, "in.onnx")
    flags = ["--target", "qnn-htp", "--soc", "88", "--compile", "--require-npu", "--json"]
    assert main(["optimize", "in.onnx", "out.onnx", "--emulate", "--context", "context.onnx", *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["context"]["memory_traffic"]["read_bytes"] > 0 and report["emulation"]["outputs"][0]["db"] > 40
    assert {path.name for path in Path().iterdir()} == {"in.onnx", "out.onnx", "context.onnx"}
    assert main(["inspect", "context.onnx", *flags]) == 0
    found = json.loads(capsys.readouterr().out)["precompiled"]
    assert (found["provider"], found["partitions"]) == ("QNNExecutionProvider", 1)


@pytest.mark.real
def test_openvino_runs_the_result():
    pytest.importorskip("openvino")
    run = onnx_hone.optimize(CHAIN, target="openvino-npu", emulate=True).report["emulation"]
    assert run["status"] == "passed" and run["outputs"][0]["db"] > 60
