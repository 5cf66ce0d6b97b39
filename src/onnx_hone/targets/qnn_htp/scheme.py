"""The integer types of the HTP, for `--precision`."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import op
from onnx_hone.graph.schemas import QDQ_HAS_16_BITS
from onnx_hone.options import Options
from onnx_hone.precision.scheme import FLOAT, Level, Scheme
from onnx_hone.targets.qnn_htp.accepted import NO_UNIT_FOR, OPERATORS
from onnx_hone.targets.qnn_htp.chips import chip_of

# The HTP has these, but only in float16.
_NO_UNIT = names("""
    Attention Cast CastLike Dropout GRU GroupNormalization IsNaN LSTM LpPool MaxRoiPool RotaryEmbedding STFT Selu
    com.microsoft.FusedMatMul com.microsoft.QuickGelu
""")


def scheme(options: Options) -> Scheme:
    chip = chip_of(options)
    wide_gains = DataType.UINT16 if chip.has_16_bit_weights else DataType.UINT8
    # The provider cuts a MatMul's second activation from uint16 to 8 bits, by its extremes. It leaves int16 alone.
    factors = DataType.INT16 if chip.has_16_bit_weights else DataType.UINT8
    levels = [
        *[Level("int8", DataType.UINT8, DataType.INT8, DataType.UINT8, cost=1)] * (options.precision == "int8"),
        Level("w8a16", DataType.UINT16, DataType.INT8, wide_gains, cost=2, factors=factors),
        *[Level("w16a16", DataType.UINT16, DataType.UINT16, wide_gains, cost=4, factors=factors)]
        * chip.has_16_bit_weights,
        *[FLOAT] * chip.has_float16,
    ]
    return Scheme(
        levels=levels,
        takes=_takes,
        opset=QDQ_HAS_16_BITS,
        fused=("RMSNormalization",),
        floats_have_16_bits=chip.has_float16,
    )


def _takes(node: Node, activations: DataType) -> bool:
    if activations.bitwidth == 16 and op(node) in ("Conv", "ConvTranspose") and not is_constant(node.inputs[1]):
        return False  # A 16-bit kernel must be symmetric, which an activation is not.
    return op(node) in OPERATORS - _NO_UNIT and op(node) not in NO_UNIT_FOR.get(activations, ())
