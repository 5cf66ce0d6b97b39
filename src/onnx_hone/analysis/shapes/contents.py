"""The contents of shape tensors, element by element, through the operators that exporters compute them with."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.compute.movement import MOVED, data_count, mover
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import Array, dtype, elements, facts, shape, size, static_shape
from onnx_hone.graph.nodes import attribute, op, reduced_axes

_LARGEST_FACTOR = 2**20


def _of_sizes(*operands: Dim) -> None:
    """Order and division are reasoned about only for modest sums of sizes. Other integers may wrap around."""
    for dim in operands:
        if not isinstance(dim, int):
            require(
                all(abs(factor) <= _LARGEST_FACTOR for factor in dim.terms.values()),
                "a size has a factor so large that it could overflow",
            )
            require(
                all(atom.kind != "unknown" or atom.low >= 0 for atom in dims.atoms_in(dim)),
                "an integer is not proved to be a size",
            )
            require(
                all(atom.kind not in ("sum", "product") for atom in dims.atoms_in(dim)),
                "a formula for a size is too long to follow",
            )


def _less(a: Dim, b: Dim) -> bool:
    _of_sizes(a, b)
    if dims.at_least(a, b):
        return False
    require(dims.at_least(b, a + 1), "the order of two sizes is not proved")
    return True


def _equal(a: Dim, b: Dim) -> bool:
    if a == b:
        return True
    _of_sizes(a, b)
    require(dims.at_least(a, b + 1) or dims.at_least(b, a + 1), "two sizes are proved neither equal nor different")
    return False


def _divide(a: Dim, b: Dim) -> Dim:
    _of_sizes(a, b)
    require(b != 0, "a size is divided by 0")
    if isinstance(a, int) and isinstance(b, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    require(
        dims.lower(b) >= 0 and (dims.lower(a) >= 0 or dims.exact_quotient(a, b) is not None),
        "a quotient of sizes may be negative",
    )
    return dims.floor_divide(a, b)


def _remainder(a: Dim, b: Dim) -> Dim:
    require(
        dims.lower(a) >= 0 and dims.lower(b) >= 0, "an operand may be negative, where the two kinds of Mod disagree"
    )
    return dims.as_size(a - _divide(a, b) * b)


def _extreme(pick: Callable[[Dim, Dim], Dim]) -> Callable[..., Dim]:
    def of(*operands: Dim) -> Dim:
        _of_sizes(*operands)
        return functools.reduce(pick, operands)

    return of


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Abs": lambda a: -a if _less(a, 0) else a,
    "Min": _extreme(dims.minimum),
    "Max": _extreme(dims.maximum),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: not _less(b, a),
    "GreaterOrEqual": lambda a, b: not _less(a, b),
    "Not": operator.not_,
    "And": operator.and_,
    "Or": operator.or_,
    "Where": lambda condition, a, b: a if condition else b,
}
FOLLOWED = MOVED | {*_ELEMENTWISE, "Cast", "ConstantOfShape", "Range", "ReduceProd", "Shape", "Size"}


def _cast(element: Dim, to: DataType) -> Dim:
    if to == DataType.BOOL:
        return not _equal(element, 0)
    if to != DataType.INT64 or dims.atom_of(element, "unknown") is None:  # Widening keeps any one number.
        _of_sizes(element)
    return element + 0


def _each(function: Callable[..., Any], node: Node) -> list[Any]:
    return [function(*group) for group in np.broadcast(*map(elements, node.inputs))]


def _compute(node: Node, output: int) -> Any:
    name, first = op(node), node.inputs[0]
    if name in MOVED:
        return mover(node, output)([elements(value) for value in node.inputs[: data_count(node)]])
    if name in _ELEMENTWISE:
        return _each(_ELEMENTWISE[name], node)
    match name:
        case "Shape":
            return shape(first)[attribute(node, "start", 0) : attribute(node, "end", None)]
        case "Size":
            return size(first)
        case "Cast":
            return _each(lambda element: _cast(element, dtype(node.outputs[0])), node)
        case "ConstantOfShape":
            return [attribute(node, "value").numpy().item()] * int(np.prod(static_shape(node.outputs[0])))
        case "Range":
            start, _, step = (elements(value).item() for value in node.inputs)
            return [start + step * i for i in range(static_shape(node.outputs[0])[0])]
        case "ReduceProd" if len(reduced_axes(node)) == len(shape(first)):
            return dims.product(elements(first).flat)
    raise Unproved("the operator is not followed element by element")


def contents(node: Node, output: int) -> Array:
    """The elements of one output, whose shape is fixed and small."""
    value = node.outputs[output]
    result = np.array(_compute(node, output), object).reshape(static_shape(value))
    limit = 2 ** (dtype(value).bitwidth - 1)
    require(
        all(-limit <= element < limit for element in result.flat if isinstance(element, int)),
        "an element overflows its type",
    )
    if dtype(value) == DataType.INT32 and op(node) not in MOVED:
        for place, element in np.ndenumerate(result):
            if _may_wrap(element):
                result[place] = facts(value).unknown(("wrapped", place), -math.inf)
    return result


def _may_wrap(element: Dim) -> bool:
    """Whether it may lie beyond int32. A sum of a few sizes is taken not to, and a product may."""
    return min(max(-dims.lower(element), dims.upper(element)), _likely_bound(element)) > 2**31


def _likely_bound(dim: Dim) -> int:
    def of(atom: dims.Atom) -> int:
        if atom.kind in ("max", "min", "quotient"):
            return max(map(_likely_bound, atom.args))
        return 2**63 if atom.kind in ("sum", "product") else dims.LARGEST_SUMMED_SIZE

    return sum(abs(factor) * math.prod(map(of, atoms)) for atoms, factor in dims.terms_of(dim).items())
