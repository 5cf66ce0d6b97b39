"""Standard QDQ with symmetric codes and float biases, which TensorRT reads too."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import op
from onnx_hone.graph.schemas import QDQ_HAS_16_BITS, QDQ_HAS_AXIS
from onnx_hone.options import Options
from onnx_hone.precision.scheme import FLOAT, Level, Scheme

_OPERATORS = names("AveragePool Conv ConvTranspose Gemm GlobalAveragePool MatMul")


def scheme(options: Options) -> Scheme:
    if options.precision == "int8":
        level, opset = Level("int8", DataType.INT8, DataType.INT8), QDQ_HAS_AXIS
    else:
        level, opset = Level("w8a16", DataType.INT16, DataType.INT8, cost=2), QDQ_HAS_16_BITS
    return Scheme(
        levels=[level, FLOAT],
        takes=_takes,
        opset=opset,
        symmetric_activations=True,
        int32_biases=False,
        is_portable=True,
    )


def _takes(node: Node, activations: DataType) -> bool:
    """Products, tables, and what runtimes fuse with a Conv or run on its codes. The rest would only lose by it."""
    if op(node) in ("Add", "Concat"):
        sources = [op(value.producer()) for value in node.inputs if value is not None]
        return "Conv" in sources and not any(map(is_constant, node.inputs))
    return op(node) in _OPERATORS or (op(node) == "Gather" and is_constant(node.inputs[0]))
