"""Follow the queries, keys or values back through scaling, transposing and the repeating of grouped heads."""

from __future__ import annotations

import math
from dataclasses import replace

from onnx_ir import Node, Value

from onnx_hone.analysis.match import broadcasts_into, sole_producer
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import fixed, rank, shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, op, operand, permutation, sizes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.algebra.patterns.view import PLAIN
from onnx_hone.rules.attention.description import Cache, Heads


def heads_of(tensor: Value, leading: Shape, is_transposed: bool = False) -> Heads:
    """An operand of a MatMul whose result has these leading sizes."""
    require(rank(tensor) >= 2, "an operand of a product is a vector")
    heads = Heads(tensor, is_transposed, _repeats(shape(tensor)[:-2], leading), is_shared=_is_shared(tensor))
    while (earlier := attempt(_one_step_back, heads)) is not None:
        heads = replace(earlier, is_shared=heads.is_shared or _is_shared(earlier.tensor))
    return heads


def cache_of(heads: Heads, leading: Shape) -> Cache:
    """The Concat that appends new keys or values to those of earlier tokens."""
    concat = heads.tensor.producer()
    if concat is None or op(concat) != "Concat" or len(concat.inputs) != 2:
        raise Unproved("no Concat of two tensors makes it")
    require(shape(heads.tensor)[:-2] == leading and axis_of(concat) == 2, "its Concat is not along the tokens")
    require(not heads.is_transposed, "it is stored transposed")
    require(not heads.is_shared, "another node reads it, and the mask may come from that")
    past, new = operand(concat, 0), operand(concat, 1)
    require(rank(past) == rank(new) == 4, "the ranks of its parts are not known")
    return Cache(past, Heads(new, repeats=heads.repeats), heads.tensor)


def scaling(node: Node) -> tuple[Value, float]:
    """The x and the number of x * number or x / number."""
    require(op(node) in ("Mul", "Div"), "it is no Mul or Div")
    for x, other in PLAIN.operand_orders(node) if op(node) == "Mul" else [(operand(node), operand(node, 1))]:
        number = PLAIN.number(other)
        if number is not None and 0 < number < math.inf and broadcasts_into(other, x):
            return x, number if op(node) == "Mul" else 1 / number
    raise Unproved("a factor is not one positive number")


def keeps_matrices(node: Node) -> bool:
    """Whether it is a Reshape or the like that only regroups the leading axes."""
    if op(node) not in RESHAPES:
        return False
    before, after = shape(operand(node)), shape(node.outputs[0])
    return len(before) >= 2 and before[-2:] == after[-2:] and dims.product(before[:-2]) == dims.product(after[:-2])


def transposes_matrices(node: Node) -> bool:
    if op(node) != "Transpose" or len(order := permutation(node)) < 2:
        return False
    return (*order[:-2], order[-1], order[-2]) == tuple(range(len(order)))


def without_merged_batch(transpose: Node, g: Builder) -> dict[Value, Value]:
    """PyTorch's SDPA transposes its keys in three axes. A size of 0 copies in those Reshapes, so no shape is proved.

    It can only be the first that is 0 where they run, and that copies the merged size, which is 0 too.
    """
    merge, part = sole_producer(operand(transpose), "Reshape"), sole_reader(transpose.outputs[0])
    if part is None or op(part) != "Reshape" or part.graph is not transpose.graph:
        raise Unproved("no Reshape follows it")
    x = operand(merge)
    require(rank(x) == 4, "the Reshape in front of it does not merge two of four axes")
    batch, heads, length, size = shape(x)
    require(dims.lower(heads) > 0 and dims.lower(size) > 0, "the heads may be empty")
    require(sizes(merge, "shape") in ([-1, length, size], [batch * heads, length, size]), "the matrices are not kept")
    require(sizes(part, "shape") == [batch, heads, size, length], "the leading axes are not restored")
    return {part.outputs[0]: g.Transpose(x, perm=[0, 1, 3, 2])}


def _one_step_back(heads: Heads) -> Heads:
    node = heads.tensor.producer()
    if node is None:
        raise Unproved("no node makes it")
    if op(node) in ("Mul", "Div"):
        x, number = scaling(node)
        return replace(heads, tensor=x, factor=heads.factor * number)
    if transposes_matrices(node):
        return replace(heads, tensor=operand(node), is_transposed=not heads.is_transposed)
    if op(node) == "Expand":
        before, after = shape(operand(node)), shape(heads.tensor)
        require(before[-2:] == after[-2:], "it repeats rows or columns")
        return replace(heads, tensor=operand(node), repeats=heads.repeats * _repeats(before[:-2], after[:-2]))
    require(keeps_matrices(node), "it changes the matrices")
    return replace(heads, tensor=operand(node))


def _repeats(before: Shape, after: Shape) -> int:
    """How often each matrix is repeated by a broadcast, which may only widen the last of the leading axes."""
    before = (1,) * (len(after) - len(before)) + before
    kept = next((axis for axis, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1]), len(after))
    is_grouping = all(size == 1 for size in before[kept:]) and all(isinstance(size, int) for size in after[kept:])
    require(is_grouping, "its queries, keys and values are not proved to have one batch size. Name the sizes alike")
    return math.prod(fixed(after[kept:]))


def _is_shared(tensor: Value) -> bool:
    return len(tensor.uses()) > 1
