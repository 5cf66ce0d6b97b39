"""ONNX Runtime's fused products, each against its kernel. Attention and its kin are in tests/attention."""

import numpy as np
import pytest

from tests.forms.support import assert_goes, assert_stays, model_of
from tests.support import rewrite, run

RNG = np.random.default_rng(0)


def floats(*sizes):
    return RNG.standard_normal(sizes).astype(np.float32)


def codes(*sizes):
    return RNG.integers(0, 256, sizes).astype(np.uint8)


def goes(inputs, call, outputs="float[] y", opset=21, min_db=100, **constants):
    results = ", ".join(output.split()[1] for output in outputs.split(","))
    model = model_of(f"({inputs}) => ({outputs})", f"{results} = com.microsoft.{call}", opset, **constants)
    return assert_goes("com.microsoft", model, hard=(), min_db=min_db)


@pytest.mark.parametrize(
    "activation", ['"Relu"', '"Clip", activation_params=[-1.0, 2.0]', '"HardSigmoid", activation_params=[0.3, 0.4]']
)
@pytest.mark.parametrize("more", ["", ", b, x"])
def test_fused_conv(activation, more):
    goes(
        "float[N,2,3,3] x, float[2,2,3,3] w, float[2] b",
        f"FusedConv<pads=[1,1,1,1], activation={activation}>(x, w{more})",
    )


def test_fused_gemm():
    call = 'FusedGemm<transB=1, alpha=2.0, activation="LeakyRelu", activation_alpha=0.3>(x, w, b)'
    goes("float[N,3] x, float[2,3] w, float[2] b", call)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [("N,2,3", "4,3", "transB=1, alpha=0.5"), ("3", "3,2", "transA=1"),
     ("3,2,5,4", "4,2,5,3", "transBatchA=1, transBatchB=1"), ("3,2,4", "2,3,5", "transBatchA=1, transA=1")],
)  # fmt: skip
def test_fused_matmul(a, b, attributes):
    goes(f"float[{a}] a, float[{b}] b", f"FusedMatMul<{attributes}>(a, b)")


@pytest.mark.parametrize("inputs", ['i, "", w, p, "", g, b', "i, m, w, p, w, g, b, m", 'i, "", w, p, "", g, b, m, i'])
def test_embedding(inputs):
    weights = {"w": floats(3, 4), "p": floats(32, 4), "g": floats(4), "b": floats(4)}
    goes(
        "int32[2,S] i, int32[2,S] m", f"EmbedLayerNormalization({inputs})", "float[] y, int32[] n, float[] s", **weights
    )


def test_integer_products():
    weights = {"w": codes(3, 2), "s": np.float32([0.1, 0.2]), "z": codes(2), "b": floats(2)}
    goes("float[2,3] x", "DynamicQuantizeMatMul(x, w, s, z, b)", **weights)
    goes("uint8[N,3] x, float t, uint8 o", "MatMulIntegerToFloat(x, w, t, s, o, z, b)", **weights)


def test_q_and_dq():
    grid = {"s": np.float32([0.1, 0.2]), "z": np.uint16([7, 300])}
    goes("float[2,3] x", "QuantizeLinear<axis=0>(x, s, z)", "uint16[] y", **grid)
    older = model_of("(uint16[3,2] x) => (float[] y)", "y = com.microsoft.DequantizeLinear(x, s, z)", 17, **grid)
    assert_stays("com.microsoft", older, "on uint16")


@pytest.mark.parametrize(("bits", "zeros", "level"), [(4, "", 0), (4, ", z", 0), (8, ", z", 0), (4, "", 4)])
def test_block_weights(bits, zeros, level):
    weights = {"w": codes(2, 3, 2 * bits), "s": floats(6), "z": codes(4 if bits == 4 else 6)}
    call = f"MatMulNBits<K=40, N=2, bits={bits}, block_size=16, accuracy_level={level}>(x, w, s{zeros})"
    outcome = goes("float[3,40] x", call, min_db=30 if level else 100, **weights)
    assert outcome.ops == {"DequantizeLinear": 1, "MatMul": 1}


@pytest.mark.parametrize(("bits", "zeros"), [(4, ""), (4, ", z"), (8, ", z")])
def test_block_embedding(bits, zeros):
    weights = {"w": codes(5, 6 * bits), "s": floats(5, 3), "z": codes(5, 2 if bits == 4 else 3)}
    goes("int64[B,S] i", f"GatherBlockQuantized<bits={bits}, block_size=16>(w, i, s{zeros})", **weights)


def test_a_transposed_matrix_times_a_vector_stays():
    model = model_of("(float[2,3,2] a, float[3] b) => (float[] y)", "y = com.microsoft.FusedMatMul<transA=1>(a, b)")
    assert_stays("com.microsoft", model, "may ignore its transA")


def test_operators_on_codes_become_units():
    call = "QLinearAdd(x, s, z, x, s, z, t, z)"
    outcome = goes("uint8[8,3] x", call, "uint8[] y", 21, 40, s=np.float32(0.1), t=np.float32(0.3), z=np.uint8(9))
    assert outcome.ops["Add"] == 1


def test_an_operator_between_a_dq_and_a_q_goes():
    body = "d = DequantizeLinear(x, s)  e = com.microsoft.Gelu(d)  y = QuantizeLinear(e, s)"
    model = model_of("(uint8[8] x) => (uint8[] y)", body, 17, s=np.float32(0.02))
    assert_goes("com.microsoft", model, min_db=40)


@pytest.mark.parametrize(
    ("name", "operator"),
    [("com.microsoft", "LayerNormalization"), ("ai.onnx.SimplifiedLayerNormalization", "SimplifiedLayerNormalization")],
)
def test_its_operators_in_the_standard_domain(name, operator):
    model = model_of("(float[N,3] x, float[3] w) => (float[] y)", f"y = {operator}(x, w)", 14)
    assert operator not in assert_goes(name, model, hard=()).ops


FIRST = "f = Transpose<perm=[0,3,1,2]>"
NORM = "n = GroupNormalization<num_groups=2>(f, c, d)"
LAST = "y = Transpose<perm=[0,2,3,1]>(n)"


@pytest.mark.parametrize(
    ("call", "standard"),
    [
        ("GroupNorm<groups=2, activation=0>(x, c, d)", f"{FIRST}(x)  {NORM}  {LAST}"),
        ("GroupNorm<groups=2, activation=1, channels_last=0>(x, c, d)",
         f"f = Identity(x)  {NORM}  s = Sigmoid(n)  y = Mul(n, s)"),
        ("SkipGroupNorm<groups=2, activation=0>(x, c, d, m, d)",
         f"u = Unsqueeze(m, inner)  s = Sum(x, u, d)  {FIRST}(s)  {NORM}  {LAST}"),
        ("NhwcConv<pads=[1,0,1,0]>(x, x, c)", f"{FIRST}(x)  n = Conv<pads=[1,0,1,0]>(f, f, c)  {LAST}"),
        ("BiasSplitGelu(t, c)", "s = Add(t, c)  a, b = Split<axis=2, num_outputs=2>(s)  e = Gelu(b)  y = Mul(a, e)"),
        ("BiasAdd(t, c, t)", "y = Sum(t, c, t)"),
        ("GemmFastGelu(t, m, c)", 'p = MatMul(t, m)  s = Add(p, c)  y = Gelu<approximate="tanh">(s)'),
    ],
)  # fmt: skip
def test_operators_without_a_kernel_on_the_cpu(call, standard):
    feeds = {"x": floats(4, 4, 3, 4), "t": floats(2, 3, 4), "m": floats(4, 4), "c": floats(4), "d": floats(4)}
    signature = "(float[4,4,3,4] x, float[2,3,4] t, float[4,4] m, float[4] c, float[4] d) => (float[] y)"
    result = rewrite(model_of(signature, f"y = com.microsoft.{call}"), avoid=["com.microsoft"]).model
    expected = run(model_of(signature, standard, inner=[1, 2]), feeds)
    np.testing.assert_allclose(run(result, feeds), expected, rtol=1e-4, atol=1e-4)
