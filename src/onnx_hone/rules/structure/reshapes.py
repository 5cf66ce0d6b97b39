"""Reshape, Flatten, Squeeze and Unsqueeze, which keep the elements in their order."""

from __future__ import annotations

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import producer, sole_producer
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.shapes.reshape import constant_target, joining_axis
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import dtype, is_constant, maybe_shape, shape
from onnx_hone.graph.kinds import REDUCTIONS, RESHAPES
from onnx_hone.graph.nodes import attribute, axis_of, ints, op, operand, opset, reduced_axes, sizes
from onnx_hone.graph.schemas import AXES_MAY_BE_NEGATIVE
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import reshaped

_DOUBLES_SKIP_FROM = 2**53


@rule(*RESHAPES, exactness=EXACT)
def reshape_chain(node: Node, g: Builder) -> Replacement:
    """Two of Reshape, Flatten, Squeeze and Unsqueeze in a row become one."""
    inner = producer(operand(node), *RESHAPES)
    x = operand(inner)
    try:
        return reshaped(g, x, shape(node.outputs[0]), [*nonzero_sizes(node), *nonzero_sizes(inner)])
    except Unproved:
        return g.like(node, x) if op(node) == "Reshape" and _means_the_same_for(node, x) else None


@rule("Flatten", "Squeeze", exactness=EXACT)
def standard_axes(node: Node, g: Builder) -> Replacement:
    """A Flatten's negative axis before opset 11, and a Squeeze's empty list of axes, get their standard spelling."""
    # ONNX Runtime runs both. onnx's inference rejects the one and misreads the other, once folding shows it the shapes.
    if op(node) == "Flatten":
        require(opset(node) < AXES_MAY_BE_NEGATIVE and attribute(node, "axis") < 0, "its opset allows its axis")
        return g.like(node, axis=axis_of(node))
    require(ints(node, "axes", None) in ([], ()), "it has no empty list of axes")
    return g.like(node, axes=None)


@rule("Reshape", exactness=EXACT)
def constant_reshape_target(node: Node, g: Builder) -> Replacement:
    """A Reshape's computed target becomes a constant, in which 0 and -1 stand for the free sizes."""
    x, wanted, nonzero = operand(node), shape(node.outputs[0]), nonzero_sizes(node)
    require(not is_constant(operand(node, 1)), "its target is a constant already")
    target = constant_target(maybe_shape(x), wanted, nonzero)
    return reshaped(g, x, wanted) if target is None else g.Reshape(x, shape=target)


@rule(*RESHAPES, exactness=EXACT)
def reshape_into_reduction(node: Node, g: Builder) -> Replacement:
    """Dropping or restoring the axes that a reduction has reduced becomes its `keepdims`."""
    reduction = sole_producer(operand(node), *REDUCTIONS, "ArgMax", "ArgMin")
    axes = reduced_axes(reduction) if op(reduction) in REDUCTIONS else [axis_of(reduction)]
    keep = not attribute(reduction, "keepdims")
    flipped = [
        1 if axis in axes else size for axis, size in enumerate(shape(operand(reduction))) if keep or axis not in axes
    ]
    require(tuple(flipped) == shape(node.outputs[0]), "it does more than drop or restore the reduced axes")
    return g.like(reduction, keepdims=int(keep))


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", exactness=EXACT)
def reduction_of_one(node: Node, g: Builder) -> Replacement:
    """A sum, mean, product, minimum or maximum over axes of size 1 becomes a Squeeze, or is removed."""
    x = operand(node)
    require(all(shape(x)[axis] == 1 for axis in reduced_axes(node)), "a reduced axis is not proved to have size 1")
    if op(node) not in ("ReduceMax", "ReduceMin") and dtype(x) in (DataType.INT64, DataType.UINT64):
        is_exact = g.memo("ranges", Ranges).of(x).magnitude < _DOUBLES_SKIP_FROM
        require(is_exact, "a runtime may round its 64-bit integers to doubles")
    return reshaped(g, x, shape(node.outputs[0]))


@rule("Concat", exactness=EXACT)
def reshape_after_concat(node: Node, g: Builder) -> Replacement:
    """The Reshapes of all inputs of a Concat become one Reshape behind it."""
    parts = [operand(sole_producer(value, *RESHAPES)) for value in node.inputs]
    require(len(parts) > 1, "it has only one input")
    axis = joining_axis(list(map(shape, parts)), dims.product(shape(node.outputs[0])[: axis_of(node)]))
    return reshaped(g, g.like(node, *parts, axis=axis), shape(node.outputs[0]))


def _target(node: Node) -> list[Dim]:
    return (attempt(sizes, node, "shape") or []) if op(node) == "Reshape" else []


def nonzero_sizes(node: Node) -> list[Dim]:
    """The sizes next to a -1, which the node cannot resolve if one of them is 0.

    Under `allowzero` the standard forbids that too, but ONNX Runtime runs it.
    """
    target, result = _target(node), maybe_shape(node.outputs[0])
    if -1 not in target or result is None or attribute(node, "allowzero", 0):
        return []
    return [size for size, entry in zip(result, target, strict=True) if entry != -1]


def _means_the_same_for(reshape: Node, other: Value) -> bool:
    """Whether each entry of the target that may be 0, and so copy a size, finds the same size in another input."""
    if attribute(reshape, "allowzero", 0):
        return True
    now, then = maybe_shape(operand(reshape)) or (), maybe_shape(other) or ()
    return all(
        entry == -1 or dims.lower(entry) > 0 or (axis < min(len(now), len(then)) and now[axis] == then[axis])
        for axis, entry in enumerate(sizes(reshape, "shape"))
    )
