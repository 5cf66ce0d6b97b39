"""Recognize spelled-out normalizations. Their anchors are Sqrt, Pow and ReduceL2."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from onnx_ir import Node, Value

from onnx_hone.analysis.match import broadcasts_into
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.facts import fixed, rank, shape
from onnx_hone.graph.nodes import attribute, maybe_input, op, reduced_axes
from onnx_hone.rules.algebra.patterns.terms import Term, only, terms_in, terms_of
from onnx_hone.rules.algebra.patterns.view import OTHER_FORM, PLAIN, View

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Norm:
    """`normalized(x) * scale + bias`, with axes counted from the front. The constants may have any shape.

    layer: (x - mean) / sqrt(variance + epsilon). rms: x / sqrt(mean(x^2) + epsilon). l2: x / max(|x|, epsilon).
    """

    form: Literal["layer", "rms", "l2"]
    x: Value
    axes: Axes
    epsilon: float
    scale: Value | None = None
    bias: Value | None = None


def norm(node: Node, view: View = PLAIN) -> Norm:
    """A layer or RMS normalization that ends in this node, be it the division, the scale or the bias."""
    if op(node) != "Add":
        return _scaled(node, view)
    for scaled, shift in view.operand_orders(node):
        if view.is_constant(shift) and not view.is_shared(scaled):
            return replace(_scaled(view.producer(scaled, "Mul", "Div"), view), bias=shift)
        if (found := attempt(_distributed, scaled, shift, view)) is not None:
            return found
    raise Unproved(OTHER_FORM)


def l2_norm(node: Node, view: View = PLAIN) -> Norm:
    """x / |x| along some axes, where the length may have a lower bound and be expanded to the shape of x."""
    require(op(node) == "Div", OTHER_FORM)
    x, length, epsilon = view.operand(node, 0), view.operand(node, 1), 0.0
    if op(length.producer()) == "Expand":
        require(shape(length) == shape(x), "the length is expanded to another shape")
        length = view.operand(view.producer(length, "Expand"))
    if op(length.producer()) in ("Clip", "Max"):
        length, epsilon = _bounded_below(view.producer(length, "Clip", "Max"), view)
    if op(length.producer()) == "ReduceL2":
        source, axes = _reduced(view.producer(length, "ReduceL2"), view)
        require(source is x, "the length is that of another tensor")
    else:
        root = only(terms_in(length, view))
        require(root.is_about(1) and len(root.factors) == len(root.values(0.5)) == 1, OTHER_FORM)
        squares, axes = _reduced(view.producer(root.values(0.5)[0], "ReduceSum"), view)
        require(_root_of(squares, view) is x, "the length is that of another tensor")
    return Norm("l2", x, axes, epsilon)


def _scaled(node: Node, view: View) -> Norm:
    """numerator / sqrt(spread + epsilon), perhaps times a constant."""
    require(op(node) in ("Mul", "Div"), OTHER_FORM)
    terms = terms_of(node, view)
    term = terms[0]
    if len(terms) == 2:  # Nothing else reads x - mean, so it was multiplied out.
        term = _factored(term, terms[1], view)
    require(len(terms) <= 2, OTHER_FORM)
    scale, numerators, spread, epsilon = _parts(term, view)
    require(len(numerators) == len(terms), OTHER_FORM)
    centred = _mean(numerators[1], view) if len(terms) == 2 else attempt(_centred, numerators[0], view)
    if centred is not None and attempt(_variance, spread, view) == centred:
        return Norm("layer", *centred, epsilon, scale)
    squares, axes = _mean(spread, view)
    require(
        len(terms) == 1 and _root_of(squares, view) is numerators[0],
        "the root is taken of neither the variance nor the mean square of the tensor that it divides",
    )
    return Norm("rms", numerators[0], axes, epsilon, scale)


def _factored(first: Term, second: Term, view: View) -> Term:
    """Of x * rest - mean(x) * rest, a term with the factors x, mean(x) and rest."""
    require(bool(first.factors and second.factors) and first.coefficient == -second.coefficient, OTHER_FORM)
    for index, ((x, power), (mean, other)) in enumerate(zip(first.factors, second.factors, strict=False)):
        if x is not mean:
            require(len(first.factors) == len(second.factors), OTHER_FORM)
            require(power == other == 1 and first.factors[index + 1 :] == second.factors[index + 1 :], OTHER_FORM)
            require(_mean(mean, view)[0] is x, "the mean is that of another tensor")
            return first * Term(factors=((mean, 1),))
    raise Unproved(OTHER_FORM)


def _distributed(scaled: Value, shift: Value, view: View) -> Norm:
    """x * factor + (bias - mean * factor), as TensorFlow writes it, where factor = scale / sqrt(variance + epsilon)."""
    product = view.producer(scaled, "Mul")
    bias, moved = _without_bias(shift, view)
    for x, factor in view.operand_orders(product):
        mean = next((value for value in moved.values() if value is not factor), factor)
        if moved.is_product(-1, mean, factor):
            term = only(terms_of(view.producer(factor, "Mul", "Div", "Pow", "Reciprocal"), view))
            scale, numerators, spread, epsilon = _parts(term, view)
            source, axes = _mean(mean, view)
            require(not numerators, OTHER_FORM)
            require(
                source is x and _variance(spread, view) == (x, axes),
                "the mean and the variance are not those of the scaled tensor, along the same axes",
            )
            return Norm("layer", x, axes, epsilon, scale, bias)
    raise Unproved(OTHER_FORM)


def _without_bias(shift: Value, view: View) -> tuple[Value | None, Term]:
    """The constant and the term of `bias + term`, of `bias - term`, or of a term alone."""
    node = view.producer(shift, "Add", "Sub", "Mul")
    if op(node) == "Mul":
        return None, only(terms_of(node, view))
    bias, rest = view.operand(node, 0), view.operand(node, 1)
    if op(node) == "Add" and view.is_constant(rest):
        bias, rest = rest, bias
    require(view.is_constant(bias), "the bias is not a constant")
    return bias, only(terms_in(rest, view)) * Term(1 if op(node) == "Add" else -1)


def _parts(term: Term, view: View) -> tuple[Value | None, list[Value], Value, float]:
    """The scale, numerators, spread and epsilon of `scale * numerators / sqrt(spread + epsilon)`."""
    roots, above = term.values(-0.5), term.values()
    scales = [value for value in above if view.is_constant(value)]
    require(
        term.is_about(1) and len(roots) == 1 and len(scales) <= 1 and len(term.factors) == len(above) + 1, OTHER_FORM
    )
    spread, epsilon = roots[0], 0.0
    if op(spread.producer()) == "Add":
        spread, epsilon = _with_number(view.producer(spread, "Add"), view)
    return next(iter(scales), None), [value for value in above if value not in scales], spread, epsilon


def _with_number(node: Node, view: View) -> tuple[Value, float]:
    for x, other in view.operand_orders(node):
        found = view.number(other)
        if found is not None and 0 <= found < math.inf and broadcasts_into(other, x):
            return x, found
    raise Unproved("epsilon is not a constant number of 0 or more")


def _bounded_below(node: Node, view: View) -> tuple[Value, float]:
    if op(node) == "Max":
        return _with_number(node, view)
    require(maybe_input(node, "max") is None and "max" not in node.attributes, "the Clip has an upper bound")
    bound = view.number(view.operand(node, 1)) if maybe_input(node, "min") else attribute(node, "min")
    if bound is None:
        raise Unproved("the Clip's lower bound is not a constant number")
    return view.operand(node), bound


def _reduced(node: Node, view: View) -> tuple[Value, Axes]:
    axes = tuple(reduced_axes(node))
    require(attribute(node, "keepdims") == 1, "a reduction drops its axes")
    require(bool(axes), "a reduction has no axes")
    return view.operand(node), axes


def _mean(value: Value, view: View) -> tuple[Value, Axes]:
    """What the value is the mean of, and along which axes, which it keeps."""
    node = view.producer(value, "ReduceMean", "GlobalAveragePool", "Div", "Mul")
    if op(node) == "ReduceMean":
        return _reduced(node, view)
    if op(node) == "GlobalAveragePool":
        return view.operand(node), tuple(range(2, rank(value)))
    share = only(terms_of(node, view))
    require(len(share.values()) == 1, OTHER_FORM)
    x, axes = _reduced(view.producer(share.values()[0], "ReduceSum"), view)
    count = math.prod(fixed([shape(x)[axis] for axis in axes]))
    require(
        count > 0 and share.is_product(1 / count, *share.values()), "a sum is not divided by the number of its elements"
    )
    return x, axes


def _centred(value: Value, view: View) -> tuple[Value, Axes]:
    """The x and the axes of x - mean(x)."""
    difference = view.producer(value, "Sub")
    x, axes = _mean(view.operand(difference, 1), view)
    require(view.operand(difference, 0) is x, "the mean is that of another tensor")
    return x, axes


def _root_of(square: Value, view: View) -> Value:
    """The x of x * x or of x^2."""
    node = view.producer(square, "Mul", "Pow")
    base, other = view.operand(node, 0), view.operand(node, 1)
    require(other is base if op(node) == "Mul" else view.equals(other, 2) and broadcasts_into(other, base), OTHER_FORM)
    return base


def _variance(value: Value, view: View) -> tuple[Value, Axes]:
    """The x and the axes of mean((x - mean(x))^2), or of mean(x^2) - mean(x)^2, perhaps with a floor of 0."""
    if op(value.producer()) == "Relu":
        value = view.operand(view.producer(value, "Relu"))
    elif op(value.producer()) in ("Max", "Clip"):
        value, bound = _bounded_below(view.producer(value, "Max", "Clip"), view)
        require(bound == 0, "the variance has a lower bound other than 0")
    if op(value.producer()) == "Sub":
        difference = view.producer(value, "Sub")
        squares, axes = _mean(view.operand(difference, 0), view)
        found = _mean(_root_of(view.operand(difference, 1), view), view)
        require(found == (_root_of(squares, view), axes), "the mean and the mean square differ in their tensor or axes")
        return found
    squares, axes = _mean(value, view)
    found = _centred(_root_of(squares, view), view)
    require(found[1] == axes, "the mean and the variance differ in their axes")
    return found
