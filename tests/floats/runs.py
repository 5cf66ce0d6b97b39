"""Convert a model, and run the result with every float16 tensor really rounded."""

from dataclasses import dataclass

import numpy as np
import onnx

import onnx_hone
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.running.float16 import round_every_tensor
from tests.support import all_nodes, decibels, parse, run

HALF = onnx.TensorProto.FLOAT16


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def model(text, opset=21, **weights):
    proto = parse(text, opset)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto


@dataclass
class Halved:
    original: onnx.ModelProto
    model: onnx.ModelProto
    report: dict

    @property
    def reasons(self):
        """For each operator that is left in float32, why."""
        return {node["op"]: node["reason"] for node in self.report["precision"]["in_float"]}

    def nodes(self, op_type):
        return [node for node in all_nodes(self.model.graph) if node.op_type == op_type]

    def is_half(self, op_type):
        """Whether there are such nodes, and each has a float16 constant."""
        halves = {tensor.name for tensor in self.model.graph.initializer if tensor.data_type == HALF}
        return bool(self.nodes(op_type)) and all(halves & set(node.input) for node in self.nodes(op_type))

    def results(self, feeds):
        rounded = load(self.model).model
        round_every_tensor(rounded)
        return run(to_proto(rounded), feeds)[:-1]

    def decibels(self, feeds):
        return min(decibels(*pair) for pair in zip(run(self.original, feeds), self.results(feeds), strict=True))


def halved(proto, samples=(), **options):
    """The result must be valid, and have the original's inputs and outputs."""
    result = onnx_hone.optimize(
        proto, precision="float16", samples=list(samples), verify="min_db" in options, **options
    )
    converted = result.to_proto()
    onnx.checker.check_model(converted, full_check=True)
    for side in ("input", "output"):
        assert list(getattr(converted.graph, side)) == list(getattr(proto.graph, side))
    return Halved(proto, converted, result.report)
