"""Which nodes the CUDA and DirectML providers lack kernels for, after ONNX Runtime's docs/OperatorKernels.md."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import facts
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import DQ, Q, inputs, op, opset
from onnx_hone.options import Options

FLOAT, HALF, DOUBLE, BOOL = DataType.FLOAT, DataType.FLOAT16, DataType.DOUBLE, DataType.BOOL
INT32, INT64, INT8, UINT8 = DataType.INT32, DataType.INT64, DataType.INT8, DataType.UINT8

_FLOATS = frozenset((FLOAT, HALF, DOUBLE))
_CODES = frozenset((INT8, UINT8, DataType.INT4, DataType.UINT4))
_ON_NEITHER = names("""
    AffineGrid Bernoulli BlackmanWindow CenterCropPad CumProd Det HammingWindow HannWindow ImageDecoder MelWeightMatrix
    Mish Multinomial RegexFullMatch SplitToSequence StringConcat StringNormalizer StringSplit Swish TfIdfVectorizer
    Unique
""")


@dataclass(frozen=True)
class Provider:
    name: str
    lacks: frozenset[str]
    # The types of data that an operator takes, where a common one is missing.
    types: Mapping[str, frozenset[DataType]]
    # The opset from which an operator takes float16, where it did not from the start.
    half_from: Mapping[str, int]

    def refusal(self, node: Node) -> str | None:
        name, kind = op(node), _data_type(node)
        if name in self.lacks:
            return name
        if kind is None:
            return None
        is_taken = kind in self.types.get(name, (kind,)) and (
            kind != HALF or opset(node) >= self.half_from.get(name, 0)
        )
        return None if is_taken else f"{name} of {kind.name.lower()}"


def _each(ops: str, *kinds: DataType) -> dict[str, frozenset[DataType]]:
    return dict.fromkeys(names(ops), frozenset(kinds))


CUDA = Provider(
    "CUDA",
    lacks=_ON_NEITHER
    | names("""
        Acos Acosh Asin Asinh Atan Atanh Celu Col2Im ConvInteger Cosh DynamicQuantizeLinear GlobalLpPool Hardmax LpPool
        MaxRoiPool MaxUnpool Mean MeanVarianceNormalization NonMaxSuppression QLinearConv QLinearMatMul Sinh Tan
    """),
    types={
        **_each("ArgMax ArgMin DepthToSpace Einsum Gemm MatMul PRelu Relu SpaceToDepth", *_FLOATS),
        **_each("ReduceL1 ReduceL2 ReduceMean ReduceProd", *_FLOATS, INT32),
        **_each("ReduceMax ReduceMin", *_FLOATS, INT32, INT64, INT8, UINT8),
        **_each("Max Min ReduceSum Tile", *_FLOATS, INT32, INT64),
        **_each("Where", *_FLOATS, INT32, INT64, UINT8),
        **_each("Clip", *_FLOATS, INT64, INT8, UINT8),
        **_each("Pad", *_FLOATS, BOOL),
        **_each("GatherND", *_FLOATS, BOOL, INT64),
        **_each("Resize", *_FLOATS, INT32, UINT8),
        **_each("DFT STFT", FLOAT, DOUBLE),
        **_each("GridSample", FLOAT),
        **_each("MatMulInteger", INT8),
        **_each(f"{Q} {DQ}", *_CODES),
    },
    half_from={"Clip": 12, "CumSum": 14, "Equal": 11, "IsInf": 20, "RoiAlign": 16},
)

DIRECTML = Provider(
    "DirectML",
    lacks=_ON_NEITHER
    | names("""
        Attention Compress DeformConv Gelu Loop NonMaxSuppression RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike RMSNormalization RotaryEmbedding Scan TensorScatter com.microsoft.GatherBlockQuantized
    """),
    types={
        **_each("Einsum Gemm MatMul", FLOAT, HALF),
        **_each("Mod NonZero Pow", FLOAT, HALF, INT32, INT8, UINT8, BOOL),
        **_each("Resize", FLOAT, HALF, INT8, UINT8),
        **_each("IsInf", FLOAT),
        **_each(f"{Q} {DQ}", *_CODES, INT32),
    },
    half_from={},
)
DIRECTML_NEWEST_OPSET = 21


def unsupported(node: Node, _: Options) -> int:
    """On how many of the providers the node would send data to the CPU. Arithmetic on sizes is there anyway."""
    return sum(provider.refusal(node) is not None for provider in (CUDA, DIRECTML)) if moves_data(node) else 0


def moves_data(node: Node) -> bool:
    return any(facts(value).elements is None for value in node.outputs)


def _data_type(node: Node) -> DataType | None:
    data = node.outputs if op(node) in (Q, "Where") else inputs(node)
    return data[0].dtype if data else None
