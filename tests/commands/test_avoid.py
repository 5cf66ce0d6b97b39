"""`--avoid` and `--inline-functions` as a user meets them."""

import subprocess
import sys

import onnx
import pytest

import onnx_hone
from tests.command import hone
from tests.support import check, parse

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
FUNCTIONS = f"""{HEADER} m (float[2] x) => (float[2] y) {{ a = local.Outer(x)  y = local.Plain(a) }}
    <domain: "local", opset_import: ["" : 20, "local" : 1]> Outer (x) => (y) {{ y = local.Inner<a=0.5>(x) }}
    <domain: "local", opset_import: ["" : 19]> Inner <a> (x) => (y) {{ y = Elu<alpha: float = @a>(x) }}
    <domain: "local", opset_import: ["" : 20]> Plain (x) => (y) {{ y = Sin(x) }}
    <domain: "local", opset_import: ["" : 20]> Uncalled (x) => (y) {{ y = Elu(x) }}"""
BRANCHES = """m (float[2] x, bool c) => (float[2] y) {
    y = If<then_branch = a () => (float[2] t) { t = Elu(x) },
           else_branch = b () => (float[2] e) { e = Tanh(x) }>(c) }"""


def test_a_node_that_remains_fails_the_run(tmp_path):
    onnx.save(parse(BRANCHES), tmp_path / "in.onnx")
    result = hone("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", "--avoid", "Elu,Tanh", "--json")
    assert result.status == 1 and not (tmp_path / "out.onnx").exists()
    assert "Tanh remains at node 'e': no equal form" in result.out and "Elu remains" not in result.out


def test_python_raises():
    with pytest.raises(onnx_hone.CheckFailed, match="--skip forms leaves its equal form out"):
        onnx_hone.optimize(parse(BRANCHES), avoid="Elu", skip="forms", verify=False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("einsum", "mean 'Einsum'"),
        ("ScaterND", "'ScatterND'"),
        ("com.microsft", "'com.microsoft'"),
        ("ai.onnx", "Name"),
    ],
)
def test_an_unknown_name_is_an_error(name, message):
    with pytest.raises(onnx_hone.HoneError, match=message):
        onnx_hone.optimize(parse(BRANCHES), avoid=name)


def test_subgraphs_are_reached():
    assert "Elu" not in check(BRANCHES, avoid=["Elu"]).ops


@pytest.mark.parametrize("name", ["com.microsoft", "com.microsoft.BiasGelu", "BiasGelu"])
def test_a_domain_or_one_of_its_operators(name):
    model = "m (float[N,2] x, float[2] b) => (float[N,2] y) { y = com.microsoft.BiasGelu(x, b) }"
    outcome = check(model, avoid=[name])
    assert outcome.ops == {"Add": 1, "Gelu": 1}
    assert name != "com.microsoft" or len(outcome.model.opset_import) == 1


def test_no_rule_brings_one_in():
    model = "m (float[N,2] x, float[2,3] w, float[3] b) => (float[N,3] y) { m = MatMul(x, w)  y = Add(m, b) }"
    assert "Gemm" in check(model).ops
    assert check(model, avoid=["Gemm"]).ops == {"MatMul": 1, "Add": 1}


def test_functions_are_inlined_only_if_there_is_something_to_avoid():
    outcome = check(FUNCTIONS, avoid=["Elu"])
    assert not outcome.model.functions and "Elu" not in outcome.ops
    assert len(check(FUNCTIONS, avoid=["Tanh"]).model.functions) == 4


def test_an_avoided_function_is_inlined():
    model = onnx_hone.optimize(parse(FUNCTIONS), avoid="local").to_proto()
    assert [node.op_type for node in model.graph.node] == ["Elu", "Sin"] and len(model.opset_import) == 1


def test_inlining_and_its_hint():
    assert "--inline-functions would" in " ".join(check(FUNCTIONS).journal.hints)
    outcome = check(FUNCTIONS, inline_functions=True)
    assert outcome.ops == {"Elu": 1, "Sin": 1} and not outcome.model.functions and not outcome.journal.hints
    assert not check(FUNCTIONS.replace("local.Outer(x)", "Cos(x)")).journal.hints


def test_inlined_names_do_not_clash_with_those_of_subgraphs():
    model = BRANCHES.replace("y = If", "u = local.F(x)  v = If").replace("(c) }", "(c)  y = Add(u, v) }")
    function = '<domain: "local", opset_import: ["" : 20]> F (x) => (y) { t = Sin(x)  y = Cos(t) }'
    assert check(f"{HEADER} {model} {function}", inline_functions=True).ops["Sin"] == 1


def test_a_function_of_another_opset_is_refused():
    model = parse(FUNCTIONS.replace('"" : 19', '"" : 12').replace("Elu<alpha: float = @a>", "Softmax"))
    with pytest.raises(onnx_hone.HoneError, match="Inner has opset 12"):
        onnx_hone.optimize(model, inline_functions=True)


def test_a_default_run_imports_no_form(tmp_path):
    onnx.save(parse(BRANCHES), tmp_path / "in.onnx")
    script = "import sys, onnx_hone; onnx_hone.optimize(sys.argv[1], verify=False); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "in.onnx"], capture_output=True, text=True
    ).stdout
    assert "onnx_hone.pipeline" in modules and "rules.forms" not in modules
