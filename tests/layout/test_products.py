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


@pytest.mark.parametrize(
    ("a", "b", "body", "result", "left"),
    [
        ("3,2", "3,4", "t = Transpose(a)  y = MatMul(t, b)", "2,4", {"Gemm": 1}),
        ("3,2", "3", "t = Transpose(a)  y = MatMul(t, b)", "2", {"Transpose": 1, "MatMul": 1}),
        ("2,3", "4,3", "p = Gemm<transB=1, alpha=3.0>(a, b)  y = Transpose(p)", "4,2", {"Gemm": 1}),
        ("2,2", "2", "p = Gemm(a, a, b)  y = Transpose(p)", "2,2", {"Gemm": 1, "Transpose": 1}),
        ("N,3,2", "N,4,3", "t = T(a)  u = T(b)  p = MatMul(t, u)  y = T(p)", "N,4,2", {"MatMul": 1}),
        ("5,3,2", "1,4,3", "t = T(a)  u = T(b)  y = MatMul(t, u)", "5,2,4", {"MatMul": 1, "Transpose": 1}),
        ("5,2,8", "5,2,2", "t = T(a)  p = MatMul(t, b)  y = T(p)", "5,2,8", {"MatMul": 1, "Transpose": 1}),
        ("5,2,8", "5,8,2", "t = T(a)  u = T(b)  y = MatMul(t, u)", "5,8,8", {"MatMul": 1, "Transpose": 2}),
        ("5,8,2", "5,8,2", "u = T(b)  y = MatMul(a, u)", "5,8,8", {"MatMul": 1, "Transpose": 1}),
        ("5,2,3", "1", "t = T(a)  p = MatMul(t, w)  y = T(p)", "5,2,3", {"MatMul": 1, "Transpose": 2}),
        ("5,3,2", "1", "t = T(a)  p = MatMul(w, t)  y = T(p)", "5,3,2", {"MatMul": 1}),
    ],
)
def test_products(a, b, body, result, left):
    body = body.replace("T(", "Transpose<perm=[0,2,1]>(")
    text = f"g (float[{a}] a, float[{b}] b) => (float[{result}] y) <float[2,2] w = {{1,2,3,4}}> {{ {body} }}"
    assert check(text).ops == left


@pytest.mark.parametrize(("kind", "opset"), [("int32", 21), ("float", 10)])
def test_a_matmul_stays_where_there_is_no_such_gemm(kind, opset):
    text = f"g ({kind}[3,2] a, {kind}[3,4] b) => ({kind}[2,4] y) {{ t = Transpose(a)  y = MatMul(t, b) }}"
    assert check(text, opset=opset).ops == {"Transpose": 1, "MatMul": 1}


def test_a_quantized_product_swaps_as_a_unit():
    outcome = check("""g (uint8[2,3,2] a, uint8[2,4,3] b) => (uint8[2,4,2] y) <float s = {0.125}, float r = {16}> {
        da = DequantizeLinear(a, s)  t = Transpose<perm=[0,2,1]>(da)  tq = QuantizeLinear(t, s)
        db = DequantizeLinear(b, s)  u = Transpose<perm=[0,2,1]>(db)  uq = QuantizeLinear(u, s)
        td = DequantizeLinear(tq, s)  ud = DequantizeLinear(uq, s)  p = MatMul(td, ud)  pq = QuantizeLinear(p, r)
        pd = DequantizeLinear(pq, r)  v = Transpose<perm=[0,2,1]>(pd)  y = QuantizeLinear(v, r) }""")
    assert outcome.ops == {"DequantizeLinear": 2, "MatMul": 1, "QuantizeLinear": 1}
