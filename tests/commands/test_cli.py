import re
import subprocess
import sys
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone.cli.arguments import make_parser
from onnx_hone.options import Options
from tests.command import hone, saved
from tests.support import parse

DOCS = Path(__file__).parents[2] / "docs"
SIMPLE = "m (float[batch,4] x) => (float[batch,4] y) { i = Identity(x) y = Abs(i) }"
# The NPU has no Sinh, so that cuts the graph in two.
CUT = """m (uint8[1,8] x) => (uint8[1,8] y) <float s = {0.02}, uint8 z = {128}> {
    a = DequantizeLinear(x, s, z) b = Tanh(a) c = QuantizeLinear(b, s, z)
    d = DequantizeLinear(c, s, z) [odd] e = Sinh(d) f = QuantizeLinear(e, s, z)
    g = DequantizeLinear(f, s, z) h = Tanh(g) y = QuantizeLinear(h, s, z) }"""


@pytest.mark.parametrize(("flag", "shown"), [("--help", "examples:"), ("--version", onnx_hone.__version__)])
def test_help_and_version_do_not_import_onnx(flag, shown):
    ran = subprocess.run([sys.executable, "-X", "importtime", "-m", "onnx_hone", flag], capture_output=True, text=True)
    assert ran.returncode == 0 and shown in ran.stdout
    assert not re.search(r"\| +(onnx|numpy)$", ran.stderr, re.MULTILINE)


def test_the_summary(tmp_path):
    ran = hone("optimize", saved(SIMPLE, tmp_path / "m.onnx"), tmp_path / "out.onnx")
    assert (ran.status, ran.err) == (0, "")
    assert re.search(r"Identity +1 +0", ran.out) and "Passed on 3 inputs" in ran.out and "2 -> 1 node," in ran.out


def test_names_stay_text_in_a_terminal(tmp_path):
    model = parse(SIMPLE)
    model.graph.input[0].name = model.graph.node[0].input[0] = "[/bold]:smile:\x1b[2J\u202e"
    path = saved(model, tmp_path / "m.onnx")
    for ran in (hone("inspect", path), hone("inspect", path, "--input-shape", "q=1")):
        assert "[/bold]:smile:\\x1b[2J\\u202e" in ran.out + ran.err and "\x1b" not in ran.out + ran.err


def test_rules_lists_each_rule_with_its_line():
    assert re.search(r"div_mul +1 +rounding +\(1 / a\) \* b", hone("rules").out)


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ("--level 0", 2),
        ("--skip noops", 2),
        ("--only folding", 2),
        ("--only noops --level 0", 1),
        ("--skip div_mul", 1),
    ],
)
def test_choosing_rules(flags, left, tmp_path):
    ran = hone(
        "optimize", saved(SIMPLE, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--no-verify", "--json", *flags.split()
    )
    assert ran.report["output"]["nodes"] == left


def test_inspect_says_why_a_node_is_on_the_cpu(tmp_path):
    path = saved(CUT, tmp_path / "m.onnx")
    placed = hone("inspect", path, "--target", "qnn-htp", "--json").report["placement"]["before"]
    assert (placed["source"], len(placed["partitions"])) == ("predicted", 2)
    assert [(node["label"], node["mended"]) for node in placed["cpu_nodes"]] == [("odd", False)]
    assert placed["cpu_nodes"][0]["reason"] in hone("inspect", path, "--target", "qnn-htp").out


def test_require_npu_fails_and_writes_no_model(tmp_path):
    ran = hone("optimize", saved(CUT, tmp_path / "m.onnx"), tmp_path / "o.onnx", "--target", "qnn-htp", "--require-npu")
    assert ran.status == 1 and "2 NPU partitions" in ran.err and not (tmp_path / "o.onnx").exists()


def keys(value):
    if isinstance(value, list):
        return {key for item in value for key in keys(item)}
    if not isinstance(value, dict):
        return set()
    by_name = ("operators", "opsets", "weight_bytes", "runs")
    return set(value).union(*(keys(item) for key, item in value.items() if key not in by_name))


def test_every_key_of_the_report_is_documented():
    model, options = parse(CUT), {"target": "qnn-htp"}
    other = parse(CUT.replace("Sinh", "Cos"))
    reports = [
        onnx_hone.optimize(parse(SIMPLE), int32=True).report,
        onnx_hone.inspect(model, **options),
        onnx_hone.verify(model, other),
    ]
    reports.append(onnx_hone.optimize(model, target="openvino-npu").report)
    page = (DOCS / "report.md").read_text(encoding="utf-8")
    assert {key for key in keys(reports) if f"`{key}`" not in page} == set()


def test_every_flag_has_a_keyword_and_both_are_documented():
    commands = make_parser()._subparsers._group_actions[0].choices
    flags = {
        action.option_strings[-1]: action.dest for action in commands["optimize"]._actions if action.option_strings
    }
    manual, api = ((DOCS / name).read_text(encoding="utf-8") for name in ("cli.md", "python.md"))
    assert [flag for flag in flags if f"`{flag}" not in manual] == []
    assert set(flags.values()) - set(Options.__dataclass_fields__) == {"help", "json"}
    assert [name for name in (*Options.__dataclass_fields__, *onnx_hone.__all__) if f"`{name}" not in api] == []
    assert all(hasattr(onnx_hone, name) for name in onnx_hone.__all__)


def test_the_page_of_rules_is_current():
    from tests.rules_page import PAGE, render

    assert PAGE.read_text(encoding="utf-8") == render(), "run `python -m tests.rules_page`"


def test_the_manuals_rule_passes_its_test():
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "own-rules.md").read_text(encoding="utf-8"), re.DOTALL))
    names = {}
    exec(code, names)
    tests = [test for name, test in names.items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()
