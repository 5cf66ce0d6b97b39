"""Forms that the probe found refused or wrong: each is mended, or is not called whole without a word."""

import numpy as np
import pytest

from tests.support import check, rewrite, run, trials
from tests.targets.models import LAYER_NORM, model, placement, quantized

HTP = {"target": "qnn-htp"}
IMAGE, VOLUME = "float[1,2,4,6] x", "float[1,2,4,4,4] x"
_STATISTICS = "float[8] variance = {1, 1, 1, 1, 2, 2, 2, 2}, float[8] mean = {0, 1, 0, 1, 0, 1, 0, 1}"
_BATCH_NORM = model("y = BatchNormalization(x, gamma, beta, mean, variance)", "float[1,8,3,3] x", _STATISTICS)
_SCATTER = "float[2,4] x, float[2,2] u", "int64[2,2] at = {0, 3, 1, 2}"
_RMS_NORM = "p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, tiny) r = Sqrt(e) n = Div(x, r) y = Mul(n, gamma)"
_CUBE = "float[2,1,1,1,2] w = {1, 2, -0.5, 3}"


def _resized(attributes, scales, inputs=IMAGE):
    constants = f"float[{len(scales)}] scales = {{{str(scales)[1:-1]}}}"
    return model(f"y = Resize<{attributes}>(x, , scales)", inputs, constants)


# By the rule that each needs.
MENDED = {
    "average_pool_to_products": model("y = AveragePool<kernel_shape=[2,2], pads=[0,0,1,1]>(x)", IMAGE),
    "pool_volume_in_planes": model("y = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(x)", VOLUME),
    "max_pool_to_gathers": model("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", IMAGE),
    "plain_nearest_resize": _resized('mode="nearest"', [1, 1, 2, 2]),
    "resize_to_gathers": _resized('mode="nearest"', [1, 1, 1.5, 0.5]),
    "resize_as_image": _resized('mode="linear"', [1, 2, 2, 1]),
    "resize_to_products": _resized('mode="linear", antialias=1', [1, 1, 0.5, 0.5]),
    "pad_to_gathers": model('y = Pad<mode="wrap">(x, p)', "float[3,4] x", "int64[4] p = {1, 2, 0, 1}"),
    "pad_to_concat": model("y = Pad(x, p)", "float[3,4] x", "int64[4] p = {1, 0, 0, 1}"),
    "spell_out_gate": model("y = Mish(x)"),
    "spell_out_log_sum_exp": model("y = ReduceLogSumExp(x, last)"),
    "two_operands_at_a_time": model("y = Sum(x, x, x)", VOLUME),
    "spell_out_group_norm": model("y = GroupNormalization<num_groups=2>(x, gamma, beta)", "float[2,8,3] x"),
    "normalize_volume_as_image": model("y = InstanceNormalization(x, gamma, beta)", "float[1,8,2,2,3] x"),
    "expand_norm_weights": model("y = LayerNormalization(x, k)", constants="float[1] k = {2}"),
    "top_k_of_last_axis": model("y, i = TopK<axis=1, largest=0>(x, k)", constants="int64[1] k = {2}"),
    "one_hot_to_where": model("y = OneHot(i, k, v)", "int64[3] i", "int64 k = {4}, float[2] v = {0, 5}"),
    "scatter_without_reduction": model('y = ScatterElements<axis=1, reduction="add">(x, at, u)', *_SCATTER),
    "additive_attention_mask": model(
        "y = Attention(x, x, x, seen)", "float[1,2,2,4] x", "bool[2,2] seen = {1, 0, 1, 1}", opset=23
    ),
    "drop_recurrent_defaults": model(
        'y = GRU<hidden_size=1, activations=["Sigmoid", "Tanh"]>(x, w, w)',
        "float[3,1,1] x",
        "float[1,3,1] w = {0.5, -1, 0.3}",
    ),
    "cast_in_two_steps": model("y = Cast<to=1>(i)", "uint8[4,6] i"),
    "spell_out_gemm": quantized(model("y = Gemm<transB=1>(x, z)", "float[3,4] x, float[6,4] z"), in_float=["y"]),
    "cumsum_in_16_bits": quantized(model("y = CumSum(x, k)", constants="int64 k = {1}"), np.uint8),
    "scatter_in_one_scale": quantized(model("y = ScatterElements<axis=1>(x, at, u)", *_SCATTER), np.uint8),
    "dequantize_batch_norm_weights": quantized(_BATCH_NORM, in_float=["mean", "variance"]),
    "flatten_product": model(
        "p = MatMul(x, w) y = Reshape(p, s)", "float[1,4,4,2] x", "float[2,2] w = {1,2,-1,3}, int64[5] s = {1,4,2,2,2}"
    ),
    "count_indices_from_start": model(
        "n = ArgMax<axis=1>(x) i = Sub(n, k) y = GatherElements<axis=1>(x, i)", "float[9,6] x", "int64 k = {3}"
    ),
    "expand_integer_factor": model(
        "a = Unsqueeze(i, k) b = Unsqueeze(j, last) c = Cast<to=6>(b) y = Mul(a, c)",
        "int32[2,16] i, int64[2,16] j",
        "int64[1] k = {1}",
    ),
    "float_norm_without_squares": model(_RMS_NORM),
    "mean_to_sum": model("y = Mean(x, z)", "float16[4,6] x, float16[6] z"),
    "narrow_slope": quantized(model("y = PRelu(x, k)", IMAGE, "float[2,1,1] k = {0.25, 0.1}")),
    "spell_out_pad_value": model(
        """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) p = Pad(d, around)
        r = QuantizeLinear(p, s, z) y = DequantizeLinear(r, s, z)""",
        IMAGE,
        "float s = {0.03}, int8 z = {-20}, int64[8] around = {0, 0, 1, 1, 0, 0, 1, 1}",
    ),
    "gather_along_first_axis": quantized(
        model(
            "y = Gather<axis=2>(x, i)", IMAGE, f"int64[40] i = {{{', '.join(str(n * n % 7 % 4) for n in range(40))}}}"
        )
    ),
    "hard_sigmoid_in_float": quantized(model("t = Tanh(x) h = HardSigmoid(t) y = Flatten(h)")),
    "log_in_float": quantized(model("s = Sigmoid(x) a = Add(s, one) y = Log(a)")),
}
NOT_WHOLE = {
    "dilated volume": model("y = Conv<dilations=[2,2,2], group=2>(x, w)", VOLUME, _CUBE),
    "transposed volume": model("y = ConvTranspose(x, w)", VOLUME, _CUBE),
    "wide booleans": model("y = Expand(b, s)", "bool[2,1,3,1,4] b", "int64[5] s = {2, 2, 3, 2, 4}"),
    "wide int64 input": model("y = ReduceSum<keepdims=0>(i)", "int64[1,3,5,2,8] i"),
    "one int64 index": model("y = Gather<axis=1>(i, k)", "int64[3,4] i", "int64 k = {2}"),
    "five axes indexed": model("y = GatherND(x, i)", "float[2,2,2,2,2] x, int32[1,5] i"),
    "one element gathered": model("y = GatherND(x, i)", "float[3,6] x, int64[2] i"),
    "scattered twice": model('y = ScatterElements<reduction="max">(x, i, x)', "float[3,6] x, int64[3,6] i"),
}
WARNED_OF = {
    "broadcast base": quantized(model("a = Sigmoid(x) y = Pow(a, z)", "float[1] x, float[8] z")),
    "gap at the end": model(
        "y = ConvTranspose<strides=[2], output_padding=[1]>(x, w)", "float[1,2,4] x", "float[2,1,2] w = {1, 2, -0.5, 3}"
    ),
    "constant base": quantized(model("y = Pow(two, x)", "float[4,8] x")),
    "gaps": model("y = ConvTranspose<strides=[2,2]>(x, w)", IMAGE, "float[2,1,1,2] w = {1, 2, -0.5, 3}"),
}


@pytest.mark.parametrize("rule", MENDED)
def test_it_is_mended(rule):
    after = check(MENDED[rule], min_db=50, **HTP)
    assert after.fired[rule] and placement(after.model).is_all_on_npu and not after.journal.warnings


@pytest.mark.parametrize("name", NOT_WHOLE)
def test_it_is_not_called_whole(name):
    assert not placement(rewrite(NOT_WHOLE[name], **HTP).model).is_all_on_npu


@pytest.mark.parametrize("name", WARNED_OF)
def test_it_is_warned_of(name):
    assert "Check with --emulate" in rewrite(WARNED_OF[name], **HTP).journal.warnings[0]


@pytest.mark.parametrize(
    "kept",
    [
        model("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", IMAGE),
        model("i = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, i)", "float[9,6] x"),
        model("y = Gather(gamma, i)", "int64[3] i"),
        model("t = Tanh(x) " + _RMS_NORM.replace("(x", "(t")),
        quantized(MENDED["average_pool_to_products"]),
        quantized(_BATCH_NORM, np.uint8, in_float=["mean", "variance"]),
        quantized(model("y = CumSum(x, k)", constants="int64 k = {1}")),
        quantized(model("e = Exp(x) y = Log(e)", "float[64] x"), in_float=["x"]),
    ],
)
def test_the_form_next_to_it_stays(kept):
    assert all(step.author.group != "qnn" for step in rewrite(kept, **HTP).journal.steps)


@pytest.mark.parametrize(("body", "level"), [(_RMS_NORM, 2), (LAYER_NORM, 1)])
@pytest.mark.parametrize("loudness", [0, 1e-3, 3000])
def test_a_float_normalization_has_no_squares_and_keeps_its_epsilon(body, level, loudness):
    before = model(body)
    after = rewrite(before, level=level, **HTP)
    assert after.ops["LpNormalization"] == 1 and not after.ops["Pow"]
    inputs = {"x": next(trials(before))["x"] * np.float32(loudness)}
    np.testing.assert_allclose(run(after.model, inputs)[0], run(before, inputs)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "before",
    [
        model("y = ReduceMax(x)", "float[2,3,2,3,4] x"),
        model("y = Pow(two, x)", "float[2,3,2,3,4] x"),
        model("y = Mean(x, x, z)", "float x, float[4,6] z"),
        model("y = Expand(b, s)", "bool[3,1,5,4] b", "int64[5] s = {2, 3, 3, 5, 4}"),
        model("y = MaxPool<kernel_shape=[1,2], strides=[1,3], ceil_mode=1>(x)", IMAGE, opset=22),
        quantized(model("y = Gemm(x, w, one)", "float[3,2] x", "float[2,2] w = {1, 2, -1, 3}"), in_float=["w", "one"]),
    ],
)
def test_it_is_whole_only_once_it_is_optimized(before):
    assert not placement(before).is_all_on_npu and placement(check(before, min_db=40, **HTP).model).is_all_on_npu


def test_a_scatter_of_signed_constants_comes_to_rest():
    constants = f"{_SCATTER[1]}, float[2,4] table = {{1, -2, 3, 0.5, 0, 1, 2, -1}}"
    before = quantized(model("y = ScatterElements<axis=1>(table, at, u)", "float[2,2] u", constants), np.int16)
    assert placement(check(before, min_db=50, **HTP).model).is_all_on_npu


def test_a_tensor_without_channels_is_left_alone():
    body = "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"
    assert not rewrite(model(body, "float[2,0] x", "float[0] s = {}"), **HTP).fired["one_scale_for_activation"]


def test_no_layout_makes_a_large_gather_pick_single_elements():
    """T5's position bias, whose Transpose would else move into the table."""
    body = "n = Mod(i, k) r = Gather(table, n) y = Transpose<perm=[2,0,1]>(r)"
    before = model(body, "int64[64,64] i", "int64 k = {2}, float[2,3] table = {1, 2, 3, 4, 5, 6}")
    assert not check(before, **HTP).journal.warnings


@pytest.mark.parametrize(
    ("before", "rule"),
    [
        (
            model("y = AveragePool<kernel_shape=[1,3], pads=[0,1,0,1], count_include_pad=1>(x)", IMAGE),
            "average_pool_to_products",
        ),
        (model("y = Gather<axis=1>(x, i)", "int32[3,8] x, int64[2] i"), "count_indices_from_start"),
        (model("y = ScatterElements(x, i, u)", "float[8] x, int64[1] i, float[1] u"), "count_indices_from_start"),
    ],
)
def test_other_forms_that_the_emulator_gets_wrong(before, rule):
    after = check(before, min_db=50, **HTP)
    assert after.fired[rule] == 1 and not after.journal.warnings


def test_an_input_may_pick_rows_of_a_table_from_its_end():
    before, feeds = quantized(model("y = Gather(gamma, i)", "int64[3] i")), {"i": np.array([-8, -1, 7])}
    after = check(before, feeds=feeds, **HTP).model
    assert placement(after).is_all_on_npu
    (gather,) = (node for node in after.graph.node if node.op_type == "Gather")
    after.graph.output.add(name=gather.input[1])
    assert run(after, feeds)[-1].tolist() == [0, 7, 7]
