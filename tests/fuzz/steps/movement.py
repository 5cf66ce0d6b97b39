"""Steps that move data."""

import math

import numpy as np

from tests.fuzz.sketch import END, need

BOUNDS = (0, 0, 1, 2, 3, -1, -2, -3, END, END, -END, 2**31 - 1)


def _length(x, axis):
    """The size of an axis, or a guess at it."""
    return x.shape[axis] if isinstance(x.shape[axis], int) else 2


def identity(s, x):
    return s.add(s.pick(["Identity", "Dropout", "Sum", "Max"]), x)


def transpose(s, x):
    need(x.rank > 1)
    return s.add("Transpose", x, **({"perm": s.dice.sample(range(x.rank), x.rank)} if s.chance(0.9) else {}))


def merge_axes(s, x):
    start = s.between(0, x.rank)
    stop = s.between(start, x.rank)
    merged = x.shape[start:stop]
    middle = math.prod(merged) if all(isinstance(size, int) for size in merged) and s.chance(0.6) else -1
    head = [size if isinstance(size, int) and s.chance(0.8) else 0 for size in x.shape[:start]]
    return s.add("Reshape", x, [*head, middle, *(size if isinstance(size, int) else -1 for size in x.shape[stop:])])


def split_axis(s, x):
    axis = s.between(0, x.rank - 1)
    need(x.rank < 7)
    factor = s.pick(factor for factor in (1, 2, 2, 3) if _length(x, axis) % factor == 0)
    target = [size if isinstance(size, int) else 0 if index < axis else -1 for index, size in enumerate(x.shape)]
    target[axis : axis + 1] = [factor, target[axis] // factor][:: s.pick([1, -1])]
    return s.add("Reshape", x, target, **({"allowzero": 1} if s.chance(0.1) else {}))


def flatten(s, x):
    return s.add("Flatten", x, axis=s.between(-x.rank, x.rank))


def squeeze(s, x):
    if s.chance(0.1) and all(isinstance(size, int) for size in x.shape):
        return s.add("Squeeze", x)
    axis = s.pick(axis for axis, size in enumerate(x.shape) if size == 1)
    return s.add("Squeeze", x, [axis - x.rank * s.chance(0.3)])


def unsqueeze(s, x):
    need(x.rank < 6)
    count = s.pick([1, 1, 2])
    axes = s.dice.sample(range(x.rank + count), count)
    return s.add("Unsqueeze", x, [axis - (x.rank + count) * s.chance(0.3) for axis in axes])


def slice_(s, x):
    axes = s.axes(x.rank)
    starts, ends = [s.pick([0, 1, s.pick(BOUNDS)]) for _ in axes], [s.pick([END, s.pick(BOUNDS)]) for _ in axes]
    if s.chance(0.6):
        return s.add("Slice", x, starts, ends, axes)
    steps = [s.pick([1, 2, 3, -1, -2]) for _ in axes]
    bounds = [(a, b) if step > 0 else (b, a - 1 or -END) for a, b, step in zip(starts, ends, steps, strict=True)]
    return s.add("Slice", x, *zip(*bounds, strict=True), axes, steps)


def gather(s, x):
    axis = s.axis(x.rank)
    length = _length(x, axis)
    need(length)
    scattered = s.arrays.integers(-length, length, s.pick([(), (), (1,), (2,), (3,), (2, 2), (1, 1)]))
    indices = s.pick([scattered, scattered, np.arange(length), np.arange(length)[::-1], np.arange(0, length, 2)])
    return s.add("Gather", x, s.constant(indices, s.pick([np.int64, np.int64, np.int32])), axis=axis)


def concat(s, x):
    axis = s.axis(x.rank)

    def rest(tensor):
        return [size for index, size in enumerate(tensor.shape) if index != axis % x.rank]

    fitting = [t for t in s.tensors.values() if (t.dtype, t.rank) == (x.dtype, x.rank) and rest(t) == rest(x)]
    parts = [x, *(s.pick(fitting) for _ in range(s.between(0, 2)))]
    if s.chance(0.3):
        shape = list(x.shape)
        shape[axis] = s.pick([0, 1, 2, "P"])
        parts.append(s.input(shape, x.dtype))
    return s.add("Concat", *s.dice.sample(parts, len(parts)), axis=axis)


def split(s, x):
    axis = s.axis(x.rank)
    count = s.between(1, 3)
    if s.chance(0.3):
        parts = s.add("Split", x, axis=axis, outputs=count, **({"num_outputs": count} if s.opset >= 18 else {}))
    else:
        cuts = sorted(s.between(0, _length(x, axis)) for _ in range(count - 1))
        parts = s.add("Split", x, np.diff([0, *cuts, _length(x, axis)]), axis=axis, outputs=count)
    return s.add("Concat", *s.pick([parts, parts[::-1], parts[:2]]), axis=axis) if s.chance(0.3) else s.pick(parts)


def pad(s, x):
    axes = s.axes(x.rank) if s.opset >= 18 and s.chance(0.3) else None
    need(x.rank)
    amounts = [s.pick([0, 0, 0, 0, 1, 1, 2, -1]) for _ in range(2 * len(axes or x.shape))]
    if axes is None and x.rank > 2 and s.chance(0.6):
        amounts[:2] = amounts[x.rank : x.rank + 2] = 0, 0
    if axes is None and s.chance(0.5):
        return s.add("Pad", x, amounts, mode=s.pick(["constant", "constant", "constant", "edge", "reflect"]))
    return s.add("Pad", x, amounts, s.weight((), x.dtype), *([axes] if axes else []))


def expand(s, x):
    target = [s.pick([1, 2, 3]) if size == 1 else s.pick([1, _length(x, axis)]) for axis, size in enumerate(x.shape)]
    return s.add("Expand", x, s.pick([target, target[1:], [s.pick([1, 2]), *target]]))


def tile(s, x):
    need(x.rank)
    return s.add("Tile", x, [s.pick([1, 1, 1, 2]) for _ in x.shape])


def resize(s, x):
    need(x.rank == 4 and x.dtype == np.float32)
    scales = s.constant([1, 1, s.pick([1, 1, 2, 1.2]), s.pick([1, 2, 0.5])], np.float32)
    where = s.pick(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    return s.add("Resize", x, "", scales, mode=s.pick(["nearest", "linear"]), coordinate_transformation_mode=where)


def triangle(s, x):
    need(x.rank > 1)
    return s.add("Trilu", x, s.between(-1, 1), upper=s.between(0, 1))


def through_sequence(s, x):
    axis = s.axis(x.rank)
    if s.chance(0.5):
        items = s.add("SplitToSequence", x, *s.pick([(), (1,), (2,)]), axis=axis, keepdims=s.between(0, 1))
    else:
        items = s.add("SequenceInsert", s.add("SequenceConstruct", x, x), s.add("Abs", x), s.between(-2, 2))
    if s.chance(0.2):
        items = s.add("SequenceErase", items, s.between(-1, 0))
    if s.chance(0.5):
        return s.add("SequenceAt", items, s.between(-2, 1))
    return s.add("ConcatFromSequence", items, axis=s.pick([axis, 0]), new_axis=s.between(0, 1))
