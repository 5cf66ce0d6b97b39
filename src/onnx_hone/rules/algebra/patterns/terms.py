"""Multiply elementwise arithmetic out into a sum of terms, so that order and association do not matter."""

from __future__ import annotations

import math
from dataclasses import dataclass

from onnx_ir import Node, Value

from onnx_hone.analysis.match import broadcasts_into
from onnx_hone.errors import require
from onnx_hone.graph.facts import is_float
from onnx_hone.graph.nodes import op
from onnx_hone.rules.algebra.patterns.view import OTHER_FORM, View

_DEEPEST = 5
_MOST_TERMS = 4
_POWERS = {"Reciprocal": -1.0, "Sqrt": 0.5}
_EXPONENTS = (2.0, 3.0, 0.5, -0.5, -1.0)
_ARITHMETIC = frozenset(("Add", "Div", "Mul", "Neg", "Pow", "Sub", *_POWERS))


@dataclass(frozen=True)
class Term:
    """A coefficient, known to a relative error, times powers of values. A square is two factors."""

    coefficient: float = 1.0
    error: float = 0.0
    factors: tuple[tuple[Value, float], ...] = ()

    def __mul__(self, other: Term) -> Term:
        return Term(self.coefficient * other.coefficient, self.error + other.error, self.factors + other.factors)

    def values(self, exponent: float = 1) -> list[Value]:
        """The factors that have this exponent."""
        return [value for value, power in self.factors if power == exponent]

    def is_about(self, coefficient: float) -> bool:
        return math.isclose(self.coefficient, coefficient, rel_tol=self.error)

    def is_product(self, coefficient: float, *values: Value) -> bool:
        """Whether it is the coefficient times these values, in any order."""
        return (
            len(self.factors) == len(values)
            and sorted(map(id, self.values())) == sorted(map(id, values))
            and self.is_about(coefficient)
        )


def terms_of(node: Node, view: View) -> list[Term]:
    """The node's result, with the fewest factors first. Only values that nothing else reads are looked into."""
    require(op(node) in _ARITHMETIC and is_float(node.outputs[0]), OTHER_FORM)
    return sorted(_expand(node, view, _DEEPEST), key=lambda term: len(term.factors))


def terms_in(source: Value, view: View) -> list[Term]:
    """A value as a sum of terms. It is its own only factor if it is shared or no arithmetic makes it."""
    return sorted(_terms(source, view, _DEEPEST), key=lambda term: len(term.factors))


def only(terms: list[Term]) -> Term:
    require(len(terms) == 1, OTHER_FORM)
    return terms[0]


def two(terms: list[Term]) -> tuple[Term, Term]:
    require(len(terms) == 2, OTHER_FORM)
    return terms[0], terms[1]


def _atom(source: Value, exponent: float = 1) -> list[Term]:
    return [Term(factors=((source, exponent),))]


def _terms(source: Value, view: View, depth: int) -> list[Term]:
    node = source.producer()
    if node is None or not depth or op(node) not in _ARITHMETIC or view.is_shared(source):
        return _atom(source)
    return _expand(node, view, depth - 1)


def _expand(node: Node, view: View, depth: int) -> list[Term]:
    name = op(node)
    if name in _POWERS:
        return _power(view.operand(node), _POWERS[name], view, depth)
    if name == "Neg":
        return _product([Term(-1)], _terms(view.operand(node), view, depth))
    a, b = view.operand(node, 0), view.operand(node, 1)
    if name == "Pow":
        exponent = next((number for number in _EXPONENTS if view.equals(b, number)), None)
        return _power(a, exponent, view, depth) if exponent and broadcasts_into(b, a) else _atom(node.outputs[0])
    left = _number(a, b, view) or _terms(a, view, depth)
    if name == "Div":
        return _product(left, _number(b, a, view, -1) or _power(b, -1, view, depth))
    right = _number(b, a, view) or _terms(b, view, depth)
    if name == "Mul":
        return _product(left, right)
    return left + (right if name == "Add" else _product([Term(-1)], right))


def _number(source: Value, other: Value, view: View, exponent: int = 1) -> list[Term] | None:
    """The term of a constant that adds no axis to the other operand."""
    found = view.number(source)
    if found is None or not math.isfinite(found) or (found == 0 and exponent < 0) or not broadcasts_into(source, other):
        return None
    return [Term(found if exponent > 0 else 1 / found, view.error(source))]


def _power(base: Value, exponent: float, view: View, depth: int) -> list[Term]:
    if exponent > 1:
        return [Term(factors=((base, 1),) * int(exponent))]
    inner = _terms(base, view, depth) if exponent == -1 else []  # A root does not distribute over negative factors.
    if len(inner) != 1 or inner[0].coefficient == 0:
        return _atom(base, exponent)
    term = inner[0]
    return [Term(1 / term.coefficient, term.error, tuple((value, -power) for value, power in term.factors))]


def _product(left: list[Term], right: list[Term]) -> list[Term]:
    require(len(left) * len(right) <= _MOST_TERMS, OTHER_FORM)
    return [a * b for a in left for b in right]
