"""No element of a constant overflows, underflows or is absorbed when a rule combines it with another."""

from pathlib import Path

import numpy as np
import pytest

from tests.algebra.text import leaves, model, with_arrays
from tests.support import check, parse, rewrite, run

FLOATS = {"float16": np.float16, "float": np.float32, "double": np.float64}


def fault(name):
    return parse((Path(__file__).parents[1] / "faults" / f"{name}.onnxtxt").read_text(encoding="utf-8"))


def result(proto, x):
    return run(rewrite(proto).model, {"x": x})[0]


def test_the_epsilon_of_a_log_survives():
    y = result(fault("eps_lost_in_bias"), np.ones((1, 1, 8, 8), np.float32))
    np.testing.assert_allclose(y, np.log(1e-9), rtol=1e-6)


def test_small_float16_weights_survive():
    y = result(fault("f16_weights_underflow"), np.float16([[0, 10000]]))
    np.testing.assert_allclose(y, [[2e-4, 2e-4]], rtol=2e-3)


# Each gives 0 for x = 1, by way of a bias.
ZEROS = [
    "a = Conv(x, w, minus)",
    "a = ConvTranspose(x, w, minus)",
    "c = Conv(x, w) a = Sub(one, c)",
    "c = Conv(x, w, minus) a = Transpose<perm=[2,1,0]>(c)",
    "c = Conv(x, w, minus) a = Mul(c, two)",
    "c = Conv(x, w, minus) a, b = Split<axis=1, num_outputs=2>(c)",
    "f = Flatten(x) a = Gemm(f, m, minus)",
    "f = Flatten(x) a = Gemm<alpha=2.0, beta=2.0>(f, m, minus)",
    "c = MatMul(x, column) a = Sub(c, one)",
    "a = Sub(x, one)",
    "a = BatchNormalization<epsilon=0.0>(x, ones, minus, zeros, ones)",
    "a = BatchNormalization<epsilon=0.0>(x, ones, zeros, ones, ones)",
    "c = Conv(x, w) a = BatchNormalization<epsilon=0.0>(c, ones, zeros, ones, ones)",
]
GUARDS = ["y = Add(a, eps)", "y = Sub(eps, a)", "y = Add(a, mixed)", "s = Add(a, eps) y = Mul(s, two)"]


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("zero", ZEROS)
@pytest.mark.parametrize(("kind", "epsilon"), [("float", 1e-9), ("float", 1e-6), ("float16", 1e-4)])
def test_an_epsilon_is_not_absorbed_by_a_bias(kind, epsilon, zero, guard):
    mixed = np.reshape([epsilon, 1], (2,) if "Flatten" in zero or "Transpose<" in zero else (2, 1))
    numbers = {"w": np.eye(2)[..., None], "m": np.eye(2), "column": [[1]], "minus": [-1, -1], "ones": [1, 1]}
    numbers |= {"zeros": [0, 0], "one": 1, "two": 2, "eps": epsilon, "mixed": mixed}
    proto = model(f"{kind}[1,2,1] x", f"{zero} {guard}")
    with_arrays(proto, **{name: np.array(array, FLOATS[kind]) for name, array in numbers.items()})
    y = result(proto, np.ones((1, 2, 1), FLOATS[kind]))
    np.testing.assert_allclose(y.flat[0], epsilon * (2 if "Mul(s" in guard else 1), rtol=1e-3)


@pytest.mark.parametrize("tail", ["s = Mul(a, k) y = Add(s, eps)", "s = Add(a, eps) y = Mul(s, k)"])
@pytest.mark.parametrize("factor", [0.3, 0.7, 1.1, 3.3])
def test_no_factor_rounds_what_an_epsilon_guards(factor, tail):
    constants = f"float[1,1,2] w = {{0.375,0.625}}, float one = {{1}}, float eps = {{1e-9}}, float k = {{{factor}}}"
    proto = model("float[1,1,2] x", f"c = Conv(x, w) a = Sub(one, c) {tail}", constants)
    assert leaves(proto, "Conv Add Mul" if "Mul(a" in tail else None, feeds={"x": np.ones((1, 1, 2), np.float32)})


def test_the_beta_of_a_gemm_does_not_overflow_its_bias():
    proto = model("float16[1,1] x", "y = Gemm<beta=2.0>(x, w, b)")
    with_arrays(proto, w=np.float16([[4e4]]), b=np.float16([-4e4]))
    assert run(rewrite(proto, target="qnn-htp").model, {"x": np.float16([[1]])})[0] == -4e4


def test_a_double_epsilon_is_not_absorbed():
    proto = model("double[1] x", "a = Sub(one, x) y = Add(a, eps)", "double one = {1}, double eps = {1e-20}")
    assert result(proto, np.ones(1)) == 1e-20


def test_the_bias_of_a_batch_norm_is_not_absorbed():
    constants = "float[1,1,1] w = {1}, float[1] b = {-1}, float[1] u = {1}, float[1] z = {0}, float[1] eps = {1e-9}"
    proto = model("float[1,1,1] x", "c = Conv(x, w, b) y = BatchNormalization(c, u, eps, z, u)", constants)
    assert result(proto, np.ones((1, 1, 1), np.float32)) == np.float32(1e-9)


@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_an_epsilon_does_not_start_a_sum(product):
    leaves(model("float[1,8] x", f"a = {product}(x, w) y = Add(a, eps)", "float[8,1] w, float eps = {1e-9}"), None)


@pytest.mark.parametrize("epsilon", ["each", "mixed", "given"])
def test_nor_does_one_that_is_no_single_constant(epsilon):
    """The terms cancel, and are so many that a Gemm adds them to its bias block by block."""
    weight = np.zeros((600, 2), np.float32)
    weight[[0, -1]] = [[1], [-1]]
    constants = "float[2] each = {1e-9, 2e-9}, float[2] mixed = {1e-9, 1}"
    proto = model("float[3,600] x, float given", f"m = MatMul(x, w) a = Add(m, {epsilon}) y = Log(a)", constants)
    feeds = {"x": np.ones((3, 600), np.float32), "given": np.array(1e-9, np.float32)}
    y = run(rewrite(with_arrays(proto, w=weight)).model, feeds)[0]
    np.testing.assert_allclose(y[:, 0], np.log(1e-9), rtol=1e-6)


SCALINGS = [
    "a = MatMul(x, w) y = Mul(a, k)",
    "a = Mul(x, k) y = MatMul(a, w)",
    "a = Gemm(x, w) y = Mul(a, k)",
    "a = Gemm(x, ones, row) y = Mul(a, k)",
    "a = MatMul(x, ones) b = Add(a, row) y = Mul(b, k)",
    "a = LayerNormalization(x, row) y = Mul(a, k)",
    "a = Mul(row, x) y = Mul(a, k)",
    "e = Gather(w, i) y = Mul(e, k)",
]


@pytest.mark.parametrize("body", SCALINGS)
@pytest.mark.parametrize(
    ("kind", "extreme", "factor"),
    [("float16", 1e-3, 5e-3), ("float16", 3e4, 4), ("float", 1e-30, 1e-15), ("float", 1e-37, 1e-5),
     ("float", 1e30, 1e15), ("double", 1e-300, 1e-30), ("double", 1e300, 1e30)],
)  # fmt: skip
def test_one_element_that_would_leave_the_range_stops_a_fold(kind, extreme, factor, body):
    def folds(number):
        numbers = {"w": [[1, 1], [number, 1]], "row": [1, number], "ones": np.ones((2, 2)), "k": factor}
        proto = model(f"{kind}[2,2] x, int64[1] i", body)
        with_arrays(proto, **{name: np.array(array, FLOATS[kind]) for name, array in numbers.items()})
        return all("k" not in node.input for node in rewrite(proto).model.graph.node)

    assert folds(0.5)
    assert not folds(extreme)


@pytest.mark.parametrize(("bias", "expected"), [(1, "MatMul Add"), (300, None)])
def test_a_factor_does_not_overflow_what_a_bias_cancels(bias, expected):
    """(-400 + 300) * 200 fits float16, and -400 * 200 does not."""
    proto = model("float16[1,1,1] x", "a = MatMul(x, w) s = Add(a, b) y = Mul(s, k)")
    leaves(with_arrays(proto, w=np.float16([[2]]), b=np.float16([bias]), k=np.float16(200)), expected)


def test_a_large_weight_is_checked_to_its_last_element():
    weight = np.ones((300, 300), np.float16)
    weight[0], weight[-1, -1] = 0, 1e-4
    proto = model("float16[1,300] x", "a = MatMul(x, w) y = Mul(a, k)")
    leaves(with_arrays(proto, w=weight, k=np.float16(0.01)), None)


def test_a_subnormal_product_that_is_exact_is_no_underflow():
    proto = model("float16[1,2] x", "a = MatMul(x, w) y = Neg(a)")
    leaves(with_arrays(proto, w=np.float16([[1, 6e-8], [0, 1]])), "MatMul")


def test_bfloat16_constants_are_not_combined():
    text = """g (bfloat16[2] x) => (bfloat16[2] y) <bfloat16 a = {16256}, bfloat16 b = {15000}> {
        p = Add(x, a) q = Add(p, b) r = Mul(q, b) y = Mul(r, b) }"""
    assert rewrite(parse(text)).ops == {"Add": 2, "Mul": 2}


@pytest.mark.parametrize(
    ("between", "is_guarded"),
    [
        ('Einsum<equation="abc->cba">(m)', True),
        ('Einsum<equation="...c">(m)', True),
        ('Einsum<equation="abc,abc->abc">(m, m)', True),
        ('Einsum<equation="abc->ac">(m)', True),
        ('Einsum<equation="...c->...">(m)', False),
        ("ReduceSum(m, middle)", True),
        ("ReduceMean(m, first)", True),
        ("ReduceL1<noop_with_empty_axes=1>(m)", True),
        ("ReduceSum(m, last)", False),
        ("CumSum(m, zero)", True),
        ("AveragePool<kernel_shape=[1]>(m)", True),
        ("AveragePool<kernel_shape=[2]>(m)", False),
        ("GlobalAveragePool(m)", False),
        ("Conv(m, unit)", True),
        ("ConvTranspose(m, unit)", True),
        ("MatMul(unit, m)", True),
    ],
)
def test_a_sum_of_one_term_hands_the_last_bit_on_to_a_step(between, is_guarded):
    text = f"""g (float[n,1,2] x) => (y) <int64[1] first = {{0}}, int64[1] middle = {{1}}, int64[1] last = {{2}},
        int64 zero = {{0}}, float[1,1,1] unit = {{1}}> {{
        r = Reciprocal(x) m = Mul(x, r) s = {between} y = Floor(s) }}"""
    if is_guarded:
        assert not check(text, feeds={"x": np.full((1, 1, 2), 41, np.float32)}).fired["div_mul"]
    else:
        assert rewrite(parse(text)).fired["div_mul"]
