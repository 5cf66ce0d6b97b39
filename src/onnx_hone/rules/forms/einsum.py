"""An Einsum of fixed sizes as matrix products on just three axes, for back ends that take few."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import rank, static_shape
from onnx_hone.graph.nodes import inputs
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.reshaping import fixed_reshape, transposed


def spelled_out(einsum: Node, g: Builder, finish: Callable[[Value], Value] = lambda product: product) -> Value:
    """A MatMul on 3 axes for each operand after the first. `finish` is given the last of them."""
    terms, result = einsum_terms(einsum)
    sizes: dict[str, int] = {}
    for term, x in zip(terms, inputs(einsum), strict=True):
        require(len(set(term)) == len(term) == rank(x), "its equation repeats an axis")
        lengths = zip(term, static_shape(x), strict=True)
        require(all(sizes.setdefault(axis, size) == size for axis, size in lengths), "it broadcasts an axis")

    def arranged(x: Value, term: str, *parts: str) -> Value:
        """With one axis for each part. Axes that are in none are summed."""
        kept = "".join(parts)
        if summed := [index for index, axis in enumerate(term) if axis not in kept]:
            x, term = g.ReduceSum(x, axes=summed, keepdims=0), "".join(axis for axis in term if axis in kept)
        ordered = transposed(g, x, [term.index(axis) for axis in kept])
        return fixed_reshape(g, ordered, [math.prod(sizes[axis] for axis in part) for part in parts])

    (x, left), *others = zip(inputs(einsum), terms, strict=True)
    for count, (y, right) in enumerate(others, 2):
        needed = dict.fromkeys(result + "".join(terms[count:]))
        batch = "".join(axis for axis in needed if axis in left and axis in right)
        rows, columns = ("".join(axis for axis in needed if axis in own and axis not in batch) for own in (left, right))
        inner = "".join(axis for axis in left if axis in right and axis not in needed)
        product = g.MatMul(arranged(x, left, batch, rows, inner), arranged(y, right, batch, inner, columns))
        left = batch + rows + columns
        x = fixed_reshape(g, finish(product) if count == len(terms) else product, [sizes[axis] for axis in left])
    return arranged(x, left, *result)
