import pytest

from onnx_hone.io.load import load
from onnx_hone.targets.webgpu.assignment import predict
from tests.support import check
from tests.webgpu.cases import MENDED, SDPA_KEYS, Case


def copies_back(model):
    return [copy.tensor for copy in predict(load(model).model).copies_back]


@pytest.mark.parametrize("name", MENDED)
def test_no_copy_back_is_left(name):
    model = MENDED[name].model
    assert copies_back(model) and not copies_back(check(model, target="webgpu").model)


@pytest.mark.parametrize("target", ["webgpu", "generic"])
def test_the_keys_of_sdpa_need_one_transpose_and_no_sizes(target):
    assert [node.op_type for node in check(SDPA_KEYS, target=target).model.graph.node] == ["Transpose"]


_COUNT = "m = Greater(x, zero) c = Cast<to=7>(m)"
LEFT_WIDE = {
    "it is on the CPU anyway": "a = Max(ids, i0) b = Min(a, i3) y = Mul(b, i3)",
    "a constant does not fit": f"{_COUNT} y = Mul(c, vast)",
    "an input may not fit": f"{_COUNT} y = Mul(c, ids)",
    "a float may not fit": "e = Exp(x) c = Cast<to=7>(e) y = Add(c, i1)",
    "the result may not fit": f"{_COUNT} s = ReduceSum(c) y = Mul(s, s)",
    "a later node does not fit": f"{_COUNT} a = Sub(i3, c) y = Mul(a, ids)",
    "a later node has no kernel": f"{_COUNT} a = Sub(i1, c) y = NonZero(a)",
    "it becomes a size": f"{_COUNT} s = ReduceSum<keepdims=0>(c, second) y = Slice(gamma, first, s)",
    "an axis may be empty": f"{_COUNT} y = ReduceMax(c, first)",
    "float32 would round": "c = Cast<to=6>(x) y = Abs(c)",
}


@pytest.mark.parametrize("reason", LEFT_WIDE)
def test_integers_keep_their_type(reason):
    assert "retype_for_gpu" not in check(Case(LEFT_WIDE[reason]).model, target="webgpu").fired


def opset_after(case, **options):
    outcome = check(case.model, target="webgpu", **options)
    return outcome.model.opset_import[0].version, outcome.journal.changes


def test_the_opset_changes_as_little_as_it_must_and_says_so():
    version, changes = opset_after(Case("a = Tanh(x) b = Transpose(a) y = Softmax(b)", opset=25))
    assert version == 24 and "from opset 25 to 24" in changes[0]
    assert opset_after(MENDED["a new opset"])[0] == 21


def test_the_opset_stays_if_it_serves_or_is_asked_for():
    assert opset_after(Case("a = Tanh(x) y = Softmax(a)", opset=25)) == (25, [])
    assert opset_after(MENDED["a new opset"], skip="choose_gpu_opset") == (22, [])


def test_a_conversion_that_would_fail_is_not_begun():
    assert opset_after(Case("a = Tanh(x) b = HardSigmoid(a) y = CumProd(b, i1)", opset=26)) == (26, [])
