import pytest

from tests.support import check


@pytest.mark.parametrize(
    ("a", "b", "body"),
    [
        ("3,2", "3,4", "t = Transpose(a)  y = Gemm(t, b)"),
        ("2,3", "3,4", "t = Transpose(a)  y = Gemm<transA=1, alpha=2.0>(t, b)"),
        ("3,2", "3,4", "t = Transpose(a)  u = Transpose(b)  y = Gemm<transB=1>(t, u)"),
    ],
)
def test_gemm_takes_transposes(a, b, body):
    assert check(f"g (float[{a}] a, float[{b}] b) => (float[2,4] y) {{ {body} }}").ops == {"Gemm": 1}
