"""Real reports have the type that `report/schema.py` gives them, and the manual names each of its keys."""

import json
import re
import types
import typing
from pathlib import Path

import pytest

import onnx_hone
from onnx_hone.report import schema
from tests.command import hone, saved
from tests.support import parse
from tests.targets import models

MANUAL = Path(__file__).parents[2] / "docs" / "report.md"
FLOAT = "m (float[1,8] x, int64[2] i) => (y, z) { a = Identity(x) b = Sinh(a) y = Relu(b) z = Tile(x, i) }"
QUANTIZED = models.quantized(models.model("a = Tanh(x) b = Sigmoid(a) y = Abs(b)"))


def assert_has_type(value, kind, where="report"):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = typing.get_type_hints(kind)
        assert kind.__required_keys__ <= value.keys() <= fields.keys(), where
        for key, item in value.items():
            assert_has_type(item, fields[key], f"{where}.{key}")
    elif origin in (types.UnionType, typing.Union):
        fitting = [choice for choice in arguments if is_instance(value, choice)]
        assert fitting, f"{where} is {value!r}"
        assert_has_type(value, fitting[0], where)
    else:
        assert is_instance(value, kind), f"{where} is {value!r}"
        if origin in (list, dict):
            for item in value.values() if origin is dict else value:
                assert_has_type(item, arguments[-1], f"{where}[]")


def is_instance(value, kind):
    if typing.get_origin(kind) is typing.Literal:
        return value in typing.get_args(kind)
    plain = dict if typing.is_typeddict(kind) else typing.get_origin(kind) or kind
    return plain in (object, typing.Any) or type(value) is plain or (plain is float and type(value) is int)


REPORTS = {
    "int64_left": lambda: onnx_hone.optimize(parse(FLOAT), int32=True, verify=False).report,
    "why": lambda: onnx_hone.optimize(parse(FLOAT), why=["noops"], target="qnn-htp").report,
    "pairs": lambda: onnx_hone.optimize(QUANTIZED, target="openvino-npu", verify=False).report,
    "quantized_io": lambda: onnx_hone.optimize(QUANTIZED, quantized_io=True, verify=False).report,
    "placement": lambda: onnx_hone.inspect(parse(FLOAT), target="qnn-htp"),
    "second": lambda: onnx_hone.verify(models.model("a = Tanh(x) b = Sigmoid(a) y = Abs(b)"), QUANTIZED),
}


@pytest.mark.parametrize("key", REPORTS)
def test_a_real_report_has_the_declared_type(key):
    report = REPORTS[key]()
    assert report[key]
    assert_has_type(report, schema.Report)
    assert json.loads(json.dumps(report, allow_nan=False)) == report


def test_a_report_of_another_type_is_noticed():
    report = onnx_hone.inspect(parse(FLOAT))
    for wrong in (report | {"extra": 1}, report | {"ok": 1}, report | {"input": report["input"] | {"nodes": None}}):
        with pytest.raises(AssertionError):
            assert_has_type(wrong, schema.Report)


def test_the_manual_names_every_key():
    kinds = filter(typing.is_typeddict, vars(schema).values())
    keys = {key for kind in kinds for key in kind.__annotations__}
    assert keys - set(re.findall(r"`(\w+)`", MANUAL.read_text(encoding="utf-8"))) == set()


def test_every_key_that_a_pass_or_a_rule_fills_is_declared():
    sources = "".join(path.read_text(encoding="utf-8") for path in Path(onnx_hone.__file__).parent.rglob("*.py"))
    filled = set(re.findall(r'(?:\.details\[|\.details\.setdefault\(|\bg\.report\()\s*"(\w+)"', sources))
    assert filled == schema.JournalSections.__annotations__.keys()


def test_the_summary_counts_the_nodes_that_do_work(tmp_path):
    text = """m (float[2] x) => (float[2] y) {
        s = Constant<value_float=0.1>()  q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  y = Sin(d) }"""
    ran = hone("optimize", saved(text, tmp_path / "m.onnx"), tmp_path / "out.onnx", "--no-verify")
    assert "1 -> 1 node," in ran.out.splitlines()[-1]
