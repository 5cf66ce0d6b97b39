"""Products of one tensor with several weights become one wide product and a Split."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.errors import attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import byte_size, dtype, is_constant, maybe_shape, rank, size, static_shape
from onnx_hone.graph.nodes import attribute, maybe_input, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.numbers import joined_vectors

_FEWEST = 3  # Two would only trade a product for a Split.
_MOST_BYTES = 64 << 20  # A merged weight is in memory while it is written, and a larger one gains no speed.
# The Split copies the result. That is lost in the time of a deep product, and in the cost of a call for a few rows.
_LEAST_DEPTH, _FEW_ROWS = 256, 16
_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger")


@rule(*_PRODUCTS, exactness=ROUNDING, level=2)
def merge_sibling_products(node: Node, g: Builder) -> Replacement:
    """Three or more MatMuls, Gemms or MatMulIntegers of one tensor with constant weights become one, and a Split."""
    x, kind = operand(node), _kind(node)
    siblings = g.memo(("siblings", x), lambda: _by_kind(x)).pop(kind, [])
    siblings = [sibling for sibling in siblings if _still_reads(sibling, x) and attempt(_kind, sibling) == kind]
    require(len(siblings) >= _FEWEST and node in siblings, "fewer than three products of this kind read its input")
    weights, axis = [operand(sibling, 1) for sibling in siblings], 0 if attribute(node, "transB", 0) else 1
    require(sum(map(byte_size, weights)) <= _MOST_BYTES, "the merged weight would be too large to gain speed")
    widths, sizes = [static_shape(weight)[axis] for weight in weights], list(static_shape(weights[0]))
    sizes[axis] = sum(widths)
    wide = g.computed(lambda *parts: np.concatenate(parts, axis), *weights, dtype=dtype(weights[0]), shape=sizes)
    vectors = [_vector(sibling) for sibling in siblings]
    vector = joined_vectors(vectors, widths, g) if any(vector is not None for vector in vectors) else None
    product = g.like(node, x, wide, *([maybe_input(node, 2)] if op(node) == "MatMulInteger" else []), vector)
    parts = g.ops("Split", product, count=len(widths), split=widths, axis=rank(product) - 1)
    return {sibling.outputs[0]: part for sibling, part in zip(siblings, parts, strict=True)}


def _by_kind(x: Value) -> dict[Hashable, list[Node]]:
    groups = defaultdict(list)
    for reader in x.consumers():
        if op(reader) in _PRODUCTS and reader.inputs[0] is x:
            groups[attempt(_kind, reader)].append(reader)
    return groups


def _still_reads(node: Node, x: Value) -> bool:
    """The groups are found once in a sweep, and a node may have been replaced since."""
    return node.inputs[0] is x and use_count(node.outputs[0]) > 0


def _kind(node: Node) -> Hashable:
    """What siblings must have in common."""
    weight, vector = operand(node, 1), _vector(node)
    require(is_constant(weight) and rank(weight) == 2, "its weight is not a constant matrix")
    require(is_cheap_to_change(weight), "other nodes read its weight")
    require(all(static_shape(weight)), "its weight is empty")
    depth, width = static_shape(weight)[:: -1 if attribute(node, "transB", 0) else 1]
    require(
        vector is None or (is_constant(vector) and maybe_shape(vector) in ((), (1,), (width,))),
        "its bias or zero point is not a constant with an element for each column",
    )
    require(
        depth >= _LEAST_DEPTH or dims.upper(size(node.outputs[0])) <= _FEW_ROWS * width,
        "the product is too shallow to pay for the Split's copy",
    )
    settings = tuple(attribute(node, name, None) for name in ("alpha", "beta", "transA", "transB"))
    zero_point = maybe_input(node, 2) if op(node) == "MatMulInteger" else None
    return op(node), node.graph, depth, dtype(weight), settings, zero_point


def _vector(node: Node) -> Value | None:
    """The input with an element for each column: a bias, or the zero point of the weight."""
    return maybe_input(node, 3 if op(node) == "MatMulInteger" else 2)
