"""What the HTP takes, as found by giving small models to onnxruntime-qnn 2.7."""

from __future__ import annotations

from onnx_ir import DataType

from onnx_hone.graph.kinds import COMPARISONS, RESHAPES, names

# The runtime removes these, or spells them out in operators that the HTP has.
_EXPANDED = names("CastLike Dropout Identity Mish ReduceLogSumExp")
_MOVES = RESHAPES | names("Concat Expand Gather GatherElements Identity ScatterND Slice Split Tile Transpose")

OPERATORS = (
    _MOVES | COMPARISONS | _EXPANDED | names("""
        Abs Add And ArgMax ArgMin Asin Atan Attention AveragePool BatchNormalization Bernoulli Cast Ceil Clip Conv
        ConvTranspose Cos CumSum DepthToSpace DequantizeLinear Div Einsum Elu Exp Floor GRU GatherND Gelu Gemm
        GlobalAveragePool GlobalMaxPool GridSample GroupNormalization HardSigmoid HardSwish If InstanceNormalization
        IsNaN LRN LSTM LayerNormalization LeakyRelu Log LogSoftmax LpNormalization LpPool MatMul Max MaxPool MaxRoiPool
        Mean Min Mod Mul Neg Not OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear RMSNormalization
        RandomNormalLike RandomUniformLike Reciprocal ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum Relu Resize
        RoiAlign RotaryEmbedding Round STFT ScatterElements Selu Sigmoid Sign SimplifiedLayerNormalization Sin Softmax
        Softplus SpaceToDepth Sqrt Sub Sum Tan Tanh ThresholdedRelu TopK Upsample Where Xor
        ConvInteger DynamicQuantizeLinear MatMulInteger
        com.microsoft.FusedMatMul com.microsoft.Gelu com.microsoft.MatMulNBits com.microsoft.QuickGelu
    """)
)  # fmt: skip

# All other operators take 4 axes at most.
FIVE_AXES = (_MOVES - {"GatherElements"}) | COMPARISONS | names("""
    Abs Add AveragePool Cast Clip Conv ConvTranspose DequantizeLinear Div Exp GatherND GlobalAveragePool GridSample
    LeakyRelu MatMul MaxPool Mul PRelu Pad Pow QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu
    Resize Sigmoid Softmax Sub Sum Where com.microsoft.QuickGelu
""")  # fmt: skip
FIVE_AXES_IF_QUANTIZED = names("HardSigmoid Max Min")
FIVE_AXES_IF_FLOAT = names("Gelu com.microsoft.Gelu")
# The compiler accepts these with 5 axes, and then fails on the whole model for some types and axes.
FRAGILE_WITH_FIVE_AXES = names("Cast Gather MatMul PRelu")

TYPES = frozenset((
    DataType.BOOL, DataType.FLOAT, DataType.FLOAT16, DataType.INT32, DataType.INT64,
    DataType.INT4, DataType.UINT4, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16,
))  # fmt: skip
ON_BOOLEANS = _MOVES | names("And Cast CastLike If Not Or Xor")
ON_INTEGERS = _MOVES | COMPARISONS | names("""
    Abs Add ArgMax ArgMin Cast CastLike Clip CumSum Div GatherND Max Min Mod Mul OneHot ReduceMax ReduceMin ReduceSum
    ScatterElements Sub TopK Where
""")  # fmt: skip

# The operators that have no unit with activations of these types.
_NOT_SIGNED = names("CumSum GatherElements GridSample HardSigmoid LRN LeakyRelu LogSoftmax Neg ScatterElements")
NO_UNIT_FOR = {
    DataType.UINT16: names("LRN"),
    DataType.INT8: _NOT_SIGNED | names("RMSNormalization SimplifiedLayerNormalization"),
    DataType.INT16: _NOT_SIGNED | names("""
        Abs ArgMax ArgMin Asin Atan AveragePool Ceil Clip Cos DepthToSpace Exp Expand Floor GlobalAveragePool HardSwish
        LayerNormalization Log Min Pow ReduceMin Resize Round Sign Sin Tile
    """),
}  # fmt: skip

PRODUCTS = names("Conv ConvTranspose Gemm MatMul")
NORMS = names("InstanceNormalization LayerNormalization RMSNormalization SimplifiedLayerNormalization")
# Their 16-bit weights must have the middle code for a zero point.
SYMMETRIC_WEIGHTS = names("Gemm LayerNormalization")

# The first input from which on all must be constants.
CONSTANT_FROM = {
    **dict.fromkeys(("Clip", "CumSum", "Expand", "OneHot", "Pad", "Resize", "Slice", "Split", "Tile", "TopK"), 1),
    **dict.fromkeys(("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), 1),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), 1),
}
# The only values that these attributes may have.
ATTRIBUTES: dict[str, dict[str, tuple[object, ...]]] = {
    "ArgMax": {"select_last_index": (0,)},
    "ArgMin": {"select_last_index": (0,)},
    "CumSum": {"exclusive": (0,), "reverse": (0,)},
    "Gemm": {"alpha": (1,), "beta": (1,)},
    "LpNormalization": {"p": (2,)},
    "Pad": {"mode": ("constant", "edge", "reflect")},
}
NO_DILATION = names("AveragePool ConvTranspose MaxPool")
ONE_OUTPUT = names("BatchNormalization LayerNormalization MaxPool")
