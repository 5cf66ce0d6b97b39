"""Shapes as a file states them."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.graph import dims
from onnx_hone.graph.facts import maybe_shape

UNKNOWN_NAMES = (None, "", "?", "-1")


def declared_size(size: int | ir.SymbolicDim) -> int | str | None:
    """What a declared dimension says: a number, a name, or nothing."""
    if isinstance(size, int):
        return size if size >= 0 else None
    return None if size.value in UNKNOWN_NAMES else size.value


def declared_sizes(value: Value) -> list[int | str | None]:
    """The list is empty if the value declares no shape."""
    return [declared_size(size) for size in value.shape or ()]


def proved_shape(value: Value) -> ir.Shape | None:
    """The proved sizes that a file can state: numbers, and the names of input dimensions."""
    sizes = maybe_shape(value)
    return None if sizes is None else ir.Shape([s if isinstance(s, int) else dims.name_of(s) for s in sizes])


def lacks_rank(value: Value) -> bool:
    """Whether it is a tensor that is declared without a shape."""
    return type(value.type) is ir.TensorType and value.shape is None


def corrected_shape(value: Value, may_be_false: bool = True) -> ir.Shape | None:
    """The declared shape without the sizes that are negative or proved false, or None if it has none of those.

    onnx's checker lets them pass only until folding shows the true ones.
    """
    if value.shape is None:
        return None
    proved = proved_shape(value) if may_be_false else None
    if proved is not None and len(proved) != len(value.shape):
        return proved
    wrong = {}
    for axis, size in enumerate(value.shape):
        true = None if proved is None else proved[axis]
        if isinstance(size, int) and (size < 0 or (isinstance(true, int) and true != size)):
            wrong[axis] = true
    if not wrong:
        return None
    corrected = value.shape.copy()
    for axis, true in wrong.items():
        corrected[axis] = true
    return corrected
