"""Random chains of the operators that these rules fold, with constants of every shape that broadcasts."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import check

SIZE = 3  # Of every axis, so that a rule that mixes up two of them still builds a valid graph.


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--graphs") or 40
    metafunc.parametrize("seed", range(first, first + count))


class Chain:
    """Each step takes a tensor whose axes all have one size, and makes another."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.rank, self.opset = self.pick(2, 3, 4), self.pick(9, 11, 13, 17, 21, 23)
        self.nodes, self.constants, self.values = [], [], ["x"]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, *shape, signs=(-1, 1)):
        return self.constant(np.asarray(self.rng.uniform(0.4, 1.2, shape) * self.rng.choice(signs, shape), np.float32))

    def node(self, op_type, *inputs, count=1, **attributes):
        outputs = [f"v{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs[0] if count == 1 else outputs

    def any_shape(self):
        return [self.pick(1, 1, SIZE) for _ in range(self.rng.integers(self.rank + 1))]

    def arithmetic(self, x):
        op_type, other = self.pick("Add", "Sub", "Mul", "Div"), self.weight(*self.any_shape())
        return self.node(op_type, *((x, other) if op_type == "Div" or self.pick(0, 1) else (other, x)))

    def unary(self, x):
        return self.node(self.pick("Neg", "Relu", "LeakyRelu", "Tanh"), x)

    def join(self, x):
        return self.node(self.pick("Add", "Sub", "Mul", "MatMul"), x, self.pick(*self.values))

    def transpose(self, x):
        return self.node("Transpose", x, perm=self.rng.permutation(self.rank).tolist())

    def reshape(self, x):
        flat = self.node("Reshape", x, self.constant(np.array([-1, SIZE])))
        return self.node("Reshape", self.matmul(flat), self.constant(np.array([SIZE] * self.rank)))

    def matmul(self, x):
        return self.node("MatMul", *(x, self.weight(SIZE, SIZE))[:: self.pick(1, 1, 1, -1) if x in self.values else 1])

    def linear(self, x):
        return self.node("Add", self.node("MatMul", x, self.weight(SIZE, SIZE)), self.weight(SIZE))

    def siblings(self, x):
        return self.node("Sum", *(self.arithmetic(self.pick(self.matmul, self.linear)(x)) for _ in range(3)))

    def split(self, x):
        axis = int(self.rng.integers(self.rank))
        sizes = {"num_outputs": SIZE} if self.opset >= 18 else {}
        first, *rest = self.node("Split", x, count=SIZE, axis=axis, **sizes)
        scaled = self.node(self.pick("Add", "Mul"), first, self.weight(*[1] * self.pick(0, 1, 2)))
        return self.node("Concat", *rest, scaled, axis=axis)

    def weighted(self, x):
        if self.rank == 2:
            bias = [self.weight(*self.any_shape())] * (1 if self.opset < 11 else self.pick(0, 1))
            settings = {name: self.pick(0, 1) for name in ("transA", "transB")}
            settings |= {name: self.pick(1.0, 0.5) for name in ("alpha", "beta")}
            return self.node("Gemm", x, self.weight(SIZE, SIZE), *bias, **settings)
        groups, spatial = self.pick(1, SIZE), self.rank - 2
        kernel, bias = self.weight(SIZE, SIZE // groups, *[3] * spatial), [self.weight(SIZE)] * self.pick(0, 1)
        return self.node(self.pick("Conv", "ConvTranspose"), x, kernel, *bias, group=groups, pads=[1, 1] * spatial)

    def norm(self, x):
        gain, bias = self.weight(SIZE), self.weight(SIZE)
        if self.opset >= 17 and self.pick(0, 1):
            return self.node("LayerNormalization", x, gain, *[bias] * self.pick(0, 1), epsilon=0.5)
        return self.node("BatchNormalization", x, gain, bias, self.weight(SIZE), self.weight(SIZE, signs=[1]))

    def mean(self, x, axes):
        if self.opset >= 18:
            return self.node("ReduceMean", x, self.constant(np.array(axes)))
        return self.node("ReduceMean", x, axes=axes)

    def spelled_norm(self, x):
        axes = list(range(self.rng.integers(self.rank), self.rank))
        centred = self.pick(x, self.node("Sub", x, self.mean(x, self.pick(axes, axes, [0]))))
        spread = self.node("Add", self.mean(self.node("Mul", centred, centred), axes), self.weight(signs=[1]))
        return self.node("Div", self.pick(centred, centred, x), self.node("Sqrt", spread))

    def model(self):
        steps = [self.unary, self.join, self.transpose, self.reshape, self.matmul, self.linear, self.siblings]
        steps += [self.split, self.norm, self.spelled_norm, *[self.weighted] * 2, *[self.arithmetic] * 7]
        for _ in range(8):
            self.values.append(self.pick(*steps)(self.values[-1]))
        names = ["x", *dict.fromkeys([self.values[-1], self.pick(*self.values[1:], *self.values[-1:] * 8)])]
        x, *outputs = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [SIZE] * self.rank) for name in names
        )
        graph = helper.make_graph(self.nodes, "chain", [x], outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def test_random_chain(seed):
    model = Chain(seed).model()
    assert check(model).ops.total() <= len(model.graph.node)
