"""Disturb every computed float of a model by about as much as rounding it in another way would.

The noise is a multiple of a number's own last bits, which Veltkamp's splitting takes off: x - (c*x - (c*x - x)).
So, as with real rounding, equal numbers stay equal, and short ones such as a mask's 0 and 1 stay as they are.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import dtype, is_float
from onnx_hone.graph.kinds import CONTROL_FLOW, MOVEMENT, names
from onnx_hone.graph.nodes import Q, op, walk
from onnx_hone.rewrite.rounding import RoundingGuard
from onnx_hone.running.runner import Tensors
from onnx_hone.running.splicing import Splicer, inline_functions
from onnx_hone.verification.dataflow import Dataflow

_SPLITTER, _GAIN = "onnx_hone.splitter", "onnx_hone.gain"
# The extra inputs for each disturbed run. Each moves a number by up to a few units in the last place, one up where the
# next moves it down, so that a value within rounding of a tie falls the other way in one of them.
DRAWS: list[Tensors] = [
    {_SPLITTER: np.array(splitter, np.float32), _GAIN: np.array(sign * gain, np.float32)}
    for splitter, gain in ((3, 2), (5, 1), (4, 2), (7, 1))
    for sign in (-1, 1)
]
_TIE_FACTOR = 8  # How much more noise the operands of these get, so that no near tie is missed.
_BREAK_TIES = names("""
    ArgMax ArgMin DynamicQuantizeLinear Greater GreaterOrEqual Hardmax Less LessOrEqual NonMaxSuppression TopK
    com.microsoft.DynamicQuantizeLSTM com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulNBits
""") | {Q}
_NEVER_ROUND = MOVEMENT | CONTROL_FLOW | names("""
    Abs Clip Concat ConstantOfShape Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu TopK Where
""")  # fmt: skip
_MANTISSA_BITS = {2: 10, 4: 23, 8: 52}


def has_ties(model: ir.Model) -> bool:
    return any(op(node) in _BREAK_TIES for top in (model.graph, *model.functions.values()) for node in walk(top))


def disturb(model: ir.Model, widest_float: int) -> None:
    """The model then needs one of DRAWS. No tensor counts as more precise than a float of this many bytes."""
    inline_functions(model)
    nodes, computed = list(walk(model.graph)), Dataflow(model).computed
    guard = RoundingGuard(model, nodes)
    rounded = [value for node in nodes if op(node) not in _NEVER_ROUND for value in node.outputs]
    near_ties = dict.fromkeys(value for node in nodes if op(node) in _BREAK_TIES for value in node.inputs[:2] if value)
    noise = _Noise(model, widest_float)
    for value in dict.fromkeys([*model.graph.inputs, *rounded, *near_ties]):
        if is_float(value) and value in computed and use_count(value) and guard.allows([value]):
            noise.add_to(value, value in near_ties)
    model.graph.inputs.extend(noise.inputs)


class _Noise:
    def __init__(self, model: ir.Model, widest_float: int) -> None:
        self._graph, self._s, self._widest = model.graph, Splicer(model), widest_float
        self.inputs = [Value(name=n, type=ir.TensorType(DataType.FLOAT), shape=ir.Shape([])) for n in DRAWS[0]]
        self._settings: dict[tuple[DataType, int], list[Value]] = {}

    def add_to(self, value: Value, is_near_tie: bool) -> None:
        s, kind = self._s, dtype(value)
        wide = DataType.DOUBLE if kind == DataType.DOUBLE else DataType.FLOAT
        width = min(int(kind.itemsize), self._widest)
        if width == 2:
            factor = 2 ** (_MANTISSA_BITS[int(wide.itemsize)] - _MANTISSA_BITS[2] - 1)
        else:
            factor = 2 ** (_MANTISSA_BITS[int(wide.itemsize)] - _MANTISSA_BITS[width]) * _TIE_FACTOR**is_near_tie

        def disturbed(raw: Value) -> Value:
            x = raw if kind == wide else s.op("Cast", raw, to=wide)
            splitter, gain, least, most = self._settings_for(wide, factor)
            bounded = s.op("Max", s.op("Min", x, most), least)  # A mask must not overflow in the product.
            scaled = s.op("Mul", bounded, splitter)
            last_bits = s.op("Sub", bounded, s.op("Sub", scaled, s.op("Sub", scaled, bounded)))
            noisy = s.op("Add", x, s.op("Mul", last_bits, gain))
            return noisy if kind == wide else s.op("Cast", noisy, to=kind)

        s.interpose(value, disturbed)

    def _settings_for(self, wide: DataType, factor: int) -> list[Value]:
        s = self._s
        if (wide, factor) not in self._settings:
            with s.at_start():
                splitter, gain = (s.op("Cast", value, to=wide) for value in self.inputs)
                splitter = s.op("Mul", splitter, s.constant(factor, wide.numpy()))
            most = float(wide.max) / (8 * factor)
            self._settings[wide, factor] = [splitter, gain, *(s.constant(end, wide.numpy()) for end in (-most, most))]
        return self._settings[wide, factor]
