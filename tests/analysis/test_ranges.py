import math
import random
import string

import numpy as np
import onnx
import pytest
from onnx_ir import DataType

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.scales import scale_and_zero_point
from onnx_hone.errors import Unproved
from onnx_hone.graph.nodes import values
from tests.support import parse, session
from tests.targets.models import loaded

CONSTANTS = """
    float low = {-1}, float high = {2}, float two = {2}, float three = {3}, float half = {0.5}, float minus = {-0.5},
    float[4] gain = {1, -2, 0.5, 3}, float[4] spread = {1, 2, 0.5, 3}, int64[1] last = {-1}, int64[1] four = {4},
    float[4,4] w = {1,-2,0,3, 0.5,1,1,-1, 0,0,2,1, -3,1,0.25,1}, float[4,4,1] k = {1,-2,0,3, 1,1,1,1, 0,0,2,1, 3,1,2,1},
    float s = {0.1}, uint8 z = {100}, int64 zero = {0}, int64 one = {1}, int64 seven = {7}, int64[2] matrix = {4, 4},
    int64[3] cube = {1, 4, 4}, int64[6] pads = {0, 0, 1, 0, 0, -1}
"""


def graph(body, inputs="float[1,4,4] x"):
    return parse(f"g ({inputs}) => (y) <{CONSTANTS}> {{ {body} }}")


def by_name(model):
    return {value.name: value for value in values(loaded(model).graph)}


@pytest.mark.parametrize(
    ("body", "low", "high"),
    [
        ("y = Mul(c, c)", 0, 4),
        ("y = Sub(c, gain)", -4, 4),
        ("y = Gelu(c)", -0.16997, 1.9545),
        ("y = Pow(c, three)", -1, 8),
        ("y = ReduceSum(c, last)", -4, 8),
        ("y = MatMul(c, w)", -7.5, 11),
        ("y = LayerNormalization(x, gain)", -6, 6),
        ("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", -10, 15.5),
        ("y = Reciprocal(c)", -math.inf, math.inf),
        ("y = ArgMax<axis=1>(x)", 0, 3),
        ("t = Shape(x) n = Gather(t, one) y = Range(zero, n, one)", 0, 3),
    ],
)
def test_ranges_are_tight(body, low, high):
    found = Ranges().of(by_name(graph("c = Clip(x, low, high) " + body))["y"])
    assert (found.low, found.high) == pytest.approx((low, high), rel=1e-4)
    assert not found.is_observed


def test_a_product_of_free_sizes_may_overflow_int32():
    named = by_name(graph("t = Shape(x) n = Gather(t, zero) y = Mul(n, seven)", "float[N] x"))
    assert [Ranges().of(named[name]).fits(DataType.INT32) for name in "ny"] == [True, False]


def test_what_rests_on_samples_says_so():
    named = by_name(graph("a = Add(x, two) y = Mul(gain, two)"))
    ranges = Ranges({named["x"]: (-1, 1)})
    assert (*ranges.of(named["a"]), ranges.of(named["a"]).is_observed) == (1, 3, True)
    assert not ranges.of(named["y"]).is_observed


def test_there_is_no_depth_limit():
    chain = " ".join(f"t{index + 1} = Neg(t{index})" for index in range(1500))
    assert tuple(Ranges().of(by_name(graph(f"t0 = Softmax(x) {chain} y = Neg(t1500)"))["y"])) == (-1, 0)


def test_weights_are_read_on_request():
    model = graph("t = Tanh(x) y = MatMul(t, big)", "float[1,100] x")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((100, 100), np.float32), "big"))
    y = by_name(model)["y"]
    assert not Ranges().of(y).is_bounded
    assert Ranges(read_weights=True).of(y).high == pytest.approx(100, rel=1e-4)


@pytest.mark.parametrize("name", ["Erf", "Gelu", "HardSwish", "Mish", "Sigmoid", "Softplus", "Tanh"])
def test_an_activation_stays_in_its_range(name):
    model = graph(f"y = {name}(x)", "float[N] x")
    (y,) = session(model).run(None, {"x": np.linspace(-20, 20, 200_001, dtype=np.float32)})
    found = Ranges().of(by_name(model)["y"])
    assert found.low <= float(y.min()) <= float(y.max()) <= found.high


UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu Gelu<approximate="tanh">
    HardSigmoid HardSwish Hardmax LeakyRelu Log LogSoftmax LpNormalization Mish Neg Reciprocal Relu Round Selu Sigmoid
    Sign Sin Sinh Softmax Softplus Softsign Sqrt Tanh ThresholdedRelu Trilu"""
REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
BINARY = "Add Sub Mul Div Max Min Mean Pow PRelu Mod<fmod=1> MatMul"
# Each makes $y of shape [1, 4, 4] from $a and $b.
STEPS = [
    *(f"$y = {name}($a)" for name in UNARY.split()),
    *(f"$y = {name}($a, $b)" for name in BINARY.split()),
    *(f"$y = {name}($a, {number})" for name in ("Pow", "Mul", "Add") for number in ("two", "three", "minus", "low")),
    *(f"$t = {name}($a, last) $y = Expand($t, cube)" for name in REDUCTIONS.split()),
    *(f"$y = {name}" for name in ("MatMul($a, w)", "Conv($a, k, gain)", "ConvTranspose($a, k)", "CumSum($a, one)")),
    *(f"$y = {name}($a, gain, spread)" for name in ("LayerNormalization", "InstanceNormalization")),
    *(f"$y = {name}<kernel_shape=[3], pads=[1,1]>($a)" for name in ("MaxPool", "AveragePool")),
    *(f"$t = Cast<to={kind}>($a) $y = Cast<to=1>($t)" for kind in (3, 6, 7, 9, 10, 11)),
    *(f"$t = Cast<to=7>($a) $u = {name}($t, seven) $y = Cast<to=1>($u)" for name in ("Div", "Mod", "Mul", "Sub")),
    "$t = Cast<to=10>($a) $u = Mul($t, $t) $y = Cast<to=1>($u)",
    "$y = BatchNormalization($a, gain, spread, gain, spread)",
    "$t = Reshape($a, matrix) $u = Gemm<alpha=-2.0, transB=1>($t, w, gain) $y = Reshape($u, cube)",
    "$t = Less($a, $b) $y = Where($t, $a, gain)",
    "$t, $u = TopK($a, four) $y = Cast<to=1>($u)",
    "$y = Clip($a, low, high)",
    "$y = Pad($a, pads, three)",
    "$t = QuantizeLinear($a, s, z) $y = DequantizeLinear($t, s, z)",
]


@pytest.mark.parametrize("batch", range(4))
def test_ranges_hold_in_onnx_runtime(batch):
    for seed in range(25 * batch, 25 * batch + 25):
        check_random_graph(seed)


def check_random_graph(seed):
    dice, rng, names, lines = random.Random(seed), np.random.default_rng(seed), ["x"], []
    for index in range(12):
        roles = {"a": dice.choice(names), "b": dice.choice(names), **{role: f"{role}{index}" for role in "tuy"}}
        lines.append(string.Template(dice.choice(STEPS)).substitute(roles))
        names.append(roles["y"])
    model = graph(" ".join(lines) + f" y = Identity({names[-1]})")
    named, inner = by_name(model), [name for node in model.graph.node for name in node.output]
    model.graph.ClearField("output")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    runner = session(model)
    for size in (1e-3, 1, 4, 100, 1e25):
        ends = np.sort(rng.normal(0, size, 2).astype(np.float32))
        ranges = Ranges({named["x"]: tuple(ends.tolist())})
        for x in (rng.choice(ends, (1, 4, 4)), rng.uniform(*ends, (1, 4, 4)).astype(np.float32).clip(*ends)):
            arrays, behind_nan = dict(zip(inner, runner.run(None, {"x": x}), strict=True)), set()
            for node in model.graph.node:
                for name in node.output:
                    found, array = ranges.of(named[name]), arrays[name].astype(object)
                    context = f"seed {seed}: {name} = {node.op_type}{node.input} is {arrays[name]}, not in {found}"
                    has_nan, is_behind = (array != array).any(), not behind_nan.isdisjoint(node.input)
                    assert found.may_be_nan or not has_nan, context
                    if not (is_behind and found.may_be_nan):
                        assert all(number in found for number in array.flat if number == number), context
                    if has_nan or is_behind:
                        behind_nan.add(name)


@pytest.mark.parametrize(
    ("code_type", "how", "scales", "zero_points"),
    [
        (DataType.UINT8, {}, [4 / 255, 2 / 255, 1 / 255], [64, 0, 0]),
        (DataType.INT8, {}, [4 / 255, 2 / 255, 1 / 255], [-64, -128, -128]),
        (DataType.INT4, {"symmetric": True}, [3 / 7, 2 / 7, 1 / 7], [0, 0, 0]),
        (DataType.UINT16, {"symmetric": True}, [3 / 32767, 2 / 32767, 1 / 32767], [32768] * 3),
        (DataType.INT8, {"symmetric": True, "bits": 7, "least_scale": 0.02}, [3 / 63, 2 / 63, 0.02], [0, 0, 0]),
    ],
)
def test_scale_and_zero_point(code_type, how, scales, zero_points):
    scale, zero_point = scale_and_zero_point([-1, 1, 0], [3, 2, 0], code_type, **how)
    np.testing.assert_array_equal(scale, np.array(scales, np.float32), strict=True)
    assert (zero_point.dtype, zero_point.tolist()) == (code_type.numpy(), zero_points)


@pytest.mark.parametrize("high", [math.inf, math.nan, 1e9])
def test_a_range_without_a_scale(high):
    with pytest.raises(Unproved):
        scale_and_zero_point(0, high, DataType.UINT8, scale_type=DataType.FLOAT16)


@pytest.mark.parametrize(("steps", "high"), [(4, 1), (100, math.inf)])
def test_a_nearby_range_rests_on_the_last_few_nodes_alone(steps, high):
    copies = " ".join(f"a{index + 1} = Neg(a{index})" for index in range(steps))
    y = by_name(graph(f"a0 = Tanh(x) {copies} y = Abs(a{steps})"))["y"]
    assert (Ranges.nearby(y).low, Ranges.nearby(y).high) == (0, pytest.approx(high))
    assert Ranges().of(y).high == pytest.approx(1)
