"""The kernels of onnxruntime-web 1.31's WebGPU provider, with its default settings.

tests/webgpu/test_kernels.py holds these tables against the browser's log.
"""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import facts
from onnx_hone.graph.kinds import COMPARISONS, REDUCTIONS, names
from onnx_hone.graph.nodes import DQ, attribute, maybe_input, op, opset
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.options import Options

NEWEST_OPSET = 26
BOOL, UINT8, INT32, INT64 = DataType.BOOL, DataType.UINT8, DataType.INT32, DataType.INT64
_FLOATS = frozenset((DataType.FLOAT, DataType.FLOAT16))
_NUMBERS = _FLOATS | {INT32, DataType.UINT32}

_ON_FLOATS = names("""
    Abs Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Conv ConvTranspose Cos Cosh DFT
    DepthToSpace Einsum Elu Erf Exp Floor GatherElements Gelu GlobalAveragePool GlobalMaxPool GridSample HardSigmoid
    HardSwish InstanceNormalization LayerNormalization LeakyRelu Log LpNormalization MatMul MaxPool Neg PRelu
    RMSNormalization Reciprocal Relu RotaryEmbedding Sigmoid SimplifiedLayerNormalization Sin Sinh Slice Softmax
    Softplus Sqrt Tan Tanh ThresholdedRelu TopK
""")
_ON_NUMBERS = names("""
    Add ArgMax ArgMin Clip Concat CumSum Div GatherND Gemm Identity Max Min Mul Pad Pow Resize ScatterElements ScatterND
    Shape Split Squeeze Sub Tile Transpose Trilu
""")
_MICROSOFT = names("""
    Attention BiasAdd BiasGelu BiasSplitGelu FastGelu FusedConv Gelu GroupNorm GroupQueryAttention MatMulBnb4
    MatMulNBits MultiHeadAttention QMoE QuickGelu RotaryEmbedding SkipLayerNormalization
    SkipSimplifiedLayerNormalization
""")
# No provider has a kernel for these, so ONNX Runtime puts in their definitions, which the GPU takes.
INLINED = names("GroupNormalization Mish Swish")

# The types of data that each operator takes.
_TYPES: dict[str, frozenset[DataType]] = {
    **dict.fromkeys(_ON_FLOATS | INLINED | {f"{MICROSOFT}.{name}" for name in _MICROSOFT}, _FLOATS),
    **dict.fromkeys(_ON_NUMBERS | COMPARISONS | REDUCTIONS, _NUMBERS),
    **dict.fromkeys(names("Flatten Unsqueeze Where"), _NUMBERS | {BOOL}),
    **dict.fromkeys(names("Cast CastLike Expand Gather Reshape"), _NUMBERS | {BOOL, UINT8}),
    **dict.fromkeys(names("And If Not"), frozenset([BOOL])),
    **dict.fromkeys(names("GRU LSTM"), frozenset([DataType.FLOAT])),
    "Range": frozenset((DataType.FLOAT, INT32)),
    DQ: frozenset((DataType.INT8, UINT8, INT32, DataType.INT4, DataType.UINT4)),
    f"{MICROSOFT}.GatherBlockQuantized": frozenset((UINT8, DataType.INT4, DataType.UINT4)),
}

# The opsets with a kernel, where the provider has not followed the standard all the way.
_OPSETS: dict[str, range] = {
    **dict.fromkeys(
        names("""
            Acos Acosh Asin Asinh Atan Atanh ConvTranspose Cos Cosh Elu GRU GlobalAveragePool GlobalMaxPool HardSigmoid
            HardSwish LSTM MaxPool Sin Sinh Tan ThresholdedRelu
        """),
        range(22),
    ),
    **dict.fromkeys(names("Shape Squeeze Transpose"), range(25)),
    **dict.fromkeys(names("Clip DepthToSpace"), range(11, NEWEST_OPSET + 1)),
    **dict.fromkeys(names("Max Min"), range(8, NEWEST_OPSET + 1)),
    **dict.fromkeys((DQ, "Pad"), range(24)),
    "Flatten": range(23),
    "GridSample": range(20),
}

# The arguments that a kernel reads on the CPU.
_CPU_INPUTS: dict[str, range] = {
    **dict.fromkeys(REDUCTIONS | names("CumSum Expand Reshape Split Squeeze Tile TopK Trilu Unsqueeze"), range(1, 2)),
    **dict.fromkeys(names("Clip DFT"), range(1, 3)),
    **dict.fromkeys(names("Pad Resize"), range(1, 4)),
    "Slice": range(1, 5),
    "Range": range(3),
    "If": range(1),
    f"{MICROSOFT}.GroupQueryAttention": range(6, 7),
}


def data_types(node: Node) -> frozenset[DataType]:
    """Those for which the node's operator has a kernel at its opset."""
    return _TYPES.get(op(node), frozenset()) if has_opset(node, opset(node)) else frozenset()


def has_opset(node: Node, version: int) -> bool:
    return version in _OPSETS.get(op(node), (version,))


def missing_kernel(node: Node) -> str | None:
    """Why the provider cannot take the node, or None if it can."""
    name, data = op(node), maybe_input(node, 1 if op(node) == "Where" else 0)
    if name not in _TYPES or (name == DQ and node.domain):
        return f"WebGPU has no {node.domain}{'.' if node.domain else ''}{node.op_type}"
    if not has_opset(node, opset(node)):
        return f"WebGPU has no {name} of opset {opset(node)}"
    if data is not None and data.dtype is not None and data.dtype not in _TYPES[name]:
        return f"WebGPU has no {name} on {data.dtype.name.lower()}"
    if name in ("Cast", "CastLike") and (to := node.outputs[0].dtype) and to not in (*_TYPES[name], INT64):
        return f"WebGPU has no Cast to {to.name.lower()}"
    if name == "Pow" and (exponent := maybe_input(node, 1)) and exponent.dtype not in (*_NUMBERS, None):
        return "WebGPU has no Pow with an exponent of this type"
    if name == f"{MICROSOFT}.Attention" and _has_mask_or_cache(node):
        return f"WebGPU's {name} takes no mask_index and no cache"
    return None


def is_cpu_input(node: Node, index: int) -> bool:
    return index in _CPU_INPUTS.get(op(node), ())


def unsupported(node: Node, _: Options) -> bool:
    """Arithmetic on sizes is on the CPU anyway, and a kernel that only another opset has is had by converting."""
    is_data = any(facts(value).elements is None for value in node.outputs)
    return is_data and op(node) != "Constant" and has_opset(node, opset(node)) and missing_kernel(node) is not None


def _has_mask_or_cache(attention: Node) -> bool:
    is_given = any(maybe_input(attention, index) is not None for index in (3, 4, 6))
    is_returned = any(value.name for value in attention.outputs[1:])
    return is_given or is_returned or bool(attribute(attention, "past_present_share_buffer", 0))
