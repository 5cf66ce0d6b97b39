"""Expand and ConstantOfShape, which write out what broadcasting does for free."""

from __future__ import annotations

from onnx_ir import Node, Value

from onnx_hone.analysis.match import fill, made_by, producer
from onnx_hone.analysis.shapes.operators import broadcast_shapes
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.facts import fixed, is_constant, maybe_shape, rank, shape
from onnx_hone.graph.kinds import BROADCASTING, ELEMENTWISE
from onnx_hone.graph.nodes import inputs, op, operand, sizes
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_MOST_OPERANDS = 8


@rule("Expand", exactness=EXACT)
def constant_expand_target(node: Node, g: Builder) -> Replacement:
    """An Expand's computed target becomes a constant, with 1 for each size that the input has already."""
    require(not is_constant(operand(node, 1)), "its target is a constant already")
    return _expanded(g, operand(node), shape(node.outputs[0]))


@rule("Expand", exactness=EXACT)
def expand_chain(node: Node, g: Builder) -> Replacement:
    """Two Expands in a row become one."""
    x, wanted = operand(producer(operand(node), "Expand")), shape(node.outputs[0])
    return g.like(node, x) if broadcast_shapes(shape(x), sizes(node, "shape")) == wanted else _expanded(g, x, wanted)


@rule(*BROADCASTING - {"PRelu"}, exactness=EXACT)
def needless_expand(node: Node, g: Builder) -> Replacement:
    """An Expand or a ConstantOfShape is bypassed where its reader broadcasts to the same shape without it."""
    operands = inputs(node)
    require(len(operands) <= _MOST_OPERANDS, "it has too many inputs")
    for index, value in enumerate(operands):
        if repeater := made_by(value, "Expand", "ConstantOfShape"):
            small = operand(repeater) if op(repeater) == "Expand" else g.constant(fill(value), value)
            fewer = [*operands[:index], small, *operands[index + 1 :]]
            if broadcast_shapes(*map(shape, fewer)) == shape(node.outputs[0]):
                return g.like(node, *fewer)
    raise Unproved("no input comes from an Expand or a ConstantOfShape that broadcasting makes needless")


@rule(*ELEMENTWISE - {"Identity", "PRelu"}, exactness=EXACT)
def expand_last(node: Node, g: Builder) -> Replacement:
    """An elementwise operator with no other operands than scalars runs before an Expand, on fewer elements."""
    tensors = [value for value in inputs(node) if maybe_shape(value) != ()]
    require(len(tensors) == 1, "it does not have exactly one operand that is no scalar")
    expand = producer(tensors[0], "Expand", alone=True)
    require(shape(node.outputs[0]) == shape(tensors[0]), "its result has another shape than the Expand's")
    # An Expand to a size of 0 hides its elements from a division that would fail on them.
    require(op(node) not in ("Div", "Mod") or node.inputs[0] is tensors[0], "the Expand makes its divisor")
    small = g.like(node, *(operand(expand) if value is tensors[0] else value for value in node.inputs))
    return g.like(expand, small)


def _expanded(g: Builder, x: Value, wanted: Shape) -> Value:
    present = (1,) * (len(wanted) - rank(x)) + shape(x)
    return g.Expand(x, shape=list(fixed([1 if old == new else new for old, new in zip(present, wanted, strict=True)])))
