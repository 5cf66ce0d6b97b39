"""ONNX Runtime's fused products, each against its kernel. Attention and its kin are in tests/attention."""

import numpy as np
import pytest

from tests.forms.support import assert_goes, assert_stays, model_of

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
