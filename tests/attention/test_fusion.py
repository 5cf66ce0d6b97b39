import re

import numpy as np
import pytest

from onnx_hone import pipeline
from onnx_hone.analysis.shapes.infer import NONZERO_NAMES
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from tests.attention.graphs import HEADS, MIXING, attention, with_sizes
from tests.support import check, parse, rewrite

PADDING = "wide = Unsqueeze(m, middle)"
GUARD = "raw = Softmax<axis = 3>(masked)   nan = IsNaN(raw)   weights = Where(nan, zero, raw)"
CACHED = """
    q4 = Reshape(q, heads)   Q = Transpose<perm = [0, 2, 1, 3]>(q4)
    k4 = Reshape(k, {0})   new_k = Transpose<perm = [0, 2, 1, 3]>(k4)   present_k = Concat<axis = 2>(past_k, new_k)
    v4 = Reshape(v, {0})   new_v = Transpose<perm = [0, 2, 1, 3]>(v4)   present_v = Concat<axis = 2>(past_v, new_v)
"""
REPEATED = """
    k5 = Unsqueeze(present_k, two)   k6 = Expand(k5, twice)   K = Reshape(k6, repeated)
    v5 = Unsqueeze(present_v, two)   v6 = Expand(v5, twice)   V = Reshape(v6, repeated)
"""
KEYS = "KT = Transpose<perm = [0, 1, 3, 2]>(K)"

SPELLINGS = {
    "no mask": attention(),
    "scale on both operands": attention(scores="a = Div(Q, root)  b = Mul(root, KT)  scores = MatMul(a, b)"),
    "additive mask": attention("masked = Add(m, scores)", "float[B, 1, S, T] m"),
    "subtracted mask, then the scale": attention("a = Sub(scores, m)  masked = Div(a, root)", "float[S, T] m"),
    "padding as Where": attention(f"{PADDING}  masked = Where(wide, scores, lowest)", "bool[B, T] m"),
    "masked_fill": attention(f"{PADDING}  masked = Where(wide, lowest, scores)", "bool[B, T] m"),
    "two masks that overflow together": attention(
        f"""{PADDING}  a = Where(c, scores, lowest)  b = Where(wide, zero, lowest)
        s = Add(a, b)  masked = Max(s, lowest)""",
        "bool[B, T] m, bool[S, T] c",
    ),
    "bias before the mask": attention(
        f"{PADDING}  a = Add(scores, bias)  masked = Where(wide, a, lowest)", "bool[B, T] m, float[4, S, T] bias"
    ),
    "SDPA with rows that see nothing": attention(
        "b = Where(m, zero, minus_infinity)  masked = Add(scores, b)", "bool[S, T] m", weights=GUARD
    ),
    "cache": attention(
        "masked = Add(scores, m)",
        "float[B, 4, P, 8] past_k, float[B, 4, P, 8] past_v, float[B, 1, S, 1] m",
        outputs="float[B, 4, L, 8] present_k, float[B, 4, L, 8] present_v",
        heads=CACHED.format("heads") + "K = Identity(present_k)  V = Identity(present_v)" + KEYS,
    ),
    "grouped heads with a cache": with_sizes(
        attention(
            inputs="float[B, 2, P, 8] past_k, float[B, 2, P, 8] past_v",
            constants="int64[4] repeated = {0, 4, 7, 8}",
            outputs="float[B, 2, 7, 8] present_k, float[B, 2, 7, 8] present_v",
            qkv="float[B, S, 32] q, float[B, T, 16] k, float[B, T, 16] v",
            heads=CACHED.format("groups") + REPEATED + KEYS,
        ),
        P=4,
        T=3,
    ),
    "one head of keys for all": attention(
        qkv="float[B, S, 32] q, float[B, 1, 8, T] KT, float[B, 1, T, 8] V", heads=HEADS.splitlines()[1]
    ),
    "batch and heads merged, with a mask between Reshapes": with_sizes(
        attention(
            "parted = Reshape(scores, four)  a = Add(parted, m)  masked = Reshape(a, three)",
            "float[B, 1, S, T] m",
            """int64[3] qs = {-1, 3, 8}, int64[3] ks = {-1, 8, 5}, int64[3] vs = {-1, 5, 8},
            int64[4] four = {-1, 4, 3, 5}, int64[3] three = {-1, 3, 5}, int64[4] back = {-1, 4, 3, 8}""",
            scores="q3 = Reshape(Q, qs)  k3 = Reshape(KT, ks)  v3 = Reshape(V, vs)  scores = MatMul(q3, k3)",
            weights="weights = Softmax<axis = 2>(masked)",
            mixing=MIXING.replace("mixed = MatMul(weights, V)", "m3 = MatMul(weights, v3)  mixed = Reshape(m3, back)"),
        ),
        S=3,
        T=5,
    ),
    "one head in three axes": attention(
        "masked = Add(scores, m)",
        "float[B, 1, T] m",
        heads="Q = Identity(q)  KT = Transpose<perm = [0, 2, 1]>(k)",
        weights="weights = Softmax<axis = 2>(masked)",
        mixing="y = MatMul(weights, v)",
    ),
    "channels first, as in a convolutional network": attention(
        qkv="float[B, 4, 8, S] q, float[B, 4, 8, T] k, float[B, 4, 8, T] v",
        heads="K = Transpose<perm = [0, 1, 3, 2]>(k)",
        scores="swapped = MatMul(K, q)  scores = Transpose<perm = [0, 1, 3, 2]>(swapped)",
        mixing="""w = Transpose<perm = [0, 1, 3, 2]>(weights)  mixed = MatMul(v, w)
        moved = Transpose<perm = [0, 3, 1, 2]>(mixed)  y = Reshape(moved, rows)""",
    ),
    "keys transposed with a merged batch": attention(
        heads=HEADS.replace("KT = Transpose<perm = [0, 2, 3, 1]>(k4)", "K = Transpose<perm = [0, 2, 1, 3]>(k4)")
        + """lead = Shape<end = 2>(K)  length = Shape<start = 2, end = 3>(K)
        merged = Concat<axis = 0>(any, length, eight)  k3 = Reshape(K, merged)  kt3 = Transpose<perm = [0, 2, 1]>(k3)
        parted = Concat<axis = 0>(lead, eight, length)  KT = Reshape(kt3, parted)""",
        constants="int64[1] any = {-1}, int64[1] eight = {8}",
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_multi_head_attention(name):
    outcome = check(SPELLINGS[name], target="ort-gpu")
    assert outcome.ops["MultiHeadAttention"] == 1 and not outcome.ops["MatMul"], outcome


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_becomes_the_standard_operator(name):
    """The guard is for the masks that are inputs, and so may be -infinity along a row."""
    text = re.sub(r"weights = (Softmax<.*?>)\(masked\)", GUARD.replace("Softmax<axis = 3>", r"\1"), SPELLINGS[name])
    outcome = check(with_sizes(text, B=2, S=3, T=5), opset=23)
    assert outcome.ops["Attention"] == 1 and not outcome.ops["MatMul"], outcome


def test_einsums_are_products_like_any_other():
    text = attention(
        heads="Q = Reshape(q, heads)  K = Reshape(k, heads)  V = Reshape(v, heads)",
        scores='scores = Einsum<equation = "...khd,...qhd->...hqk">(K, Q)',
        mixing='mixed = Einsum<equation = "bhqk,bkhd->bqhd">(weights, V)  y = Reshape(mixed, rows)',
    )
    assert check(with_sizes(text, B=2, S=3, T=5), target="ort-gpu").ops == {"MultiHeadAttention": 1}


def test_a_length_that_a_reshape_may_copy_still_fits_the_mask():
    """As TorchScript writes GPT-2's projections."""
    text = attention(
        "masked = Add(scores, m)",
        constants="int64[2] flat = {-1, 32}",
        qkv="float[B, S, 32] x, float[B, 1, S, S] m",
        heads="a = Reshape(x, flat)  b = Relu(a)  sizes = Shape(x)  q = Reshape(b, sizes)  k = Neg(q)  v = Abs(q)"
        + HEADS,
    )
    assert check(text, target="ort-gpu").ops["MultiHeadAttention"] == 1


MERGED_BY_SIZES = """g (float[B, 4, S, 8] x, float[B, 1, S, S] m) => (float[N, S, 8] y)
<int64[1] any = {-1}, int64[1] eight = {8}, int64[1] four = {4}> {
    length = Shape<start = 2, end = 3>(x)   three = Concat<axis = 0>(any, length, eight)   q = Reshape(x, three)
    k = Transpose<perm = [0, 2, 1]>(q)   scores = MatMul(q, k)
    parted = Concat<axis = 0>(any, four, length, length)   by_head = Reshape(scores, parted)   masked = Add(by_head, m)
    weights = Softmax(masked)   merged = Concat<axis = 0>(any, length, length)   w = Reshape(weights, merged)
    y = MatMul(w, q)
}"""


def test_a_length_at_which_a_reshape_fails_is_not_zero():
    """As TorchScript writes DeBERTa's heads."""
    assert check(MERGED_BY_SIZES, target="ort-gpu").ops["MultiHeadAttention"] == 1
    assert not check(MERGED_BY_SIZES, target="ort-gpu", skip=["prove_sizes_nonzero"]).ops["MultiHeadAttention"]


def test_a_reshape_that_need_not_run_says_nothing_of_sizes():
    text = """g (float[B, S] x, bool c) => (float[B, S] y) <int64[2] open = {0, -1}> {
        unread = Reshape(x, open)
        y = If(c) <then_branch = t () => (float[B, S] a) { a = Reshape(x, open) },
                   else_branch = e () => (float[B, S] b) { b = Neg(x) }>
    }"""
    model = load(parse(text)).model
    pipeline.run(model, Options(target="ort-gpu", level=0), Journal())
    assert NONZERO_NAMES not in model.meta


def test_heads_need_no_transposes_and_the_cache_no_concat():
    assert check(SPELLINGS["no mask"], target="ort-gpu").ops == {"MultiHeadAttention": 1}
    outcome = check(SPELLINGS["cache"], target="ort-gpu")
    (node,) = (node for node in outcome.model.graph.node if node.op_type == "MultiHeadAttention")
    assert node.output[1:] == ["present_k", "present_v"] and not outcome.ops["Transpose"]


def test_the_bias_has_all_four_sizes_since_directml_does_not_broadcast_it():
    model = rewrite(parse(with_sizes(SPELLINGS["padding as Where"], B=2, S=3, T=5)), target="ort-gpu").model
    bias = next(node.input[5] for node in model.graph.node if node.op_type == "MultiHeadAttention")
    declared = next(value for value in model.graph.value_info if value.name == bias)
    assert [size.dim_value for size in declared.type.tensor_type.shape.dim] == [2, 4, 3, 5]


@pytest.mark.parametrize("options", [{"target": "ort-gpu"}, {"opset": 23}])
def test_a_row_of_padding_alone_stays_an_even_mix(options):
    text = with_sizes(SPELLINGS["padding as Where"], B=2, S=3, T=5)
    outcome = check(text, feeds={"m": np.array([[False] * 5, [True] * 5])}, **options)
    assert not outcome.ops["Softmax"]


def test_a_causal_constant_becomes_the_attribute():
    text = attention("masked = Add(scores, c)", constants="float[2, 2] c = {0, -inf, 0, 0}")
    (node,) = check(with_sizes(text, B=1, S=2, T=2), opset=23).model.graph.node
    assert len(node.input) == 3 and any(a.name == "is_causal" and a.i == 1 for a in node.attribute)


def test_a_moderate_fill_is_deepened_by_a_lossy_rule():
    text = attention(f"{PADDING}  masked = Where(wide, scores, c)", "bool[B, T] m", "float c = {-1e9}")
    assert check(text, target="ort-gpu").fired.keys() >= {"deepen_mask", "fuse_attention"}


def reasons(text, opset=21, **options):
    outcome = check(text, opset=opset, why=["fuse_attention"], **options)
    assert outcome.ops["Softmax"] == 1
    return " ".join(decline.reason for decline in outcome.journal.declines["fuse_attention"].values())


OBSTACLES = {
    "used for more": attention(outputs="float[B, 4, S, T] weights"),
    "another node reads its scores": attention(outputs="float[B, 4, S, T] product"),
    "not over the keys": attention(weights="weights = Softmax<axis = 2>(masked)"),
    "capped by a Tanh": attention("masked = Tanh(scores)"),
    "not one positive number": attention("masked = Mul(scores, m)", "float[S, T] m"),
    "not proved to fit": attention("masked = Add(scores, m)", "float[N, T] m"),
    "one batch size": attention(qkv="float[B, S, 32] q, float[1, T, 32] k, float[1, T, 32] v"),
    "real scores could reach": attention("masked = Where(m, scores, root)", "bool[S, T] m"),
    "a Mul lies between": attention(inputs="float[4, 1, 1] m", weights="a = Softmax(masked)  weights = Mul(a, m)"),
}


@pytest.mark.parametrize("reason", OBSTACLES)
def test_what_a_kernel_would_do_differently_stays_spelled_out(reason):
    assert reason in reasons(OBSTACLES[reason], target="ort-gpu")


def test_the_standard_operator_needs_its_opset_and_sizes_that_are_never_zero():
    assert "from opset 23" in reasons(attention())
    assert "gives NaN here" in reasons(with_sizes(SPELLINGS["additive mask"], B=2, S=3, T=5), opset=23)
    assert "refuses empty tensors" in reasons(attention(), opset=23)


def test_the_target_says_why_an_attention_is_not_fused():
    (warning,) = rewrite(parse(OBSTACLES["capped by a Tanh"]), target="ort-gpu").journal.warnings
    assert "is not fused: its scores are capped by a Tanh" in warning
