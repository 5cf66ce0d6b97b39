"""A target and its passes are one folder, and the pipeline treats them like its own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone import pipeline, targets
from onnx_hone.options import Options
from tests.command import hone, saved
from tests.support import parse

TOY = """
from onnx_hone.graph.facts import shape
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.targets.target import Target

@graph_pass(exactness=EXACT)
def negate_by_product(g):
    for node in [node for node in g.model.graph if node.op_type == "Neg"]:
        x = node.inputs[0]
        g.rewrite(node, lambda: g.Mul(x, g.constant(FACTOR, x)))

@graph_pass(exactness=EXACT)
def wrap_output(g):
    (old,) = g.model.graph.outputs
    g.take_over_output(old, g.behind(old, WRAPPER))

@graph_pass(exactness=None)
def tell_shapes(g):
    g.journal.hints.append(str([shape(node.outputs[0]) for node in g.model.graph]))

TARGET = Target(
    name="toy",
    after_rules=[negate_by_product, wrap_output, tell_shapes],
    refusal=lambda node, options: "the toy cannot negate" if node.op_type == "Neg" else None,
)
"""
MODEL = "m (float[3] x) => (float[3] y) { i = Identity(x)  s = Sin(i)  [flip] n = Neg(s)  y = Exp(n) }"


@pytest.fixture
def toy(tmp_path, monkeypatch):
    def install(factor=-1, wrapper="Identity"):
        (tmp_path / "toy").mkdir()
        (tmp_path / "toy" / "__init__.py").write_text(f"FACTOR, WRAPPER = {factor}, {wrapper!r}\n{TOY}")
        monkeypatch.setattr(targets, "__path__", [*targets.__path__, str(tmp_path)])

    yield install
    targets.find_target.cache_clear()
    sys.modules.pop("onnx_hone.targets.toy", None)


def test_a_folder_is_a_target(toy, tmp_path):
    toy()
    source = saved(MODEL, tmp_path / "m.onnx")
    report = hone("optimize", source, tmp_path / "out.onnx", "--target", "toy", "--require-npu", "--json").report
    assert report["ok"] and report["verification"]["status"] == "passed"
    assert report["output"]["operators"] == {"Exp": 1, "Identity": 1, "Mul": 1, "Sin": 1}
    assert report["placement"]["before"]["cpu_nodes"][0]["reason"] == "the toy cannot negate"
    assert report["hints"] == [str([(3,)] * 4)]  # The new nodes' shapes are known, though no pass asked for that.


@pytest.mark.parametrize(
    ("fault", "culprit"), [({"factor": -2}, ("negate_by_product", "flip")), ({"wrapper": "Neg"}, ("wrap_output", None))]
)
def test_bisection_names_a_wrong_pass(fault, culprit, toy):
    toy(**fault)
    with pytest.raises(onnx_hone.CheckFailed, match=culprit[0]) as failed:
        onnx_hone.optimize(parse(MODEL), target="toy")
    found = failed.value.report["verification"]["culprit"]
    assert (found["rule"], found["node"]) == culprit
    assert found["flag"] == f"--skip {culprit[0]}"
    assert onnx_hone.optimize(parse(MODEL), target="toy", skip=culprit[0]).report["ok"]


def test_the_manual_lists_every_pass():
    page = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\|(.*?)\|", page.partition("## Passes")[2].partition("\n## ")[0], re.MULTILINE)
    listed = re.findall(r"`(\w+)`", " ".join(cells))
    names = [graph_pass.name for graph_pass in (*pipeline.BASELINE, *pipeline.passes(Options()))]
    assert [name for name in dict.fromkeys(listed) if name in names] == list(dict.fromkeys(names))


def test_no_code_outside_a_targets_folder_names_it():
    source = Path(onnx_hone.__file__).parent
    for name in targets.target_names():
        home = source / "targets" / name.replace("-", "_")
        files = [file for file in source.rglob("*.py") if home not in file.parents and file.name != "options.py"]
        assert [file.name for file in files if f'"{name}"' in file.read_text(encoding="utf-8")] == []


def test_a_plain_run_imports_only_what_it_needs(tmp_path):
    program = (
        "import sys; from onnx_hone.cli.main import main; main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    )
    arguments = ["optimize", saved(MODEL, tmp_path / "m.onnx"), tmp_path / "out.onnx", "--no-verify"]
    imported = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    ).stderr.split()
    slow = ("onnxruntime", "scipy", "jinja2", "onnx_hone.running", "onnx_hone.verification")
    assert "onnx_hone.pipeline" in imported and [name for name in imported if name.startswith(slow)] == []
