"""Each operator's gradient agrees with what a small change of its input does in ONNX Runtime."""

import numpy as np
import pytest

from onnx_hone.graph.facts import constant, is_constant
from onnx_hone.io.load import load
from onnx_hone.precision.observing.gradients import input_gradients
from onnx_hone.precision.products import Product
from tests.precision.models import model, normal
from tests.support import run

IMAGE = (2, 4, 5, 6)
CONVS = [
    ("y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2]>(x, w)", {"w": (3, 4, 3, 2)}),
    ('y = Conv<auto_pad="SAME_LOWER", group=2, strides=[1,2]>(x, w)', {"w": (6, 2, 2, 3)}),
    ("y = Conv<strides=[3,4]>(x, w)", {"w": (3, 4, 1, 1)}),
    ("y = MatMul(x, w)", {"w": (6, 3)}),
]
CASES = [
    *CONVS,
    ("y = MatMul(w, x)", {"w": (3, 5)}),
    ("y = MaxPool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1>(x)", {}),
    ("y = AveragePool<kernel_shape=[2,2]>(x)", {}),
    ("y = GlobalAveragePool(x)", {}),
    ("y = ReduceL2<keepdims=0>(x, w)", {"w": np.array([1, -1])}),
    ("y = Softmax<axis=1>(x)", {}),
    ("y = LogSoftmax(x)", {}),
    ("y = LayerNormalization(x, w)", {"w": (6,)}),
    ("y = InstanceNormalization(x, w, w)", {"w": (4,)}),
    ("y = Gelu(x)", {}),
    ("y = Mul(x, w)", {"w": (3, 1, 1, 1, 6)}),
    ("y = Div(x, w)", {"w": (6,)}),
    ("y = Sub(w, x)", {"w": (6,)}),
    ("y = Pow(x, w)", {"w": np.array(3, np.float32)}),
    ("y = PRelu(x, w)", {"w": (6,)}),
    ("y = Concat<axis=2>(w, x)", {"w": (2, 4, 1, 6)}),
    ("y = Transpose<perm=[1,2,0,3]>(x)", {}),
    ("y = Gather<axis=1>(x, w)", {"w": np.array([0, 0, 3])}),
    ('y = Pad<mode="reflect">(x, w)', {"w": np.array([0, 0, 1, 2, 0, 0, 1, 0])}),
]


class Run(dict):
    def __missing__(self, value):
        assert is_constant(value)
        return constant(value)

    def shape(self, value):
        return self[value].shape


def one_node(line, weights):
    proto = model(f"g (float{list(IMAGE)} x) => (float[] y) {{ {line} }}", **weights)
    return proto, load(proto).model.graph


@pytest.mark.parametrize(("line", "weights"), CASES)
def test_gradient(line, weights):
    (proto, graph), x = one_node(line, weights), normal(*IMAGE)
    (y,) = run(proto, {"x": x})
    node, seed = graph[0], normal(*y.shape, seed=1)
    found = input_gradients(node, [seed], Run({graph.inputs[0]: x, graph.outputs[0]: y}), None)
    gradient = found[node.inputs.index(graph.inputs[0])]
    change = 1e-3 * (np.sign(gradient) + normal(*IMAGE, seed=2))
    effect = (seed * (run(proto, {"x": x + change})[0] - run(proto, {"x": x - change})[0])).sum() / 2
    assert (gradient * change).sum() == pytest.approx(effect, rel=0.02)


@pytest.mark.parametrize(("line", "weights"), CONVS)
def test_a_product_is_its_rows_times_its_matrices(line, weights):
    (proto, graph), x = one_node(line, weights), normal(*IMAGE)
    (y,), product = run(proto, {"x": x}), Product.of(graph[0])
    expected = product.by_position(y)
    rows = product.rows(x, y.shape, np.arange(len(expected)))
    actual = np.einsum("rgt,gto->rgo", rows, product.matrices()).reshape(expected.shape)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert np.array_equal(product.as_weight(product.matrices()), constant(product.weight))
