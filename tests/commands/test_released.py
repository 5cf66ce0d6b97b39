"""What release 2c1e01f offered. Programs rely on it, so nothing may leave these lists."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone.cli.arguments import make_parser
from onnx_hone.options import Options
from onnx_hone.pipeline.catalog import all_rules
from tests.support import parse

SIZES = "--dim --denotation --input-shape --json --html"
TARGET = "--target --soc --compile --require-npu"
CHECKING = "--strict --sample --min-db --reference --custom-ops"
FLAGS = {
    "optimize": f"""{SIZES} {TARGET} {CHECKING} --level --skip --only --opset --repair-masks --quantize-weights
        --freeze-initializers --input-value --outputs --int32 --quantized-io --channels-last --channels-first
        --no-verify --data-file --embed""",
    "inspect": f"{SIZES} {TARGET}",
    "verify": f"{SIZES} {CHECKING}",
    "rules": "--help",
}
KEYWORDS = """channels_first channels_last compile custom_ops data_file denotations dims embed freeze_initializers html
    input_shapes input_values int32 level min_db only opset outputs quantize_weights quantized_io reference
    repair_masks require_npu rules samples skip soc strict target verify"""
FUNCTIONS = {
    "attribute": "node name default", "broadcasts_into": "small others", "constant": "value", "dtype": "value",
    "inspect": "model options", "ints": "node name default", "is_constant": "value", "is_filled_with": "value number",
    "operand_orders": "node", "optimize": "model options", "producer": "value ops alone", "require": "condition",
    "rule": "ops exactness level keeps_units", "shape": "value", "sole_producer": "value ops",
    "verify": "first second options", "Rule": "name summary ops function exactness level keeps_units group",
}  # fmt: skip
MEMBERS = {
    "Builder": "op constant", "Result": "save to_proto", "CheckFailed": "", "HoneError": "", "EXACT": "",
    "ROUNDING": "", "LOSSY": "",
}  # fmt: skip


def under(prefix, keys):
    return " ".join(f"{prefix}.{key}" for key in keys.split())


COMMON = "format version command ok failures warnings hints changes"
MODEL = f"""path bytes ir_version opsets nodes operators weight_bytes quantize_nodes dequantize_nodes units
    outside_units float_between_quantized transposes transposed_elements
    {under("inputs", "name type shape has_default")} {under("outputs", "name type shape has_default")}"""
DIFFERENCE = "name identical largest_error db mismatch"
VERIFICATION = f"status reason tolerance runs steps culprit reference outputs.equal {under('outputs', DIFFERENCE)}"
PLACEMENT = "source partitions.nodes cpu_nodes segments.on_npu segments.nodes"
QUANTIZED = """m (float[2] x, int64[1] k) => (float[2] y, float[?] z) <float s = {0.05}, uint8 o = {128}> {
    q = QuantizeLinear(x, s, o)  d = DequantizeLinear(q, s, o)  e = Erf(d)  i = Identity(e)
    p = QuantizeLinear(i, s, o)  y = DequantizeLinear(p, s, o)  z = Tile(d, k) }"""
FLOAT = "m (float[2] x, int64[1] k) => (float[2] y, float[?] z) { e = Erf(x)  y = Identity(e)  z = Tile(x, k) }"


def paths(value, prefix=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{prefix}{key}"
            yield from paths(item, f"{prefix}{key}.")
    elif isinstance(value, list):
        for item in value:
            yield from paths(item, prefix)


def assert_has(report, *keys):
    assert report["format"] == 1
    assert set(" ".join((COMMON, *keys)).split()) - set(paths(report)) == set()


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    actions = make_parser()._subparsers._group_actions[0].choices[command]._actions
    assert set(FLAGS[command].split()) - {flag for action in actions for flag in action.option_strings} == set()


def test_keywords():
    assert set(KEYWORDS.split()) <= {field.name for field in dataclasses.fields(Options)}


def test_exported_names():
    assert {*FUNCTIONS, *MEMBERS} <= set(onnx_hone.__all__)
    for name, old in FUNCTIONS.items():
        now = list(inspect.signature(getattr(onnx_hone, name)).parameters.values())
        assert [parameter.name for parameter in now][: len(old.split())] == old.split()
        assert all(added.default is not added.empty for added in now[len(old.split()) :])
    for name, members in MEMBERS.items():
        assert all(hasattr(getattr(onnx_hone, name), member) for member in members.split())


def test_rules_and_groups():
    text = Path(__file__).with_name("released_rules.txt").read_text(encoding="utf-8")
    released = {(group, name) for group, names in re.findall(r"\[(\w+)\]([^[]*)", text) for name in names.split()}
    assert len(released) > 160 and released - {(rule.group, rule.name) for rule in all_rules()} == set()


def test_the_report_of_optimize():
    options = {"target": "openvino-npu", "quantized_io": True, "int32": True}
    result = onnx_hone.optimize(parse(QUANTIZED), reference=parse(FLOAT), **options)
    assert_has(
        result.report,
        "target placement.compiled verification.reference.before_db verification.reference.after_db",
        under("input", MODEL),
        under("output", MODEL),
        under("rules", "name group class summary count nodes cost_db"),
        under("verification", VERIFICATION),
        under("placement.before", PLACEMENT),
        under("placement.after", PLACEMENT),
        under("pairs", "tensor reader kept rule reason"),
        under("quantized_io", "name kind type scale zero_point"),
        under("int64_left", "node op"),
    )
    stored = {entry.key: entry.value for entry in result.to_proto().metadata_props}
    assert (float(stored["quantized_io.x.scale"]), stored["quantized_io.y.zero_point"]) == (pytest.approx(0.05), "128")


def test_the_report_of_a_failure():
    @onnx_hone.rule("Erf", exactness=onnx_hone.EXACT)
    def erf_is_sin(node, g):
        return g.Sin(node.inputs[0])

    with pytest.raises(onnx_hone.CheckFailed) as failed:
        onnx_hone.optimize(parse(FLOAT), rules=[erf_is_sin])
    assert_has(failed.value.report, under("verification.culprit", "rule node op flag"))


def test_the_report_of_inspect():
    report = onnx_hone.inspect(parse(QUANTIZED), target="qnn-htp")
    assert_has(report, "target", under("input", MODEL), under("placement.before.cpu_nodes", "label op reason mended"))


def test_the_report_of_verify():
    assert_has(
        onnx_hone.verify(parse(FLOAT), parse(QUANTIZED)),
        under("first", MODEL),
        under("second", MODEL),
        under("verification", VERIFICATION),
        under("verification.first_difference", f"node op {DIFFERENCE}"),
        under("verification.largest_losses", f"node op {DIFFERENCE}"),
    )


def test_a_keyword_of_another_command_is_taken_with_a_warning():
    report = onnx_hone.verify(parse(FLOAT), parse(FLOAT), target="qnn-htp")
    assert report["ok"] and "target" in report["warnings"][0]
    with pytest.raises(onnx_hone.HoneError, match="no target 'nope'"):
        onnx_hone.verify(parse(FLOAT), parse(FLOAT), target="nope")


def test_only_a_rule_that_cannot_run_names_its_target():
    report = onnx_hone.optimize(parse(FLOAT), only="spell_out_einsum", verify=False).report
    assert "--target qnn-htp" in report["warnings"][0]
