"""Tell which axis of each input is the batch. Names play no part."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.errors import HoneError
from onnx_hone.graph import dims
from onnx_hone.graph.declared import declared_sizes
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import DQ, Q, attribute, op, operand, walk

_RECURRENT = ("GRU", "LSTM", "RNN")
_KEEP_AXES = ("Cast", "Identity", "Slice", "Split", Q, DQ)
# From this input on they take settings, of which a node has one set for the whole batch.
_SETTINGS_FROM = {
    **dict.fromkeys(("Clip", "Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK", Q, DQ), 1),
    **dict.fromkeys(("ConstantOfShape", "If", "Range"), 0),
}


def batch_axes(model: ir.Model) -> tuple[int | str | None, dict[Value, int]]:
    """The batch size as the file declares it, and the axis of each input that has it."""
    fed = [v for v in model.graph.inputs if not v.is_initializer() and type(v.type) is ir.TensorType and v.shape]
    settings = _settings(model)
    fed = [value for value in fed if len(declared_sizes(value)) > 1 or value not in settings]
    likely = {value: _likely_axis(value) for value in fed}
    if not likely:
        raise HoneError("--batch: no input has an axis that could be the batch")
    telling = [value for value in fed if len(declared_sizes(value)) > 1] or fed
    sizes = [declared_sizes(value)[likely[value]] for value in telling]
    # An input with another first size, as the texts beside one image are, is shared by all rows.
    size = (
        1
        if all(isinstance(size, int) for size in sizes) and 1 in sizes and not _is_common(sizes[0], telling)
        else sizes[0]
    )
    axes = {}
    for value, axis in likely.items():
        if declared_sizes(value)[axis] == size:
            axes[value] = axis
        elif (
            len(declared_sizes(value)) > 2 and declared_sizes(value)[1] == size
        ):  # A recurrent state has its layers first.
            axes[value] = 1
    return size, axes


def _is_common(size: int | str | None, values: list[Value]) -> bool:
    """Whether all inputs have it, but for integers with a first size of 1, which may be positions that rows share."""
    return all(
        size in declared_sizes(value)[:2] or (value.dtype is not None and value.dtype.is_integer()) for value in values
    )


def _likely_axis(value: Value) -> int:
    assert value.shape is not None
    for axis in range(len(value.shape)):
        if (value.shape.get_denotation(axis) or "").upper() == "DATA_BATCH":
            return axis
    uses = list(value.uses())
    for node, index in uses:
        if op(node) in _RECURRENT and index in (0, 5, 6):
            return 0 if attribute(node, "layout", 0) else 1
        if op(node) in _KEEP_AXES and index == 0:
            uses.extend(use for result in node.outputs for use in result.uses())
    return int(_is_sequence_first(value))


def _is_sequence_first(value: Value) -> bool:
    """Whether a recurrent layer or an attention steps along its first size, and has its second for the batch."""
    sizes = maybe_shape(value)
    if value.graph is None or sizes is None or len(sizes) not in (2, 3) or sizes[0] in (1, sizes[1]):
        return False
    steps, batch = sizes[:2]
    for node in walk(value.graph):
        seen = maybe_shape(operand(node)) if op(node) in (*_RECURRENT, "Softmax") else None
        if seen is None or len(seen) < 3:
            continue
        if op(node) in _RECURRENT:
            if seen[:2] == ((batch, steps) if attribute(node, "layout", 0) else (steps, batch)):
                return True
        elif seen[-2] == steps:
            heads = dims.exact_quotient(dims.product(seen[:-2]), batch)
            # Both sizes in front of the scores would mean windows, of which one is as long as the batch by chance.
            if heads is not None and (dims.exact_quotient(heads, steps) is None or (batch == 1 and seen[-1] == steps)):
                return True
    return False


def _settings(model: ir.Model) -> set[Value]:
    """The values from which a setting is computed, other than by their shapes."""
    found: set[Value] = set()
    for node in reversed(list(walk(model.graph))):
        if op(node) not in ("Shape", "Size"):
            first = 0 if not found.isdisjoint(node.outputs) else _SETTINGS_FROM.get(op(node), len(node.inputs))
            found.update(value for value in node.inputs[first:] if value is not None)
    return found
