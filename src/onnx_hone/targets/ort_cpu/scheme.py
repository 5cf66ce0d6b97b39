"""The node units that ONNX Runtime's CPU provider runs in integers: uint8 activations and int8 weights."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.units import data_inputs, keeps_parameters
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.graph.schemas import QDQ_HAS_AXIS
from onnx_hone.options import Options
from onnx_hone.precision.scheme import FLOAT, Level, Scheme

_HAVE_A_KERNEL = names("Add AveragePool Concat GlobalAveragePool LeakyRelu Mul Sigmoid")
_FURTHEST_FROM_A_CONV = 6


def scheme(options: Options) -> Scheme:
    levels = [Level("static int8", DataType.UINT8, DataType.INT8), FLOAT]
    return Scheme(levels=levels, takes=_takes, opset=QDQ_HAS_AXIS, fused=["LayerNormalization"], has_cpu_kernels=True)


def _takes(node: Node, activations: DataType) -> bool:
    """Convs, and what lies between them. A matrix product has kernels with float results, and needs no unit."""
    if op(node) == "Conv":
        return not is_constant(node.inputs[0]) and all(map(is_constant, inputs(node)[1:]))
    is_on_activations = op(node) in _HAVE_A_KERNEL and not any(map(is_constant, inputs(node)))
    return is_on_activations and _follows_a_conv(node, _FURTHEST_FROM_A_CONV)


def _follows_a_conv(node: Node, steps: int) -> bool:
    for source in filter(None, (value.producer() for value in data_inputs(node))):
        passes_codes = op(source) in _HAVE_A_KERNEL or op(source) in ("Clip", "Relu") or keeps_parameters(source)
        if op(source) == "Conv" or (steps and passes_codes and _follows_a_conv(source, steps - 1)):
            return True
    return False
