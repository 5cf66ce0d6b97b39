"""A call that no opset takes is a warning that names the rule. One that only this opset lacks is a decline."""

import numpy as np
import pytest

import onnx_hone
from onnx_hone import EXACT, ROUNDING, rule
from tests.support import check, parse

MODEL = "m (float[2,4] x) => (float[2,4] y) { t = Tanh(x) y = Tanh(t) }"


def report_of(build, opset=21):
    @rule("Tanh", exactness=EXACT)
    def mine(node, g):
        return build(g, node.inputs[0])

    return onnx_hone.optimize(parse(MODEL, opset), rules=[mine], why=["mine"], verify=False).report


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Softmax(x, axs=1), "Softmax has no input or attribute `axs`. Did you mean 'axis'?"),
        (lambda g, x: g.like(g.Softmax(x).producer(), axs=1), "Softmax has no input or attribute `axs`"),
        (lambda g, x: g.Softmax(x, axis=x), "Softmax takes `axis` as an attribute"),
        (lambda g, x: g.Softmax(x, axis=[1]), "Softmax takes INT for `axis`, not [1]"),
        (lambda g, x: g.Transpose(x, perm=1), "Transpose takes INTS for `perm`, not 1"),
        (lambda g, x: g.Add(x), "Add takes 2 inputs, not 1"),
        (lambda g, x: g.Relu(x, x), "Relu takes 1 input, not 2"),
        (lambda g, x: g.Add(x, 1.0), "Add got a float for input 1"),
        (lambda g, x: g.Concat(x, x), "Concat needs the keyword `axis`"),
        (lambda g, x: g.TopK(x, K=[1]), "TopK has 2 outputs, not 1"),
        (lambda g, x: g.Sofmax(x), "ValueError: ONNX has no operator Sofmax. Did you mean 'Softmax'"),
        (lambda g, x: g.QuickGelu(x, domain="com.microsoft", alfa=1.7), "`alfa`. Did you mean 'alpha'?"),
        (lambda g, x: g.MyOp(x, domain="com.example", bias=x), "the value for `bias` must go by position"),
    ],
)
def test_misuse_is_one_warning_that_names_the_rule(build, message):
    report = report_of(build)
    (warning,) = report["warnings"]
    assert warning.startswith("rule mine failed on node 't'") and message in warning
    assert report["output"]["operators"] == {"Tanh": 2}


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.Reshape(x, shape=[2, 4], allowzero=1), "in opset 11, Reshape has no input or attribute"),
        (lambda g, x: g.Squeeze(x, axes=g.Shape(x)), "in opset 11, Squeeze takes `axes` as an attribute"),
        (lambda g, x: g.Squeeze(x, g.constant([0])), "in opset 11, Squeeze takes 1 input, not 2"),
        (lambda g, x: g.Gelu(x), "opset 11 has no Gelu"),
        (lambda g, x: g.Not(x), "does not allow the Not on float"),
    ],
)
def test_what_another_opset_or_type_would_allow_is_a_decline(build, reason):
    report = report_of(build, opset=11)
    assert not report["warnings"] and reason in report["why"][0]["declined"][0]["reason"]


def test_keywords_of_a_contrib_operator_become_attributes_and_inputs():
    @rule("LayerNormalization", exactness=ROUNDING)
    def skip_norm(norm, g):
        a, b = onnx_hone.sole_producer(norm.inputs[0], "Add").inputs
        beta = np.zeros(4)  # It takes the type of the other inputs, and the int becomes a float attribute.
        return g.SkipLayerNormalization(a, b, domain="com.microsoft", gamma=norm.inputs[1], beta=beta, epsilon=1)

    text = """m (float[1,2,4] a, float[1,2,4] b) => (float[1,2,4] y) <float[4] w = {1, 2, 3, 4}>
        { s = Add(a, b) y = LayerNormalization<epsilon=1.0>(s, w) }"""
    (node,) = check(text, rules=[skip_norm]).model.graph.node
    assert (node.op_type, len(node.input), node.attribute[0].f) == ("SkipLayerNormalization", 4, 1.0)


def test_a_built_in_rule_that_raises_fails_the_test(rule_errors):
    def broken(node, g):
        return g.Softmax(node.inputs[0], axs=1)

    broken.__module__ = "onnx_hone.rules"
    onnx_hone.optimize(parse(MODEL), rules=[rule("Tanh", exactness=EXACT)(broken)], verify=False)
    assert {type(error) for error in rule_errors} == {TypeError}
    rule_errors.clear()
