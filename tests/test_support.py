"""The tests' own check sees a small error in one element, and takes rounding for none."""

import numpy as np
import pytest

from onnx_hone.rewrite.rule import EXACT, ROUNDING, rule
from tests.support import assert_close, check


def sine_times(factor, exactness):
    @rule("Sin", exactness=exactness)
    def rescale(node, g):
        x = node.inputs[0]
        return g.Mul(g.Mul(g.Tan(x), g.Cos(x)), g.constant(factor, x))

    return rescale


@pytest.mark.parametrize("wrong", [1e30, 1.001, 0])
def test_a_mask_hides_no_error_beside_it(wrong):
    with pytest.raises(AssertionError):
        assert_close(np.float32([1, -3e38, -3e38]), np.float32([wrong, -3e38, -3e38]))


def test_an_exact_rule_may_not_round():
    text = "g (float[8] x) => (float[8] y) { y = Sin(x) }"
    assert check(text, rules=[sine_times(1.000002, ROUNDING)]).fired["rescale"]
    with pytest.raises(AssertionError, match="Not equal"):
        check(text, rules=[sine_times(1.000002, EXACT)])
    with pytest.raises(AssertionError, match="Not equal"):
        check(text, rules=[sine_times(1.001, ROUNDING)])


def test_terms_that_cancel_may_show_rounding():
    outcome = check("""g (float[64] x) => (float[64] y) <float a = {0.3333333}, float b = {7}, float c = {2.3333}> {
        p = Mul(x, a) q = Mul(p, b) r = Mul(x, c) y = Sub(q, r) }""")
    assert outcome.fired["mul_chain"]
