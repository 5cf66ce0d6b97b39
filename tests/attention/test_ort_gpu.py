import pytest

from tests.algebra.text import leaves, model
from tests.attention.graphs import HEADS, MIXING, SCORES, WEIGHTS
from tests.support import parse, rewrite

TWO = "float[B,S,8] x, float[B,S,8] r"
VECTORS = "float[8] gain, float[8] shift, float[8] bias"
SPELLED_RMS = """s = Add(x, r)  squares = Mul(s, s)  mean = ReduceMean<axes = [-1]>(squares)  e = Add(mean, epsilon)
    root = Sqrt(e)  n = Div(s, root)  y = Mul(gain, n)"""


def gpu(proto, expected):
    return leaves(proto, expected, target="ort-gpu", ill_conditioned=True)


def test_a_residual_sum_and_its_bias_join_the_norm():
    body = "b = Add(x, bias)  s = Add(r, b)  y = LayerNormalization(s, gain, shift)"
    gpu(model(TWO, body, VECTORS), "SkipLayerNormalization")


def test_a_sum_that_others_read_is_an_output_and_the_statistics_are_not():
    body = "s = Add(x, r)  y = LayerNormalization(s, gain)  z = Relu(s)"
    outcome = gpu(model(TWO, body, "float[8] gain", outputs="y, z"), "SkipLayerNormalization Relu")
    assert outcome.model.graph.node[0].output[1:3] == ["", ""]


def test_a_spelled_out_norm_is_fused_at_an_opset_without_the_operator():
    gpu(model(TWO, SPELLED_RMS, "float epsilon = {1e-5}, float[8] gain", opset=13), "SkipSimplifiedLayerNormalization")


@pytest.mark.parametrize(
    ("inputs", "arguments"),
    [
        ("float[B,S,8] x, float[S,8] r", "(s, gain)"),
        ("float[B,2,S,8] x, float[B,2,S,8] r", "(s, gain)"),
        ("float[B,1,8] x, float[B,1,8] r", "<axis = 1>(s, gain)"),
        (f"{TWO}, float[8] free", "(s, free)"),
    ],
    ids=["broadcast", "four axes", "two axes normalized", "computed scale"],
)
def test_what_directml_would_refuse_is_not_fused(inputs, arguments):
    gpu(model(inputs, f"s = Add(x, r)  y = LayerNormalization{arguments}", "float[8] gain"), None)


@pytest.mark.parametrize(("approximate", "operator"), [("none", "BiasGelu"), ("tanh", "FastGelu")])
def test_a_bias_joins_the_gelu(approximate, operator):
    gpu(model("float[B,8] x", f'b = Add(x, bias)  y = Gelu<approximate = "{approximate}">(b)', VECTORS), operator)


def test_a_gelu_whose_input_is_read_again_leaves_the_bias():
    outcome = gpu(model("float[B,8] x", "b = Add(x, bias)  y = Gelu(b)", VECTORS, outputs="y, b"), "Add Gelu")
    assert outcome.model.graph.node[1].domain == "com.microsoft"


@pytest.mark.parametrize(
    ("projections", "left"),
    [
        ("q = Add(x, a)  k = Identity(x)  v = Add(b, x)", ""),
        ("wide = Concat<axis = 2>(x, x, z)  biased = Add(wide, c)  v, q, k = Split<axis = 2>(biased)", ""),
    ],
    ids=["separate", "joined"],
)
def test_the_projections_biases_join_the_attention(projections, left):
    constants = """int64[4] heads = {0, 0, 4, 8}, int64[3] rows = {0, 0, 32}, float root = {2.8},
        float[32] a, float[32] b, float[96] c"""
    body = f"{projections} {HEADS} {SCORES} masked = Identity(scores) {WEIGHTS} {MIXING}"
    gpu(model("float[B,S,32] x, float[B,S,32] z", body, constants, opset=17), f"MultiHeadAttention {left}")


def test_no_rule_makes_an_operator_that_a_provider_lacks():
    gpu(model("float[N] x", "s = Softplus(x)  t = Tanh(s)  y = Mul(x, t)"), None)


def test_nodes_that_fall_to_the_cpu_are_named():
    text = "g (float[N] x) => (float[N] y) { a = Atan(x)  y = Tan(a) }"
    cuda, directml = rewrite(parse(text, 22), target="ort-gpu").journal.warnings
    assert cuda.startswith("CUDA has no kernel for 1 Atan, 1 Tan") and "--opset 21" in directml
