"""How many elements a Slice keeps of an axis, and which positions a kernel takes along one."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import LARGEST_SIZE, Dim
from onnx_hone.graph.nodes import attribute


def index_range(size: int, start: int, end: int, step: int) -> range:
    """The indices that a Slice takes. Going backwards it clamps the start to 0, where Python would take nothing."""
    # ONNX Runtime reads these ends as "to the front" when it goes backwards; the standard reads them as "nothing".
    require(
        step > 0 or end not in (LARGEST_SIZE, 2**63 - 1),
        "runtimes disagree on a Slice that goes backwards to the largest end",
    )
    start, end = (index + size if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def clamped(index: Dim, size: Dim) -> Dim:
    """Where a start or an end falls, from 0 to `size`, in a Slice that goes forwards."""
    if isinstance(index, int) and abs(index) >= LARGEST_SIZE and not isinstance(size, int):
        return size if index > 0 else 0
    if dims.lower(index) >= 0:
        return dims.minimum(index, size)
    if dims.upper(index) < 0:
        return dims.maximum(size + index, 0)
    return dims.opaque("index", (index, size))


def slice_length(size: Dim, start: Dim, end: Dim, step: int) -> Dim:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(index_range(size, start, end, step))
    if step > 0:
        span = dims.maximum(clamped(end, size) - clamped(start, size), 0)
        return span if step == 1 else dims.floor_divide(span + (step - 1), step)
    if step == -1 and (start == -1 or dims.lower(start) >= LARGEST_SIZE) and dims.upper(end) <= -LARGEST_SIZE:
        return size
    return dims.opaque("slice", (size, start, end, step))


def kernel_positions(
    size: Dim, reach: int, stride: int, before: int, after: int, ceil: bool = False, settled: bool = True
) -> Dim | None:
    """The output size of a convolution or pooling whose dilated kernel spans `reach` elements.

    A last window that starts beyond the data does not count. Until that was `settled`, onnx's inference counts it.
    """
    room = size + (before + after - reach)
    if stride == 1 and not ceil:
        return room + 1
    if not isinstance(room, int) or room < 0:  # Runtimes disagree on how to round a negative quotient.
        return dims.opaque("positions", (size, reach, stride, before, after, ceil))
    if not ceil:
        return room // stride + 1
    count = -(-room // stride) + 1
    if not dims.at_least((count - 1) * stride, size + before):
        return count
    return count - 1 if settled else None


def may_pool_only_padding(pool: Node) -> bool:
    """A dilated window can step over all of the data."""
    is_padded = any(attribute(pool, "pads", ())) or attribute(pool, "auto_pad").startswith("SAME")
    return is_padded and any(step > 1 for step in attribute(pool, "dilations", ()))
