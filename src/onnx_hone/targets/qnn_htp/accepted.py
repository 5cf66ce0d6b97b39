"""What the HTP takes, as `python -m benchmarks.probe` finds it in onnxruntime-qnn 2.7."""

from __future__ import annotations

from onnx_ir import DataType

from onnx_hone.graph.kinds import COMPARISONS, RESHAPES, names

# The runtime removes these, or spells them out in operators that the HTP has.
_EXPANDED = names("CastLike Dropout Identity Mish ReduceLogSumExp Swish")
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
# The provider has these, but which of their forms it takes is not known.
UNTRIED = names("""
    Bernoulli CastLike ConvInteger DynamicQuantizeLinear If MatMulInteger MaxRoiPool OneHot QLinearConv QLinearMatMul
    RandomNormalLike RandomUniformLike STFT Upsample com.microsoft.MatMulNBits
""")
# These run in float, but are refused or go wrong once they are quantized.
ONLY_IN_FLOAT = names("GroupNormalization Mish ReduceLogSumExp Swish")
ONLY_QUANTIZED = names("Asin")

# All other operators take 4 axes at most.
FIVE_AXES = (_MOVES - {"GatherElements"}) | COMPARISONS | names("""
    Abs Add AveragePool Cast Clip Conv ConvTranspose DequantizeLinear Div Exp GatherND GlobalAveragePool GridSample
    LeakyRelu MatMul Mul PRelu Pad Pow QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu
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
# Such tensors are only taken as the codes between a Q and a DQ, and uint8 by a few operators more.
CODE_TYPES = frozenset((DataType.INT4, DataType.UINT4, DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16))
ON_UINT8 = RESHAPES | names("Cast")
ON_BOOLEANS = _MOVES | names("And Cast CastLike If Not Or Xor")
ON_INTEGERS = _MOVES | COMPARISONS | names("""
    Abs Add ArgMax Cast CastLike Clip CumSum Div GatherND Max Min Mod Mul OneHot ReduceMax ReduceMin ReduceSum
    ScatterElements Sub TopK Where
""")  # fmt: skip

# The operators that have no unit with activations of these types.
_NOT_SIGNED = names("""
    CumSum GatherElements GridSample HardSigmoid InstanceNormalization LRN LeakyRelu LogSoftmax Neg ScatterElements
""")
NO_UNIT_FOR = {
    DataType.UINT16: names("LRN"),
    DataType.INT8: _NOT_SIGNED | names("RMSNormalization SimplifiedLayerNormalization"),
    DataType.INT16: _NOT_SIGNED | names("""
        Abs ArgMax ArgMin Asin Atan AveragePool Ceil Clip Cos DepthToSpace Exp Expand Floor GlobalAveragePool HardSwish
        LayerNormalization Log Min Pow ReduceMin Resize Round Sign Sin SpaceToDepth Tile
    """),
}  # fmt: skip

NORMS = names("InstanceNormalization LayerNormalization RMSNormalization SimplifiedLayerNormalization")
# Their 16-bit weights must have the middle code for a zero point.
SYMMETRIC_WEIGHTS = names("Conv ConvTranspose Gemm LayerNormalization")

# The first input from which on all must be constants.
CONSTANT_FROM = {
    **dict.fromkeys(("Clip", "CumSum", "Expand", "OneHot", "Pad", "Resize", "Slice", "Split", "Tile", "TopK"), 1),
    **dict.fromkeys(("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), 1),
    **dict.fromkeys(("BatchNormalization", "DequantizeLinear", "QuantizeLinear"), 1),
}

_Values = dict[str, dict[str, tuple[object, ...]]]
_RECURRENT: dict[str, tuple[object, ...]] = {"clip": (None,), "layout": (0,)}
# The only values that these attributes may have. None stands for leaving one out.
ATTRIBUTES: _Values = {
    "ArgMax": {"select_last_index": (0,)},
    "ArgMin": {"select_last_index": (0,)},
    "CumSum": {"exclusive": (0,), "reverse": (0,)},
    "GRU": _RECURRENT,
    "GatherND": {"batch_dims": (0,)},
    "Gemm": {"alpha": (1,), "beta": (1,)},
    "GridSample": {"mode": ("bilinear", "linear", "nearest")},
    "LSTM": _RECURRENT,
    "LpNormalization": {"p": (2,)},
    "LpPool": {"p": (2, 1), "ceil_mode": (0,)},
    "Mod": {"fmod": (0,)},
    "Pad": {"mode": ("constant", "edge", "reflect")},
    "Resize": {
        "antialias": (0,),
        "coordinate_transformation_mode": ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"),
    },
    "RoiAlign": {"mode": ("avg",)},
    "ScatterElements": {"reduction": ("none", "add", "max", "mul")},
    "ScatterND": {"reduction": ("none", "add", "mul")},
    "TopK": {"largest": (1,)},
}
# The only values of these attributes that are known to work.
TRIED_ATTRIBUTES: _Values = {
    "Attention": {"qk_matmul_output_mode": (0,), "softmax_precision": (None,)},
    "BatchNormalization": {"training_mode": (0,), "spatial": (1,)},
    "GRU": {"activations": (None,)},
    "LSTM": {"activations": (None,)},
    "LayerNormalization": {"stash_type": (1,)},
    "RMSNormalization": {"stash_type": (1,)},
    "Resize": {"exclude_outside": (0,), "keep_aspect_ratio_policy": ("stretch",)},
    "TopK": {"sorted": (1,)},
    "com.microsoft.FusedMatMul": {"transBatchA": (0,), "transBatchB": (0,)},
}
NO_DILATION = names("AveragePool ConvTranspose LpPool MaxPool")
ONE_OUTPUT = names("BatchNormalization Dropout LayerNormalization MaxPool SimplifiedLayerNormalization")
