"""From opset 29 a Gemm's first operand has any rank. ONNX Runtime lacks that opset, so onnx's evaluator runs it."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_hone import HoneError
from tests.support import parse, rewrite


def scaled_gemm(sizes, trans_a):
    rows = [*sizes[:-2], sizes[-1]] if trans_a and len(sizes) > 1 else sizes[:-1]
    text = f"""g (float{sizes} a) => (float{[*rows, 2]} y)
        <float[2,2] w = {{1, 2, 3, 4}}, float[2] s = {{2, 3}}> {{
        p = Gemm<transA = {trans_a}>(a, w) m = Mul(p, s) y = Add(m, s) }}"""
    return parse(text, 29, 14)


@pytest.mark.parametrize("options", [{}, {"avoid": ["Gemm"]}, {"opset": 21}], ids=str)
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("sizes", [[2], [2, 2], [3, 2, 2]], ids=str)
def test_its_results_stay(sizes, trans_a, options):
    model, feeds = scaled_gemm(sizes, trans_a), {"a": np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes)}
    result = rewrite(model, **options).model
    onnx.checker.check_model(result, full_check=True)
    wanted, got = (ReferenceEvaluator(each).run(None, feeds)[0] for each in (model, result))
    np.testing.assert_allclose(got, wanted, strict=True)


def test_a_batch_does_not_take_it_for_a_matrix():
    with pytest.raises(HoneError, match="not a matrix"):
        rewrite(scaled_gemm([1, 2, 2], 1), batch=3)
