"""The operators that numpy computes bit for bit as a runtime does. With them a large fold can wait until writing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.graph.facts import Array, dtype, is_float
from onnx_hone.graph.nodes import attribute, op

_FOR_ANY_NUMBER: dict[str, Callable[..., Array]] = {
    "Abs": np.abs, "Add": np.add, "And": np.logical_and, "Equal": np.equal, "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal, "Less": np.less, "LessOrEqual": np.less_equal, "Mul": np.multiply,
    "Neg": np.negative, "Not": np.logical_not, "Or": np.logical_or, "Sub": np.subtract, "Where": np.where,
    "Xor": np.logical_xor,
}  # fmt: skip
_FOR_FLOATS: dict[str, Callable[..., Array]] = {"Ceil": np.ceil, "Div": np.divide, "Floor": np.floor, "Sqrt": np.sqrt}
_WIDE_FLOATS = (DataType.FLOAT, DataType.DOUBLE)


def numpy_function(node: Node) -> Callable[..., Array] | None:
    """A function of the inputs' arrays whose result, in the output's type and shape, is the node's."""
    name, first = op(node), node.inputs[0] if node.inputs else None
    if name == "ConstantOfShape":
        filler = attribute(node, "value").numpy().reshape(()) if "value" in node.attributes else np.float32(0)
        return lambda sizes: np.full(sizes.ravel(), filler)
    if name == "Cast" and _casts_alike(dtype(first), dtype(node.outputs[0])):
        return np.asarray
    return _FOR_ANY_NUMBER.get(name) or (_FOR_FLOATS.get(name) if is_float(first) else None)


def _casts_alike(source: DataType, to: DataType) -> bool:
    """Runtimes differ on a float that is out of an integer's range, and reach the narrow floats by way of float32."""
    if source.is_integer() or source == DataType.BOOL:
        return min(source.bitwidth, to.bitwidth) >= 8 and (to.is_integer() or to in (*_WIDE_FLOATS, DataType.BOOL))
    narrow = (DataType.FLOAT16, DataType.BFLOAT16)
    return (source in (*_WIDE_FLOATS, *narrow) and to in _WIDE_FLOATS) or (source == DataType.FLOAT and to in narrow)
