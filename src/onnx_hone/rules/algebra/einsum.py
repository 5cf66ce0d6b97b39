"""An Einsum that is a plain matrix product, which every runtime has and more rules know."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.equations import einsum_terms
from onnx_hone.graph.facts import is_constant, shape
from onnx_hone.graph.nodes import inputs
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.reshaping import reordered


@rule("Einsum", exactness=ROUNDING)
def einsum_to_matmul(node: Node, g: Builder) -> Replacement:
    """An Einsum that is one MatMul, if need be with its constant transposed, becomes that."""
    terms, result = einsum_terms(node)
    require(len(terms) == 2, "it does not have two inputs")
    require(all(len(set(term)) == len(term) >= 2 for term in terms), "an input is a vector, or repeats an axis")
    sides = list(zip(inputs(node), terms, strict=True))
    sizes = [dict(zip(term, shape(x), strict=True)) for x, term in sides]
    shared = set(terms[0]) & set(terms[1])
    require(all(sizes[0][axis] == sizes[1][axis] for axis in shared), "it may broadcast an axis")
    inner = "".join(shared - set(result))
    require(len(inner) == 1 and set("".join(terms)) == {*result, inner}, "it does not sum over just one shared axis")
    require(len(result) >= 2, "its result is a vector")
    batch, row, column = result[:-2], result[-2], result[-1]
    for (a, left), (b, right) in (sides, sides[::-1]):
        # MatMul lines the batch axes up from the back.
        first, second = (batch[len(batch) + 2 - len(term) :] for term in (left, right))
        if _can_be(a, left, first + row + inner) and _can_be(b, right, second + inner + column):
            require(first == second or not second, "ONNX Runtime's MatMul may refuse to broadcast an empty batch")
            return g.MatMul(reordered(g, a, left, first + row + inner), reordered(g, b, right, second + inner + column))
    raise Unproved("a MatMul would need Transposes")


def _can_be(x: Value, axes: str, wanted: str) -> bool:
    return axes == wanted or (set(axes) == set(wanted) and is_constant(x) and is_cheap_to_change(x))
