"""Forms of one node each: the standard's functions, normalizations, and operators that move elements."""

import re

import numpy as np
import pytest

from onnx_hone import HoneError
from tests.forms.support import HARD_NUMBERS, assert_goes, assert_stays, model_of
from tests.support import check, run

SIGNATURE = "(float[N,4,3] x, float[N,4,3] w, int64 k) => (float[] y)"
CONSTANTS = {
    "row": np.float32([0.5, -1, 2]), "channels": np.float32([1, 2, 0.5, 3]), "pair": np.float32([2, 3]),
    "low": np.float32(-1), "cube": np.float32(3), "middle": [1], "repeats": [1, 2, 3], "parts": [1, 3], "two": 2,
    "back": -3, "crop": [2, 5], "ten": 10, "border": [1, 0, 0, 2], "places": [[1, 2], [-1, 0]],
}  # fmt: skip


def one(body, opset=21, signature=SIGNATURE):
    words = re.findall(r"\w+", body)
    used = {name: array for name, array in CONSTANTS.items() if name in words}
    return model_of(signature, body if "y = " in body else f"y = {body}", opset, **used)


@pytest.mark.parametrize(
    ("call", "opset"),
    [
        ("Elu<alpha=0.5>(x)", 11), ("Elu(x)", 22), ("Selu(x)", 13), ("Gelu(x)", 20),
        ('Gelu<approximate="tanh">(x)', 20),
        ("HardSigmoid(x)", 13), ("HardSwish(x)", 14), ("LeakyRelu<alpha=0.2>(x)", 11), ("PRelu(x, row)", 13),
        ("Relu(x)", 9), ("Shrink(x)", 13), ("ThresholdedRelu(x)", 13), ("Softsign(x)", 13), ("Celu(x)", 13),
        ("Softmax<axis=1>(x)", 13), ("Softmax<axis=2>(x)", 11), ("LogSoftmax(x)", 18), ("Swish(x)", 24),
        ("CenterCropPad<axes=[1,2]>(x, crop)", 18), ("ReduceL1(x, middle)", 18), ("ReduceL2<axes=[1]>(x)", 13),
        ("ReduceSumSquare<keepdims=0>(x, middle)", 18), ("Clip(x, low, cube)", 13), ("Clip(x, low)", 13),
        ("Clip<max=1.0>(x)", 9), ("Neg(x)", 13), ("Sub(x, w)", 13), ("Reciprocal(x)", 13), ("Sum(x, w, row)", 13),
        ("ReduceLogSumExp(x, middle)", 18), ("ReduceLogSum<axes=[1]>(x)", 13),
        ("Sign(x)", 13), ("Round(x)", 13), ("LpNormalization(x)", 13), ("LpNormalization<p=1, axis=1>(x)", 13),
        ("Mean(x, w, w)", 13), ("Pow(x, cube)", 13), ("Trilu(x, k)", 14), ("Trilu<upper=0>(x)", 14),
        ("Flatten(x)", 13), ("Unsqueeze(x, middle)", 14), ("Tile(x, repeats)", 13), ("GlobalAveragePool(x)", 13),
        ("LayerNormalization(x, row, row)", 17), ("LayerNormalization<axis=1>(x, row)", 18),
        ("RMSNormalization(x, row)", 23), ("InstanceNormalization(x, channels, channels)", 13),
        ("GroupNormalization<num_groups=2>(x, channels, channels)", 21),
        ("BatchNormalization(x, channels, channels, channels, channels)", 15),
        ("MeanVarianceNormalization<axes=[1,2]>(x)", 13),
    ],
)  # fmt: skip
def test_an_operator_goes(call, opset):
    name = call.replace("<", "(").partition("(")[0]
    # Runtimes disagree on what these make of a NaN or an infinity.
    is_open = name.endswith(("Softmax", "Normalization")) or name in ("Shrink", "Gelu", "HardSwish", "Celu")
    assert_goes(name, one(call, opset), hard=() if is_open else HARD_NUMBERS)


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("IsNaN", "n = IsNaN(x)  y = Where(n, w, x)"),
        ("GreaterOrEqual", "n = GreaterOrEqual(x, w)  y = Where(n, w, x)"),
        ("IsInf", "n = IsInf(x)  m = IsInf<detect_negative=0>(w)  o = Xor(n, m)  y = Cast<to=1>(o)"),
        ("Or Xor", "a = Less(x, w)  b = Less(x, row)  c = Or(a, b)  d = Xor(a, b)  e = Xor(c, d)  y = Cast<to=1>(e)"),
        ("And", "a = Less(x, w)  b = Less(x, row)  c = And(a, b)  y = Cast<to=1>(c)"),
        ("Round", "f = Floor(x)  h = Add(f, row)  y = Round(h)"),
        (
            "Mod",
            "i = Cast<to=7>(row)  s = Sub(i, ten)  a = Mod(s, k)  b = Mod(ten, s)  c = Mod<fmod=1>(s, two)"
            "d = Concat<axis=0>(a, b, c)  y = Cast<to=1>(d)",
        ),
        ("CastLike", "n = CastLike(k, x)  y = Add(n, x)"),
        ("Split", "a, b = Split<axis=1>(x, parts)  y = Mul(a, b)"),
        ("Range", "r = Range(k, ten, two)  y = Cast<to=1>(r)"),
        ("Range", "r = Range(ten, k, back)  y = Cast<to=1>(r)"),
        ("Range", "r = Range(ten, k, two)  y = Cast<to=1>(r)"),
        ("Range", "f = ReduceMax<keepdims=0>(row)  e = Cast<to=1>(k)  y = Range(f, e, low)"),
        ("Trilu", "b = Less(x, w)  t = Transpose(b)  u = Trilu(t, k)  y = Cast<to=1>(u)"),
        ("LayerNormalization", "a, m, s = LayerNormalization(x, row)  y = Sum(a, m, s)"),
    ],
)
def test_among_other_nodes(name, body):
    assert_goes(name, one(body), hard=() if name == "LayerNormalization" else HARD_NUMBERS)


@pytest.mark.parametrize("x", [np.zeros((1, 4, 3), np.float32), np.float32(np.arange(12).reshape(1, 4, 3) - 4.3)])
def test_dynamic_quantization(x):
    body = "q, s, z = DynamicQuantizeLinear(x)  d = DequantizeLinear(q, s, z)  y = Add(d, s)"
    assert_goes("DynamicQuantizeLinear", one(body), hard=(), feeds={"x": x})


@pytest.mark.parametrize(("sizes", "size", "aligns"), [("1,2,3", [1, 1, 1, 3], 0), ("2,3,4", [2, 1, 2, 3, 4], 1)])
def test_affine_grid(sizes, size, aligns):
    model = model_of(f"(float[{sizes}] x) => (float[] y)", f"y = AffineGrid<align_corners={aligns}>(x, s)", s=size)
    assert_goes("AffineGrid", model, hard=())


@pytest.mark.parametrize("call", ["SpaceToDepth<", "DepthToSpace<", 'DepthToSpace<mode="CRD", '])
def test_pixel_shuffles(call):
    assert_goes(call[:12], one(f"{call}blocksize=2>(x)", signature="(float[N,8,2,4] x) => (float[] y)"))


@pytest.mark.parametrize(
    "call",
    [
        "Gemm<transB=1, alpha=2.0>(x, x)", "Gemm<transA=1, beta=0.5>(x, x, row)", "Trilu(x, two)", "Pad(x, border)",
        'Pad<mode="edge">(x, border)', "GatherND(x, places)", "GatherElements(x, places)",
    ],
)  # fmt: skip
def test_forms_that_the_targets_share(call):
    assert_goes(re.match(r"\w+", call)[0], one(call, signature="(float[4,3] x) => (float[] y)"), hard=[np.nan])


def test_softplus_does_not_overflow():
    model = one("Softplus(x)", signature="(float[4] x) => (float[] y)")
    assert_goes("Softplus", model, feeds={"x": np.float32([200, -200, 0, 3])})


def test_softplus_keeps_small_results():
    x = np.float32([-60, -17, -10, -5, -4, 0])
    result = assert_goes("Softplus", one("Softplus(x)", signature="(float[6] x) => (float[] y)"), feeds={"x": x}).model
    np.testing.assert_allclose(run(result, {"x": x})[0], np.log1p(np.exp(np.float64(x))), rtol=2e-5)


def test_a_batch_norm_in_float16_takes_a_small_epsilon():
    body = "y = BatchNormalization(x, c, c, c, c)"
    assert_goes(
        "BatchNormalization", model_of("(float16[N,2] x) => (float16[] y)", body, c=np.float16([1, 2])), hard=()
    )


def test_a_large_mean_does_not_cancel_the_variance():
    model, x = (
        one("LayerNormalization(x, row)", signature="(float[3] x) => (float[] y)"),
        np.float32([9999, 1e4, 10001]),
    )
    result = assert_goes("LayerNormalization", model, hard=()).model
    np.testing.assert_allclose(run(result, {"x": x})[0], [-0.61237, 0, 2.44947], atol=1e-4)


def test_a_form_passes_through_an_avoided_operator_that_has_a_form():
    assert_goes("Mish Softplus Relu", one("Mish(x)"), hard=[np.nan], feeds={"x": np.ones((1, 4, 3), np.float32)})


@pytest.mark.parametrize(
    ("names", "model", "reason"),
    [
        ("Gelu Erf", one("Gelu(x)"), "needs Erf, which is avoided too"),
        ("Sub Neg Mul", one("Sub(x, w)"), "needs Neg, which is avoided too"),
        ("Softmax", one("Softmax<axis=1>(x)", 11), "several axes"),
        ("Gelu", one("g = Gelu(x)  y = Floor(g)"), "reaches a step"),
        ("Pow", one("Pow(x, low)"), "not a whole number from 1 to 8"),
        ("Range", one("r = Range(ten, two, k)  y = Cast<to=1>(r)"), "is not a constant"),
        ("Split", one("a, b = Split<num_outputs=2>(x)  y = Mul(a, b)"), "is not fixed"),
        ("Celu", one("Celu<alpha=-1.0>(x)"), "not positive"),
        ("Shrink", one("s = Shrink<bias=0.5>(k)  y = Cast<to=1>(s)"), "cut a fraction off"),
        ("Bernoulli", one("Bernoulli(x)"), "no equal form"),
        ("IsNaN", one("n = IsNaN(x)  y = Where(n, w, x)", 9), "opset 9 does not allow the Equal"),
        ("Tanh", one("Tanh(x)"), "no equal form of this operator is known"),
    ],
)
def test_operators_that_stay(names, model, reason):
    assert_stays(names, model, reason)


HEADS = "(float[1,2,S,4] x, float[1,2,S,4] w) => (float[] y)"


@pytest.mark.parametrize("opset", [11, 13, 16])
@pytest.mark.parametrize(
    "model",
    [
        one("Gelu(x)"),
        one("LayerNormalization(x, row, row)"),
        one("RMSNormalization(x, row)", 23),
        one("GroupNormalization<num_groups=2>(x, channels, channels)"),
        one("Attention(x, w, w)", 23, HEADS),
        one("Attention<is_causal=1>(x, w, w)", 23, HEADS),
    ],
)
def test_the_opset_goes_down_past_a_function(model, opset):
    outcome = check(model, convert_to=opset)
    assert outcome.model.opset_import[0].version == opset and not outcome.journal.hints


def test_a_reshape_does_without_allowzero_if_no_size_can_be_mistaken():
    body = "s = Shape<end=1>({})  t = Concat<axis=0>(s, parts, rest)  y = Reshape<allowzero=1>(x, t)"
    kept, other = (
        model_of("(float[N,6] x, float[M] w) => (float[] y)", body.format(name), parts=[2], rest=[3]) for name in "xw"
    )
    assert check(kept, convert_to=13).ops == {"Reshape": 1}
    with pytest.raises(HoneError, match="may be 0"):
        check(other, convert_to=13)


@pytest.mark.parametrize(("before", "after"), [(21, 23), (23, 23), (21, 22)])
def test_the_runtimes_norm_becomes_the_standard_one(before, after):
    outcome = check(one("SimplifiedLayerNormalization<epsilon=0.5>(x, row)", before), convert_to=after)
    assert outcome.ops == {"RMSNormalization" if after == 23 else "SimplifiedLayerNormalization": 1}
