"""Float models for ONNX Runtime's CPU, judged by the graph that the runtime ends up running."""

from collections import Counter

import onnx
import onnxruntime as ort
import pytest

from tests.attention.graphs import attention, with_sizes
from tests.precision.models import model
from tests.support import check, rewrite

FUSED_NORM = "y = LayerNormalization(s, gain, shift)"
SPELLED_NORM = """mean = ReduceMean<axes = [-1]>(s)  d = Sub(s, mean)  square = Pow(d, two)
    variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, epsilon)  root = Sqrt(safe)
    unit = Div(d, root)  scaled = Mul(unit, gain)  y = Add(scaled, shift)"""


def residual(norm=FUSED_NORM, total="Add(a, b)", a="B, S, 32", b=None, width=32, opset=17, outputs=""):
    text = f"""g (float[{a}] a, float[{b or a}] b) => (float[{a}] y{outputs})
        <float two = {{2}}, float epsilon = {{1e-5}}> {{ s = {total}  {norm} }}"""
    return model(text, opset, gain=(width,), shift=(width,))


def run_by_the_runtime(proto, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 4
    ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "run.onnx").graph.node)


@pytest.mark.parametrize("target", ["generic", "ort-cpu"])
@pytest.mark.parametrize("original", [residual(), residual(SPELLED_NORM, opset=13)], ids=["fused", "spelled out"])
def test_the_runtime_picks_no_skip_layer_normalization(original, target, tmp_path):
    outcome = check(original, target=target)
    assert outcome.fired["residual_as_sum"] == 1
    ran = run_by_the_runtime(outcome.model, tmp_path)
    assert ran["LayerNormalization"] == 1 and not ran["SkipLayerNormalization"]


@pytest.mark.parametrize(
    "original",
    [
        residual(b="32"),
        residual(a="B, 32"),
        residual(a="B, S, 8", width=8),
        residual(outputs=", float[B, S, 32] s"),
        residual(total="Sub(a, b)"),
    ],
    ids=["broadcast", "rank 2", "short rows", "the sum is an output", "no Add"],
)
def test_an_add_stays_where_a_sum_gains_nothing(original):
    assert not check(original).ops["Sum"]


@pytest.mark.parametrize("target", ["ort-gpu", "webgpu", "qnn-htp", "openvino-npu"])
def test_other_targets_get_the_add_back(target):
    for original in (residual(), rewrite(residual()).model):
        ops = rewrite(original, target=target, dims={"B": 1, "S": 4}).ops
        assert not ops["Sum"] and ops["Add"] + ops["SkipLayerNormalization"] == 1


def test_a_sum_becomes_an_add_only_with_two_operands():
    assert check(residual(total="Sum(a, b)"), target="openvino-npu").fired["residual_as_add"]
    assert not check(residual(total="Sum(a, b, a)"), target="openvino-npu").fired["residual_as_add"]


def test_float16_keeps_the_add():
    assert not rewrite(residual(), precision="float16").ops["Sum"]


@pytest.mark.parametrize(
    ("kind", "body", "fires"),
    [
        ("float", "y = Gelu(x)", True),
        ("float", "a = Div(x, root)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)", True),
        ("float", 'y = Gelu<approximate = "tanh">(x)', False),
        ("float16", "y = Gelu(x)", False),
    ],
)
def test_an_exact_gelu_becomes_the_runtimes_own(kind, body, fires):
    constants = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
    outcome = check(f"g ({kind}[B, 4] x) => ({kind}[B, 4] y) <{constants}> {{ {body} }}", target="ort-cpu")
    assert [node.domain for node in outcome.model.graph.node] == ["com.microsoft" if fires else ""]


MASKED = attention("masked = Add(m, scores)", "float[B, 1, S, T] m")


@pytest.mark.parametrize(
    ("text", "fires"),
    [
        (attention(), True),
        (with_sizes(attention(), B=1, S=128, T=128), True),
        (with_sizes(attention(), B=1, S=128, T=64), False),
        (MASKED, False),
        (with_sizes(MASKED, B=1, S=128, T=128), False),
        (with_sizes(MASKED, B=1, S=512, T=512), True),
    ],
    ids=["free", "128", "64 keys", "masked and free", "masked, 128", "masked, 512"],
)
def test_attention_is_fused_where_it_may_be_long(text, fires):
    assert check(text, target="ort-cpu").ops["MultiHeadAttention"] == fires
