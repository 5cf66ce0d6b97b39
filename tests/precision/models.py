"""Small float models with seeded weights, and what the tests ask of their quantized forms."""

from dataclasses import dataclass

import numpy as np
import onnx

import onnx_hone
from tests.support import parse, session


def normal(*shape, seed=0, size=1.0):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * size).astype(np.float32)


def model(text, opset=21, **weights):
    """A weight is an array, or the shape of a seeded one."""
    made = parse(text, opset)
    for seed, (name, given) in enumerate(weights.items()):
        array = normal(*given, seed=seed + 100, size=0.3) if isinstance(given, tuple) else given
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def noise_samples(*shape, count=12, start=0):
    return [{"x": normal(*shape, seed=seed)} for seed in range(start, start + count)]


def convnet(opset=21):
    text = """g (float[1,3,8,8] x) => (float[1,5] y) {
        [first] a = Conv<pads=[1,1,1,1]>(x, w1, b1)
        b = Relu(a)
        [second] c = Conv<pads=[1,1,1,1], group=8>(b, w2, b2)
        d = Add(c, b)
        e = MaxPool<kernel_shape=[2,2], strides=[2,2]>(d)
        f = Flatten(e)
        [product] h = MatMul(f, w3)
        [bias] y = Add(h, b3)
    }"""
    return model(text, opset, w1=(8, 3, 3, 3), b1=(8,), w2=(8, 1, 3, 3), b2=(8,), w3=(128, 5), b3=(5,))


def transformer():
    """One layer with a padding mask, and a norm whose gain has outliers."""
    text = """g (int64[1,8] ids, int64[1,8] keep) => (float[1,8,32] y)
    <float one = {1}, float lowest = {-3.4e38}, int64[1] axis = {1}> {
        e = Gather(table, ids)
        n = LayerNormalization(e, gain, shift)
        [query] q = MatMul(n, wq)
        [key] k = MatMul(n, wk)
        [value] v = MatMul(n, wv)
        kt = Transpose<perm=[0,2,1]>(k)
        s = MatMul(q, kt)
        f = Cast<to=1>(keep)
        u = Unsqueeze(f, axis)
        gone = Sub(one, u)
        mask = Mul(gone, lowest)
        masked = Add(s, mask)
        p = Softmax(masked)
        a = MatMul(p, v)
        [out] o = MatMul(a, wo)
        y = Add(o, e)
    }"""
    gain = np.where(np.arange(32) % 16, 1, 30).astype(np.float32)
    weights = {
        name: normal(32, 32, seed=seed, size=0.1) / gain[:, None] for seed, name in enumerate(("wq", "wk", "wv"))
    }
    return model(text, table=(50, 32), gain=gain, shift=(32,), wo=(32, 32), **weights)


def texts(count=16, start=0):
    rngs = [np.random.default_rng(seed) for seed in range(start, start + count)]
    keeps = [(np.arange(8) < rng.integers(4, 8)).astype(np.int64)[None] for rng in rngs]
    return [{"ids": rng.integers(0, 50, (1, 8)), "keep": keep} for rng, keep in zip(rngs, keeps, strict=True)]


@dataclass
class Quantized:
    original: onnx.ModelProto
    model: onnx.ModelProto
    report: dict

    def results(self, samples, output=0):
        """The float model's and the quantized one's."""
        sessions = session(self.original), session(self.model)
        return [np.stack([found.run(None, sample)[output] for sample in samples]) for found in sessions]

    def decibels(self, samples, part=np.s_[...]):
        expected, actual = (result[part] for result in self.results(samples))
        return 10 * np.log10(np.square(expected).sum() / np.square(expected - actual).sum())

    def nodes(self, op_type):
        return [node for node in self.model.graph.node if node.op_type == op_type]

    def input_types(self, node):
        """Of the codes that each input comes from, or "float"."""
        stored = {tensor.name: tensor.data_type for tensor in self.model.graph.initializer}
        dqs = {dq.output[0]: stored.get(dq.input[-1 if dq.input[2:] else 0]) for dq in self.nodes("DequantizeLinear")}
        return [onnx.TensorProto.DataType.Name(dqs.get(name, 1)).lower() for name in node.input]

    @property
    def in_float(self):
        return {node["op"]: node["reason"] for node in self.report["precision"]["in_float"]}

    @property
    def is_one_partition(self):
        placed = self.report["placement"]["after"]
        return len(placed["partitions"]) == 1 and not placed["cpu_nodes"]


def quantized(original, samples, precision="w8a16", target="qnn-htp", **options):
    options.setdefault("verify", "min_db" in options)
    result = onnx_hone.optimize(original, samples=samples, precision=precision, target=target, **options)
    onnx.checker.check_model(result.to_proto(), full_check=True)
    return Quantized(original, result.to_proto(), result.report)
