"""Each fused operator against ONNX Runtime's own kernel for it."""

import numpy as np
import pytest

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.forms import fused_attention, fused_layers, grouped_attention
from tests.support import check, parse, rewrite, run

RULES = group("spelling", fused_attention, grouped_attention, fused_layers)
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def assert_same(call, feeds, outputs="y", opset=23):
    """Spell the operator out, and compare the results with its own."""
    types = {"f": "float", "b": "bool", "i": "int"}
    inputs = ", ".join(
        f"{types[a.dtype.kind]}{8 * a.itemsize if a.dtype.kind == 'i' else ''}{list(a.shape)} {name}"
        for name, a in feeds.items()
    )
    results = ", ".join(f"float[] {name}" for name in outputs.split(", ") if name != '""')
    model = parse(f"g ({inputs}) => ({results}) {{ {outputs} = {call} }}", opset)
    outcome = rewrite(model, rules=RULES, skip=["attention", "fusions"], why=["spelling"])
    assert not outcome.ops[model.graph.node[0].op_type], outcome.journal.declines
    for expected, actual in zip(run(model, feeds), run(outcome.model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


ROWS = {"q": normal(2, 3, 16), "k": normal(2, 3, 16), "v": normal(2, 3, 16)}
PAST = {"pk": normal(2, 2, 4, 8), "pv": normal(2, 2, 4, 8)}
PADDED = np.array([[1, 1, 0], [0, 1, 1]], np.int32)
MHA, PRESENT = "com.microsoft.MultiHeadAttention<num_heads = 2", "y, present_k, present_v"


@pytest.mark.parametrize(
    ("call", "more", "outputs"),
    [
        ("Attention<q_num_heads = 2, kv_num_heads = 2, softcap = 2.0, scale = 0.7>(q, k, v)", {}, "y"),
        ("Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(q, k, v, m)", {"m": np.eye(3)[::-1] > 0}, "y"),
        (
            "Attention<q_num_heads = 2, kv_num_heads = 2>(q, k, v, m)",
            {"m": np.array([[-np.inf] * 3, [np.finfo("f").min] * 3, [0, -np.inf, 1]], np.float32)},
            "y",
        ),
        ('Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = 1>(q, k, v, "", pk, pv)', PAST, PRESENT),
        ("Attention(q, k, v)", {"q": normal(2, 4, 3, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 4)}, "y"),
        (f"{MHA}>(q, k, v, b, m, a)", {"b": normal(48), "m": PADDED, "a": normal(1, 2, 3, 3)}, "y"),
        (f'{MHA}, unidirectional = 1>(q, k, v, "", m)', {"m": PADDED}, "y"),
        (f'{MHA}>(q, k, v, "", m)', {"m": np.array([2, 3], np.int32)}, "y"),
        (f'{MHA}, unidirectional = 1>(q, k, v, b, "", "", pk, pv)', {"b": normal(48)} | PAST, PRESENT),
        (f"{MHA}>(q, pk, pv, b)", {"b": normal(48)} | PAST, "y"),
    ],
)
def test_attention(call, more, outputs):
    assert_same(call, ROWS | more, outputs)


def test_attention_with_its_projection():
    feeds = {"x": normal(2, 3, 6), "w": normal(6, 48), "b": normal(48)}
    assert_same("com.microsoft.Attention<num_heads = 2>(x, w, b, m)", feeds | {"m": PADDED}, opset=11)
    cached = 'com.microsoft.Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", p)'
    assert_same(cached, feeds | {"p": normal(2, 2, 2, 4, 8)}, "y, present")
    uneven = "com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [12, 12, 24]>(x, w, b)"
    assert_same(uneven, feeds)


@pytest.mark.parametrize("attributes", ["", ", rotary_interleaved = 1, softcap = 3.0", ", local_window_size = 2"])
@pytest.mark.parametrize(
    ("tokens", "capacity", "lengths"),
    [(3, 0, [3, 3]), (3, 0, [3, 2]), (1, 4, [5, 3]), (1, 8, [5, 3]), (2, 3, [5])],
    ids=["prompt", "padded prompt", "step", "step in a larger buffer", "second prompt"],
)
def test_group_query_attention(attributes, tokens, capacity, lengths):
    batch = len(lengths)
    feeds = {
        "x": normal(batch, tokens, 128),
        "pk": normal(batch, 2, capacity, 16),
        "pv": normal(batch, 2, capacity, 16),
    }
    feeds |= {"n": np.array(lengths, np.int32) - 1, "t": np.array([max(lengths)], np.int32)}
    feeds |= {"cos": normal(16, 8), "sin": normal(16, 8)}
    operator = f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1{attributes}>"
    assert_same(f'{operator}(x, "", "", pk, pv, n, t, cos, sin)', feeds, PRESENT)


@pytest.mark.parametrize("attributes", ["", "<interleaved = 1>", "<num_heads = 1, rotary_embedding_dim = 8>"])
@pytest.mark.parametrize("places", [np.array([2]), np.array([[0, 4, 1], [3, 3, 2]])])
def test_rotary_embedding(attributes, places):
    feeds = {"x": normal(2, 3, 16), "p": places, "cos": normal(6, 4), "sin": normal(6, 4)}
    assert_same(f"com.microsoft.RotaryEmbedding{attributes}(x, p, cos, sin)", feeds, opset=13)
    if places.ndim == 2 and "num_heads" not in attributes:
        assert_same(f"RotaryEmbedding{attributes}(x, cos, sin, p)", feeds | {"x": normal(2, 2, 3, 8)})


@pytest.mark.parametrize(
    ("call", "outputs"),
    [
        ("com.microsoft.SkipLayerNormalization(x, s, a, b, c)", 'y, "", "", total'),
        ("com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 0.5>(x, s, a, b)", "y"),
        ("SimplifiedLayerNormalization<axis = -1>(x, a)", "y"),
        ("com.microsoft.Gelu(x)", "y"),
        ("com.microsoft.BiasGelu(x, a)", "y"),
        ("com.microsoft.FastGelu(x, a)", "y"),
        ("com.microsoft.QuickGelu(x)", "y"),
    ],
)
def test_layers(call, outputs):
    feeds = {"x": normal(2, 3, 8), "s": normal(2, 3, 8), "a": normal(8), "b": normal(8), "c": normal(8)}
    assert_same(call, feeds, outputs, opset=13)


def test_free_sizes():
    text = f"""g (float[B, S, 16] q, float[B, S, 16] k, float[B, 2, P, 8] p)
        => (float[B, S, 16] y, float[B, 2, L, 8] present_k, float[B, 2, L, 8] present_v) {{
        {PRESENT} = {MHA}, unidirectional = 1>(q, k, k, "", "", "", p, p)
    }}"""
    assert not check(text, rules=RULES, ill_conditioned=True).ops["MultiHeadAttention"]


def test_an_input_that_the_rule_does_not_know_keeps_the_operator():
    text = """g (float[1, 2, 3, 8] q, int64[1] n) => (float[1, 2, 3, 8] y) { y = Attention(q, q, q, "", "", "", n) }"""
    assert rewrite(parse(text, 24), rules=RULES).ops == {"Attention": 1}


def test_the_standard_operator_reaches_the_gpu_as_onnx_runtimes_own():
    text = """g (float[B, 4, S, 8] q, float[B, 2, S, 8] k, bool[B, 1, S, S] m) => (float[B, 4, S, 8] y) {
        y = Attention<is_causal = 1>(q, k, k, m)
    }"""
    outcome = check(text, opset=23, target="ort-gpu")
    assert outcome.ops["MultiHeadAttention"] == 1 and not outcome.ops["Attention"]
