"""What the file says of its inputs and outputs is true, and the checker accepts it."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnx_hone
from tests.support import check, parse, rewrite

FAULTS = Path(__file__).parents[1] / "faults"


def declared(value):
    return [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize("false_shape", ["2,-1,3", "2,5,3", "2,6", "-1,-1,-1"])
def test_a_false_size_is_corrected_and_the_summary_says_so(false_shape):
    text = (FAULTS / "declared_minus_one.onnxtxt").read_text(encoding="utf-8").replace("2,-1,3", false_shape)
    outcome = check(text)
    onnx.checker.check_model(outcome.model, full_check=True)
    assert declared(outcome.model.graph.output[0]) == [2, 2, 3]
    assert "Output 'y' was declared as" in outcome.journal.changes[0]


def test_a_negative_size_becomes_unknown_and_true_ones_stay():
    graph = check("m (float[-1,n] x) => (float[-1,other] y) { y = Neg(x) }").model.graph
    assert (declared(graph.input[0]), declared(graph.output[0])) == ([None, "n"], [None, "other"])


def test_a_new_output_has_a_rank():
    result = onnx_hone.optimize(FAULTS / "cut_without_rank.onnxtxt", outputs=["output_label", "probabilities"])
    onnx.checker.check_model(result.to_proto(), full_check=True)
    assert result.report["output"]["outputs"][1]["shape"] == ["N", 2] and not result.report["warnings"]


def test_a_formula_that_stays_free_is_named():
    model = parse((FAULTS / "size_left_free.onnxtxt").read_text(encoding="utf-8"))
    dims = {"batch_size": 1, "sequence_length": 4, "past_sequence_length": 3}
    (warning,) = rewrite(model, dims=dims).journal.warnings
    assert '--dim "past_sequence_length + 1=N"' in warning and "'mask'" in warning
    assert not rewrite(model, dims=dims | {"past_sequence_length + 1": 7}).journal.warnings
    assert not rewrite(model, dims={"sequence_length": 4}).journal.warnings


def _declared_ranks(text, **options):
    result = onnx_hone.optimize(parse(text), outputs=["r"], **options)
    declared = result.to_proto().graph.output[0].type.tensor_type
    return len(declared.shape.dim) if declared.HasField("shape") else None, result.report["warnings"]


def test_a_chosen_output_takes_its_type_and_rank_from_a_run():
    text = """<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]> m (float[n,2] x) => (float[n,2] y)
        <float[2,2] w = {1,2,3,4}> { r = com.microsoft.FusedGemm<activation="Relu">(x, w) y = Neg(r) }"""
    result = onnx_hone.optimize(onnx.parser.parse_model(text), outputs=["r"], strict=True).to_proto()
    onnx.checker.check_model(result, full_check=True)
    assert len(result.graph.output[0].type.tensor_type.shape.dim) == 2


def test_a_rank_that_varies_is_declared_only_once_it_is_settled():
    text = "m (float[n,1,4] x) => (float[n,4] y) { r = Squeeze(x) y = Relu(r) }"
    rank, (warning,) = _declared_ranks(text)
    assert rank is None and "varies with the inputs" in warning
    assert _declared_ranks(text, dims={"n": 2}) == (2, [])
    assert _declared_ranks(text, samples=[{"x": np.ones((3, 1, 4), np.float32)}])[0] == 2


@pytest.mark.parametrize("false_shape", ["2,3", "6"])
def test_the_false_input_of_a_body_is_corrected(false_shape):
    outcome = rewrite(
        parse(f"""m (float[3,2] x, int64 trips) => (float[?,?] y) <bool go = {{1}}> {{
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[{false_shape}] h)
            => (bool d, float[{false_shape}] n) {{
            n = Tanh(h)  d = Identity(c) }}> }}""")
    )
    onnx.checker.check_model(outcome.model, full_check=True)
    assert declared(outcome.model.graph.node[0].attribute[0].g.input[2]) == [3, 2]
