"""Any Einsum, at free sizes too, Gemm and AffineGrid as matrix products."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph import dims, nodes
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import dtype, fixed, is_constant, is_float, shape
from onnx_hone.graph.nodes import attribute, inputs, maybe_input, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.grids import input_grid, on_grid
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra import numbers
from onnx_hone.rules.reshaping import dynamic_reshape, gemm_operand, reordered, size_list


class _Term(NamedTuple):
    """A tensor with a letter for each axis."""

    x: Value
    axes: str

    def size(self, axis: str) -> Dim:
        return shape(self.x)[self.axes.index(axis)]


@rule("Einsum", exactness=ROUNDING, keeps_units=False)
def einsum_to_products(node: Node, g: Builder) -> Replacement:
    """An Einsum becomes a MatMul or a Mul for each input after the first, with sums, Transposes and Reshapes."""
    terms, result = einsum_terms(node)
    total, *others = (_diagonals(_Term(x, axes), g) for x, axes in zip(inputs(node), terms, strict=True))
    for count, other in enumerate(others, 2):
        needed = "".join(dict.fromkeys(result + "".join(terms[count:])))
        total = _product(_summed(total, needed + other.axes, g), _summed(other, needed + total.axes, g), needed, g)
    return reordered(g, *_summed(total, result, g), result)


@rule("Gemm", exactness=ROUNDING, keeps_units=False)
def gemm_to_matmul(gemm: Node, g: Builder) -> Replacement:
    """A Gemm becomes a MatMul and an Add, with Muls for its alpha and beta."""
    alpha, beta, bias = attribute(gemm, "alpha"), attribute(gemm, "beta"), maybe_input(gemm, 2)
    require(is_float(operand(gemm)), "it does not work on floats")
    turned = [(operand(gemm, index), gemm_operand(g, gemm, index)) for index in (0, 1)]
    a, b = (new if new is old else on_grid(g, new, input_grid(old)) for old, new in turned)
    result = _times(g.MatMul(a, b), alpha, g)
    if bias is None or beta == 0:
        return result
    if beta != 1 and is_constant(bias):
        return g.Add(result, numbers.stored(numbers.product(numbers.finite(bias), np.array(beta), bias), bias, g))
    return g.Add(result, _times(bias, beta, g))


def _times(x: Value, factor: float, g: Builder) -> Value:
    return x if factor == 1 else g.Mul(x, g.constant(factor, x))


@rule("AffineGrid", exactness=ROUNDING, keeps_units=False)
def affine_grid_to_matmul(node: Node, g: Builder) -> Replacement:
    """An AffineGrid for an image of fixed size becomes a MatMul with the coordinates of its pixels."""
    theta, lengths = operand(node), fixed(nodes.sizes(node, "size")[2:])
    is_aligned = attribute(node, "align_corners")
    require(min(lengths, default=0) > is_aligned, "an axis is empty, or has one pixel for both of its corners")
    steps = [np.linspace(-1, 1, n) if is_aligned else (2 * np.arange(n) + 1) / n - 1 for n in lengths]
    pixels = np.stack([*reversed(np.meshgrid(*steps, indexing="ij")), np.ones(lengths)]).reshape(len(lengths) + 1, -1)
    moved = g.Transpose(g.MatMul(theta, g.constant(pixels.astype(dtype(theta).numpy()))), perm=[0, 2, 1])
    return g.Reshape(moved, shape=[0, *lengths, len(lengths)])


def _diagonals(term: _Term, g: Builder) -> _Term:
    """With each letter once. The diagonal of a flattened square is every (n + 1)th element."""
    while repeated := next((axis for axis in term.axes if term.axes.count(axis) > 1), None):
        pair = [index for index, axis in enumerate(term.axes) if axis == repeated][:2]
        rest = [index for index in range(len(term.axes)) if index not in pair]
        turned = g.Transpose(term.x, perm=[*rest, *pair])
        rows, columns = fixed(shape(turned)[-2:])
        require(rows == columns, "it takes the diagonal of axes that differ in size")
        flat = dynamic_reshape(g, turned, (*shape(turned)[:-2], rows * rows), [turned])
        diagonal = g.Slice(flat, starts=[0], ends=[rows * rows], axes=[len(rest)], steps=[rows + 1])
        term = _Term(diagonal, "".join(term.axes[index] for index in rest) + repeated)
    return term


def _summed(term: _Term, kept: str, g: Builder) -> _Term:
    gone = [index for index, axis in enumerate(term.axes) if axis not in kept]
    if not gone:
        return term
    return _Term(g.ReduceSum(term.x, axes=gone, keepdims=0), "".join(axis for axis in term.axes if axis in kept))


def _product(a: _Term, b: _Term, needed: str, g: Builder) -> _Term:
    inner = "".join(axis for axis in a.axes if axis not in needed)
    if not inner:
        axes = "".join(axis for axis in needed if axis in a.axes + b.axes)
        return _Term(g.Mul(_lined_up(a, axes, g), _lined_up(b, axes, g)), axes)
    batch = "".join(axis for axis in needed if axis in a.axes and axis in b.axes)
    rows, columns = ("".join(axis for axis in needed if axis in own.axes and axis not in batch) for own in (a, b))
    a, b = _stretched(a, b, g), _stretched(b, a, g)
    if not batch and rows:  # A MatMul with a matrix takes any number of axes for the rows.
        left, right = _merged(a, [*rows, inner], g), _merged(b, [inner, columns], g)
    else:
        left, right = _merged(a, [*batch, rows, inner], g), _merged(b, [*batch, inner, columns], g)
    product = g.MatMul(left, right)
    sizes = (*shape(product)[: len(batch)], *map(a.size, rows), *map(b.size, columns))
    return _Term(dynamic_reshape(g, product, sizes, [a.x, b.x, product]), batch + rows + columns)


def _lined_up(term: _Term, axes: str, g: Builder) -> Value:
    """With all of these axes, of which those that it lacks have size 1."""
    ordered = reordered(g, *term, "".join(axis for axis in axes if axis in term.axes))
    missing = [index for index, axis in enumerate(axes) if axis not in term.axes]
    return g.Unsqueeze(ordered, axes=missing) if missing else ordered


def _stretched(term: _Term, other: _Term, g: Builder) -> _Term:
    """Axes of one letter broadcast. MatMul's inner axes do not, nor in ONNX Runtime does a batch of 1 against 0."""

    def wanted(axis: str) -> Dim:
        own = term.size(axis)
        may_grow = axis in other.axes and own != other.size(axis) and dims.lower(own) <= 1 <= dims.upper(own)
        return other.size(axis) if may_grow else 1

    sizes = tuple(map(wanted, term.axes))
    return term if set(sizes) <= {1} else _Term(g.Expand(term.x, size_list(g, sizes, [other.x])), term.axes)


def _merged(term: _Term, groups: list[str], g: Builder) -> Value:
    """With one axis for each group of letters."""
    sizes = tuple(dims.product(map(term.size, letters)) for letters in groups)
    return dynamic_reshape(g, reordered(g, *term, "".join(groups)), sizes, [term.x])
