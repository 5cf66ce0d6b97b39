"""8 bits where the pairs would not be stripped again. The NPU's 16-bit activations are float16, without pairs."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.graph.schemas import QDQ_HAS_AXIS
from onnx_hone.options import Options
from onnx_hone.precision.scheme import FLOAT, Level, Scheme
from onnx_hone.targets.openvino_npu.decisions import PRODUCTS, is_from_softmax


def scheme(options: Options) -> Scheme:
    narrow = [Level("int8", DataType.UINT8, DataType.INT8)] * (options.precision == "int8")
    levels = [*narrow, Level("w8a16", None, DataType.INT8, cost=2), FLOAT]
    return Scheme(levels=levels, takes=_takes, opset=QDQ_HAS_AXIS, int32_biases=False, floats_have_16_bits=True)


def _takes(node: Node, activations: DataType) -> bool:
    if op(node) == "Add":
        return any(op(value.producer()) == "Conv" for value in inputs(node)) and not any(map(is_constant, node.inputs))
    return op(node) in PRODUCTS and not any(map(is_from_softmax, inputs(node)))
