import numpy as np
import pytest

from tests.command import with_weights
from tests.support import check, parse, rewrite


@pytest.mark.parametrize(
    "body",
    [
        "k = Add(a, a)",
        "k = Exp(a)",
        "t = Transpose(a) k = Softmax(t)",
        "c = Cast<to = 6>(a) d = Div(c, c) k = Cast<to = 1>(d)",
        "s = Shape(x) f = Cast<to = 1>(s) k = Mul(f, a)",
        "l, r = Split<num_outputs = 2>(a) k = Concat<axis = 0>(r, l)",
    ],
)
def test_constants_fold(body):
    model = f"m (float[2,2] x) => (float[2,2] y) <float[2,2] a = {{1.5,-2,3,4}}> {{ {body} y = Max(x, k) }}"
    assert check(model).ops == {"Max": 1}


def test_a_constant_output_keeps_its_name():
    outcome = check("m (float[2] x) => (float[2] y, float[2] z) <float[2] a = {1,2}> { y = Neg(a) z = Neg(a) }")
    assert not outcome.ops


@pytest.mark.parametrize(
    ("constants", "body", "kept"),
    [
        ("float[2] a = {1,2}", "k = RandomUniformLike(a)", "RandomUniformLike"),
        ("int8[2] a = {1,2}, float s = {0.5}", "k = DequantizeLinear(a, s)", "DequantizeLinear"),
        ("float[2] a = {1,2}, int64[2] r = {90000,2}", "t = Expand(a, r) k = Cos(t)", "Cos"),
    ],
)
def test_what_never_folds(constants, body, kept):
    model = f"m (float[2] x) => (float y) <{constants}> {{ {body} m = Max(x, k) y = ReduceMin<keepdims = 0>(m) }}"
    outcome = check(model)
    assert outcome.model.ByteSize() < 2000
    assert kept in outcome.ops or "Expand" in outcome.ops


@pytest.mark.parametrize("operands", ["int32 a = {1}, int32 b = {0}", "int32 a = {-2147483648}, int32 b = {-1}"])
@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("target", ["generic", "qnn-htp"])
def test_a_division_that_traps_is_left(op, operands, target):
    assert rewrite(parse(f"m () => (int32 y) <{operands}> {{ y = {op}(a, b) }}"), target=target).ops == {op: 1}


def test_a_shared_weight_is_not_copied():
    weight = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    text = "m (float[200,200] x) => (float[200,200] y) { n = Neg(w) a = Max(x, n) y = Min(a, w) }"
    assert check(with_weights(text, w=weight)).ops["Neg"] == 1


def test_a_long_chain_on_a_large_weight_folds():
    steps = " ".join(f"v{i + 1} = Add(v{i}, v{i})" if i % 20 == 0 else f"v{i + 1} = Neg(v{i})" for i in range(1100))
    text = f"m (float[5000] x) => (float[5000] y) {{ {steps} y = Max(x, v1100) }}"
    assert check(with_weights(text, v0=np.linspace(-1, 1, 5000, dtype=np.float32))).ops == {"Max": 1}


@pytest.mark.parametrize("size", [4, 8000])
def test_equal_constants_are_shared_and_nearly_equal_ones_are_not(size):
    a = np.arange(size, dtype=np.float32)
    text = f"m (float[{size}] x) => (float[{size}] y) {{ p = Max(x, a) q = PRelu(p, b) y = Min(q, c) }}"
    outcome = check(with_weights(text, a=a, b=a.copy(), c=np.append(a[:-1], np.float32(0))))
    assert [tensor.name for tensor in outcome.model.graph.initializer] == ["a", "c"]


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [
        ("Add(x, z)", "Add(z, x)", 1),
        ("Sub(x, z)", "Sub(z, x)", 2),
        ("Elu<alpha = 2.0>(x)", "Elu<alpha = 2.0>(x)", 1),
        ("Elu<alpha = 2.0>(x)", "Elu<alpha = 3.0>(x)", 2),
    ],
)
def test_common_subexpressions(first, second, left):
    outcome = check(f"m (float[n] x, float[n] z) => (float[n] y) {{ a = {first} b = {second} y = PRelu(a, b) }}")
    assert outcome.ops[first[:3]] == left


def test_custom_operators_may_be_random_and_are_not_merged():
    text = '<ir_version: 10, opset_import: ["" : 21, "my" : 1]> m (float[2] x) => (float[2] y) '
    assert rewrite(parse(text + "{ a = my.Op(x) i = Identity(x) b = my.Op(i) y = Sub(a, b) }")).ops == {
        "Op": 2,
        "Sub": 1,
    }


def test_a_large_weight_folds_through_onnx_runtime():
    weight = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    text = "m (float[300,300] x) => (float[300,300] y) { e = Exp(w) y = Max(x, e) }"
    assert check(with_weights(text, w=weight)).ops == {"Max": 1}


def test_a_merged_decoder_does_not_grow():
    def branch(name, step):
        return f"""{name}_branch = {name} () => (float[n,s,32] {name}_y) {{
            {name}_t = Transpose(a) {name}_q = MatMul(x, {name}_t) {name}_k = MatMul(x, b) {name}_v = MatMul(x, c)
            {name}_s = {"Mul" if name == "then" else "Div"}({name}_k, scale)
            {name}_m = {step}({name}_q, {name}_s) {name}_y = PRelu({name}_m, {name}_v) }}"""

    text = f"""m (float[n,s,32] x, bool cached) => (float[n,s,32] y) <float scale = {{0.3}}> {{
        y = If(cached) <{branch("then", "Max")}, {branch("else", "Min")}> }}"""
    rng = np.random.default_rng(0)
    model = with_weights(text, **{name: rng.standard_normal((32, 32), np.float32) for name in "abc"})
    assert check(model).model.ByteSize() < model.ByteSize() + 1000


def test_equal_results_of_different_folds_are_shared():
    a = np.arange(8000, dtype=np.float32)
    text = "m (float[8000] x) => (float[8000] y) { n = Neg(a) k = Abs(b) p = Max(x, n) y = PRelu(p, k) }"
    assert len(check(with_weights(text, a=-a - 1, b=a + 1)).model.graph.initializer) == 1
