"""The output shapes of the standard operators whose sizes need symbolic arithmetic. onnx infers the rest."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from onnx_ir import Node

from onnx_hone.analysis.shapes.handlers import Sizes, as_shape, shape_of, shapes_of
from onnx_hone.analysis.shapes.reshape import resolve_target
from onnx_hone.analysis.shapes.windows import slice_length
from onnx_hone.errors import require
from onnx_hone.graph import dims, kinds
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import maybe_shape, rank, shape
from onnx_hone.graph.nodes import (
    DQ,
    Q,
    attribute,
    axis_of,
    inputs,
    ints,
    op,
    operand,
    opset,
    padding,
    permutation,
    positive,
    positives,
    reduced_axes,
    sizes,
    windows,
)
from onnx_hone.graph.schemas import GEMM_HAS_ANY_RANK


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    if all(other == shapes[0] for other in shapes):
        return tuple(shapes[0])
    columns = list(itertools.zip_longest(*map(reversed, shapes), fillvalue=1))
    require(
        all(len({size for size in column if isinstance(size, int)} - {1}) <= 1 for column in columns),
        "the shapes do not broadcast",
    )
    return tuple(functools.reduce(dims.broadcast, column) for column in reversed(columns))


def _agreed(candidates: Iterable[Dim]) -> Dim:
    """The most telling of several sizes that must be equal for the node to run."""
    return min(candidates, key=lambda size: (not isinstance(size, int), dims.name_of(size) is None))


@shape_of(*kinds.UNARY, Q, DQ, "CastLike", "CumSum", "Dropout", "Hardmax", "InstanceNormalization", "LogSoftmax",
          "LpNormalization", "LRN", "GroupNormalization", "MeanVarianceNormalization", "RandomNormalLike",
          "RandomUniformLike", "Bernoulli", "RMSNormalization", "ScatterElements", "ScatterND", "Softmax", "Trilu",
          "ReverseSequence", "EyeLike")  # fmt: skip
def _same(node: Node) -> Sizes:
    return shape(node.inputs[0])


@shape_of(*kinds.BROADCASTING)
def _broadcast(node: Node) -> Sizes:
    return broadcast_shapes(*map(shape, node.inputs))


@shapes_of("BatchNormalization")
def _batch_normalization(node: Node) -> list[Shape]:
    return [shape(node.inputs[0])] + [shape(node.inputs[1])] * (len(node.outputs) - 1)


@shapes_of("LayerNormalization")
def _layer_normalization(node: Node) -> list[Shape]:
    x, axis = shape(node.inputs[0]), axis_of(node)
    return [x] + [x[:axis] + (1,) * (len(x) - axis)] * 2


@shapes_of("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node) -> list[Sizes | None]:
    return [maybe_shape(node.inputs[0]), (), ()]


@shape_of("Shape")
def _shape(node: Node) -> Sizes:
    if maybe_shape(node.inputs[0]) is None:
        return [None]
    return [len(shape(node.inputs[0])[attribute(node, "start", 0) : attribute(node, "end", None)])]


@shape_of("Reshape")
def _reshape(node: Node) -> Sizes:
    return resolve_target(maybe_shape(node.inputs[0]), as_shape(node.inputs[1]), attribute(node, "allowzero", 0))


@shape_of("Flatten")
def _flatten(node: Node) -> Sizes:
    x, axis = shape(node.inputs[0]), attribute(node, "axis")
    require(-len(x) <= axis <= len(x), "the axis is out of range")
    return dims.product(x[:axis]), dims.product(x[axis:])


@shapes_of("Squeeze")
def _squeeze(node: Node) -> list[Sizes | None]:
    x, named = shape(node.inputs[0]), ints(node, "axes", None)
    if not named:
        # Runtimes disagree on whether an empty list of axes means all or none.
        if any(dims.lower(size) <= 1 for size in x if not isinstance(size, int)) or (named is not None and 1 in x):
            return [None]
        return [[size for size in x if size != 1]]
    axes = positives(named, len(x))
    if any(isinstance(x[axis], int) and x[axis] != 1 for axis in axes):
        return [None]
    return [[size for axis, size in enumerate(x) if axis not in axes]]


@shape_of("Unsqueeze")
def _unsqueeze(node: Node) -> Sizes:
    result, axes = list(shape(node.inputs[0])), ints(node, "axes")
    for axis in sorted(positives(axes, len(result) + len(axes))):
        result.insert(axis, 1)
    return result


@shape_of("Transpose")
def _transpose(node: Node) -> Sizes:
    x, perm = maybe_shape(node.inputs[0]), permutation(node)
    require(x is None or len(x) == len(perm), "a perm does not fit its tensor's rank")
    return [None if x is None else x[axis] for axis in perm]


@shapes_of("Concat")
def _concat(node: Node) -> list[Sizes | None]:
    known = [sizes for sizes in map(maybe_shape, node.inputs) if sizes is not None]
    if len({len(sizes) for sizes in known}) != 1:
        return [None]
    axis = positive(attribute(node, "axis"), len(known[0]))
    result: list[Dim | None] = [_agreed(column) for column in zip(*known, strict=True)]
    result[axis] = sum(sizes[axis] for sizes in known) if len(known) == len(node.inputs) else None
    return [result]


@shapes_of("Split")
def _split(node: Node) -> list[Sizes]:
    x, axis, count = shape(node.inputs[0]), axis_of(node), len(node.outputs)
    parts = sizes(node, "split", None)
    if not parts:
        most = dims.floor_divide(x[axis] + (count - 1), count) if "num_outputs" in node.attributes else None
        each = dims.floor_divide(x[axis], count) if most is None else most
        parts = [each] * (count - 1) + [each if most is None else x[axis] - each * (count - 1)]
    total = sum(parts)
    require(len(parts) == count, "a Split does not have a length for each output")
    require(
        total == x[axis] or not (isinstance(total, int) and isinstance(x[axis], int)),
        "a Split's lengths do not add up to its axis",
    )
    return [(*x[:axis], part, *x[axis + 1 :]) for part in parts]


@shape_of("Slice")
def _slice(node: Node) -> Sizes:
    x, cuts = shape(node.inputs[0]), windows(node)
    return [slice_length(size, *cuts[axis]) if axis in cuts else size for axis, size in enumerate(x)]


@shape_of("Gather")
def _gather(node: Node) -> Sizes:
    x, axis = shape(node.inputs[0]), axis_of(node)
    return x[:axis] + shape(node.inputs[1]) + x[axis + 1 :]


@shape_of("Expand")
def _expand(node: Node) -> Sizes:
    return broadcast_shapes(shape(node.inputs[0]), [dims.as_size(size) for size in as_shape(node.inputs[1])])


@shape_of("ConstantOfShape")
def _constant_of_shape(node: Node) -> Sizes:
    return as_shape(node.inputs[0])


@shape_of("Tile")
def _tile(node: Node) -> Sizes:
    x, repeats = shape(node.inputs[0]), as_shape(node.inputs[1])
    require(len(x) == len(repeats), "a Tile does not have a repeat for each axis")
    return [size * times for size, times in zip(x, repeats, strict=True)]


@shape_of("Pad")
def _pad(node: Node) -> Sizes:
    return [size + before + after for size, (before, after) in zip(shape(node.inputs[0]), padding(node), strict=True)]


@shape_of("Range")
def _range(node: Node) -> Sizes:
    if not operand(node).dtype or not operand(node).dtype.is_integer():  # type: ignore[union-attr]
        return [None]  # The count of a float range depends on the precision that it is computed in.
    start, limit, step = (as_shape(value)[0] for value in node.inputs)
    if not isinstance(step, int) or step == 0:
        return [None]
    span = dims.maximum(limit - start if step > 0 else start - limit, 0)
    return [dims.floor_divide(span + (abs(step) - 1), abs(step))]


@shape_of(*kinds.REDUCTIONS, "ArgMax", "ArgMin")
def _reduce(node: Node) -> Sizes:
    x, axes = shape(node.inputs[0]), reduced_axes(node) if op(node) in kinds.REDUCTIONS else [axis_of(node)]
    keep = attribute(node, "keepdims")
    return [1 if axis in axes else size for axis, size in enumerate(x) if keep or axis not in axes]


@shape_of("MatMul", "MatMulInteger", "QLinearMatMul")
def _matmul(node: Node) -> Sizes:
    a, b = shape(node.inputs[0]), shape(node.inputs[3 if op(node) == "QLinearMatMul" else 1])
    require(a and b, "an operand is a scalar")
    return broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


@shape_of("Gemm")
def _gemm(node: Node) -> Sizes:
    a, b = (maybe_shape(value) or (None, None) for value in node.inputs[:2])
    require(len(b) == 2, "its second operand is not a matrix")
    if opset(node) < GEMM_HAS_ANY_RANK:
        require(len(a) == 2, "its first operand is not a matrix")
    else:
        require(maybe_shape(node.inputs[0]), "the rank of its first operand is not known")
    rows = (*a[:-2], a[-1]) if attribute(node, "transA") and len(a) > 1 else a[:-1]
    return (*rows, b[0 if attribute(node, "transB") else 1])


@shape_of("Einsum")
def _einsum(node: Node) -> Sizes:
    """Axes of one letter broadcast. onnx takes the first even if that is a 1, so such a size is left open."""
    terms, result = einsum_terms(node)
    by_letter: defaultdict[str, list[Dim]] = defaultdict(list)
    for term, x in zip(terms, node.inputs, strict=True):
        for letter, size in zip(term, shape(x), strict=True):
            by_letter[letter].append(size)
    columns = (by_letter[letter] for letter in result)
    return [None if c[0] == 1 and set(c) != {1} else functools.reduce(dims.broadcast, c) for c in columns]


@shape_of("NonZero")
def _non_zero(node: Node) -> Sizes:
    return rank(node.inputs[0]) or None, None


@shape_of("TopK")
def _top_k(node: Node) -> Sizes:
    x, axis = shape(node.inputs[0]), axis_of(node)
    return *x[:axis], as_shape(node.inputs[1])[0] if len(inputs(node)) > 1 else attribute(node, "k"), *x[axis + 1 :]
