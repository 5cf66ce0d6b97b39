"""Models that must be rewritten: `# run:` gives the flags and `# expect:` the result."""

import re
from collections import Counter
from pathlib import Path

import onnx
import pytest

from onnx_hone.rewrite.journal import Journal
from tests.command import hone
from tests.support import Outcome, assert_same_results, parse

CASES = sorted(Path(__file__).with_name("cases").glob("*.onnxtxt"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, tmp_path):
    text = path.read_text(encoding="utf-8")
    flags, expected = (re.search(f"# {key}: (.*)", text)[1].split() for key in ("run", "expect"))
    assert hone("optimize", path, tmp_path / "out.onnx", "--strict", *flags).status == 0
    model = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(model, full_check=True)
    expected = dict(item.split("=") for item in expected)
    assert_same_results(parse(text), Outcome(model, Journal()), {}, float(expected.pop("sqnr", 0)) or None)
    graph = model.graph
    shapes = {
        v.name: [d.dim_param or str(d.dim_value) for d in v.type.tensor_type.shape.dim]
        for v in (*graph.input, *graph.output)
    }
    for key, value in expected.items():
        if key in ("units", "feeds"):
            assert_fed_by_dq(graph, value)
        elif value.startswith("["):
            assert shapes[key] == value[1:-1].split(",")
        else:
            assert Counter(node.op_type for node in graph.node)[key] == int(value)


def assert_fed_by_dq(graph, op_type):
    makers = {name: node for node in graph.node for name in node.output}
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in (node for node in graph.node if node.op_type == op_type):
        for name in node.input[op_type == "Where" :]:
            assert makers[name].op_type == "DequantizeLinear"
            assert (constants[makers[name].input[1]] > 0).all()
