"""`--why` says where a rule was tried and why it declined, in the report, the terminal and the page."""

import ast
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone import EXACT, require, rule, sole_producer
from onnx_hone.pipeline.catalog import all_rules
from tests.command import hone, saved
from tests.support import parse
from tests.targets import models

GELU = """m (float[2,4] x) => (float[2,4] y) <float root = {ROOT}, float one = {1}, float half = {0.5}>
    { d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half) }"""
TRANSPOSES = """m (float[2,3] x) => (y, z) { a = Relu(x) b = Tanh(x) y = Transpose(a) z = Transpose(b) }"""
SHARED = "m (float[2] x, float[2] w) => (y, r) { r = Neg(x) y = Add(w, r) }"
FLOORED = "m (float[2] x, float[2] w) => (y) { r = Reciprocal(x) p = Mul(r, w) y = Floor(p) }"


def why(model, name, opset=21, **options):
    model = parse(model, opset) if isinstance(model, str) else model
    return onnx_hone.optimize(model, why=[name], verify=False, **options).report["why"]


def reasons(model, name, **options):
    (asked,) = why(model, name, **options)
    return {decline["node"]: decline["reason"] for decline in asked["declined"]}


@pytest.mark.parametrize(
    ("model", "name", "node", "reason"),
    [
        (TRANSPOSES, "merge_transposes", "y", "'a' comes from Relu, not from Transpose"),
        (TRANSPOSES, "identity_transpose", "z", "it moves an axis"),
        (SHARED, "double_negation", "r", "'x' does not come from Neg"),
        (SHARED, "negated_operand", "y", "no operand of Add is from a Neg that only it reads"),
        (SHARED, "fold_constants", "r", "an input is not a constant"),
        (GELU.replace("ROOT", "1.5"), "fuse_gelu", "e", "the argument of the Erf is not x / sqrt(2)"),
        ("m (float[2] x, int64[2] p) => (y) { y = Pad(x, p) }", "empty_pad", "y", "its pads are not all 0"),
        (FLOORED, "div_mul", "p", "it would round a value that reaches a step"),
    ],
)
def test_a_decline_has_its_reason(model, name, node, reason):
    assert reasons(model, name)[node].startswith(reason)


def test_a_missing_operator_is_the_reason():
    assert reasons(GELU.replace("ROOT", "1.4142135"), "fuse_gelu", opset=17) == {"e": "opset 17 has no Gelu"}


def test_a_node_at_which_the_rule_fired_is_not_listed():
    (asked,) = why(GELU.replace("ROOT", "1.4142135"), "fuse_gelu")
    assert (asked["fired"], asked["declined"], asked["idle"]) == (1, [], None)


def test_a_group_stands_for_its_rules():
    assert [asked["rule"] for asked in why(SHARED, "casts")] == [r.name for r in all_rules() if r.group == "casts"]


@pytest.mark.parametrize(
    ("name", "options", "idle"),
    [
        ("fuse_gelu", {"level": 1}, "it needs --level 2"),
        ("div_mul", {"skip": ["arithmetic"]}, "--skip leaves it out"),
        ("div_mul", {"only": ["identity"]}, "--only leaves it out"),
        ("spell_out_einsum", {}, "it needs --target qnn-htp"),
        ("repair_mask", {}, "it needs --repair-masks"),
    ],
)
def test_a_rule_that_does_not_run_names_the_flag(name, options, idle):
    (asked,) = why(SHARED, name, **options)
    assert (asked["idle"], asked["declined"]) == (idle, [])


def test_a_pass_declines_like_a_rule():
    model = "m (float[2,4] x) => (y) { y = Softmax(x) }"
    assert reasons(model, "repair_mask", repair_masks=True) == {"y": "no mask has ruined a scale"}


def test_the_guard_of_node_units_gives_its_reason():
    @rule("Tanh", exactness=EXACT)
    def mine(node, g):
        return g.Neg(g.Sigmoid(node.inputs[0]))

    (reason,) = reasons(models.quantized(models.model("y = Tanh(x)")), "mine", rules=[mine]).values()
    assert reason.startswith("it would break a node unit")


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda node, g: require(False, "the moon is not full"), "the moon is not full"),
        (lambda node, g: require(False), "the nodes around it do not have the form that the rule looks for"),
        (lambda node, g: None, "it was asked to say this"),
        (lambda node, g: sole_producer(node.inputs[1], "Neg"), "'r' has other readers"),
        (lambda node, g: onnx_hone.constant(node.inputs[0]), "'w' is not a constant"),
    ],
)
def test_a_users_rule_gives_its_reason(function, reason):
    mine = rule("Add", exactness=EXACT, otherwise="it was asked to say this")(function)
    assert reasons(SHARED, "custom", rules=[mine]) == {"y": reason}


def test_the_terminal_and_the_page_group_reasons_that_differ_in_a_name(tmp_path):
    source, page = (
        saved(
            TRANSPOSES.replace("Tanh(x)", "Sin(x) c = Relu(b)").replace("Transpose(b)", "Transpose(c)"),
            tmp_path / "in.onnx",
        ),
        tmp_path / "page.html",
    )
    flags = ["--why", "double_negation", "--why", "merge_transposes"]
    ran = hone("optimize", source, tmp_path / "out.onnx", "--no-verify", "--level", 1, "--html", page, *flags)
    assert "It was never tried: no BitwiseNot or Neg or Not node" in ran.out
    (row,) = [line.split(None, 3) for line in ran.out.splitlines() if "not from Transpose" in line]
    assert row[:3] == ["Transpose", "2", "y"] and row[3].strip() == "'a' comes from Relu, not from Transpose"
    assert "&#39;a&#39; comes from Relu, not from Transpose" in page.read_text(encoding="utf-8")


def test_asking_changes_no_byte():
    model, groups = parse(GELU.replace("ROOT", "1.4142135")), sorted({found.group for found in all_rules()})
    plain, asked = (onnx_hone.optimize(model, why=names, verify=False).to_proto() for names in ([], groups))
    assert plain.SerializeToString() == asked.SerializeToString()


def lacks_reason(node):
    if isinstance(node, ast.Raise):
        return getattr(node.exc, "id", None) == "Unproved"
    needed = {"require": 2, "Unproved": 1}.get(getattr(node.func, "id", None), 0) if isinstance(node, ast.Call) else 0
    return needed and len(node.args) + len(node.keywords) < needed


def test_every_built_in_decline_has_a_reason():
    trees = {path: ast.parse(path.read_bytes()) for path in Path(onnx_hone.__file__).parent.rglob("*.py")}
    assert [f"{path}:{n.lineno}" for path, tree in trees.items() for n in ast.walk(tree) if lacks_reason(n)] == []
