"""Integers that depend on free dimensions: polynomials over atoms, with the bounds that can be proved.

Two dims that compare equal are equal at every size. Two that compare unequal may still be equal at some.
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias, TypeVar

# Sizes are taken to fit in 32 bits, as the exporters that write this number for "to the end" do.
LARGEST_SIZE = 2**31 - 1
LARGEST_SUMMED_SIZE = 2**28 - 1  # So that a sum of a few sizes, such as a cache's new length, fits in int32.
_MOST_TERMS = 16
_LONGEST_TERM = 12

T = TypeVar("T")

_serial = itertools.count()
_interned: weakref.WeakValueDictionary[Hashable, Atom] = weakref.WeakValueDictionary()


class Atom:
    """An integer that is no polynomial of others: an input's dimension, a minimum, an unknown."""

    __slots__ = ("__weakref__", "args", "high", "kind", "low", "serial")

    def __init__(self, kind: str, args: Any, low: float, high: float) -> None:
        self.kind, self.args, self.low, self.high = kind, args, low, high
        self.serial = next(_serial)

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    def __repr__(self) -> str:
        return str(self.args) if self.kind == "name" else f"{self.kind}{self.serial}"


Terms: TypeAlias = dict[tuple[Atom, ...], int]


class Symbolic:
    """A polynomial that is not constant. `low` and `high` bound it and are no part of its identity."""

    __slots__ = ("_hash", "high", "low", "terms")

    def __init__(self, terms: Terms, low: float = -math.inf) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        bounds = [_term_bounds(atoms, factor) for atoms, factor in terms.items()]
        self.low = max(low, sum(bound[0] for bound in bounds))
        self.high = sum(bound[1] for bound in bounds)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbolic) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _add(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _multiply(self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        return "+".join(
            "*".join(map(str, atoms if factor == 1 and atoms else (factor, *atoms)))
            for atoms, factor in self.terms.items()
        )


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


def _remembered(function: Callable[[Dim, Dim], T]) -> Callable[[Dim, Dim], T]:
    """A model computes with the same few sizes over and over. Equal dims may have other bounds, so those count too."""

    @functools.lru_cache(maxsize=4096)
    def with_bounds(a: Dim, b: Dim, *_: float) -> T:
        return function(a, b)

    @functools.wraps(function)
    def remembered(a: Dim, b: Dim) -> T:
        return with_bounds(a, b, lower(a), lower(b))

    return remembered


@_remembered
def _add(a: Dim, b: Dim) -> Dim:
    terms = dict(terms_of(a))
    for atoms, factor in terms_of(b).items():
        terms[atoms] = terms.get(atoms, 0) + factor
    return _polynomial(terms, ("sum", a, b), lower(a) + lower(b))


@_remembered
def _multiply(a: Dim, b: Dim) -> Dim:
    terms: Terms = {}
    for (left, x), (right, y) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        atoms = tuple(sorted(left + right))
        terms[atoms] = terms.get(atoms, 0) + x * y
    return _polynomial(terms, ("product", a, b), lower(a) * lower(b) if min(lower(a), lower(b)) >= 0 else -math.inf)


def _term_bounds(atoms: tuple[Atom, ...], factor: int) -> tuple[float, float]:
    if len(atoms) > 1 and any(atom.low < 0 for atom in atoms):
        return -math.inf, math.inf
    low, high = factor * math.prod(atom.low for atom in atoms), factor * math.prod(atom.high for atom in atoms)
    return (low, high) if factor > 0 else (high, low)


def _polynomial(terms: Terms, origin: tuple[Any, ...], low: float = -math.inf) -> Dim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    if len(terms) > _MOST_TERMS or any(len(atoms) > _LONGEST_TERM or abs(f) >= 2**63 for atoms, f in terms.items()):
        return opaque(origin[0], origin[1:], low=-math.inf)
    return Symbolic(terms, low)


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Symbolic) else {(): dim}


def opaque(kind: str, args: Hashable, low: float = 0, high: float = math.inf) -> Dim:
    """Some function of `args`: equal to every other of the same kind and arguments."""
    if low == high:
        return int(low)
    atom = _interned.get((kind, args))
    if atom is None:
        atom = _interned[kind, args] = Atom(kind, args, low, high)
    return Symbolic({(atom,): 1})


def named(name: str, is_nonzero: bool = False) -> Dim:
    """The input dimension of this name."""
    return _bounded("name", name, 1, math.inf) if is_nonzero else opaque("name", name)


def unknown(low: float = 0) -> Dim:
    """An integer that equals no other."""
    return Symbolic({(Atom("unknown", None, low, math.inf),): 1})


def atom_of(dim: Dim, kind: str) -> Atom | None:
    """The atom of this kind, if the dim is just that."""
    if isinstance(dim, Symbolic) and len(dim.terms) == 1:
        ((atoms, factor),) = dim.terms.items()
        if factor == 1 and len(atoms) == 1 and atoms[0].kind == kind:
            return atoms[0]
    return None


def atoms_in(*dims: Dim) -> list[Atom]:
    return sorted({atom for dim in dims for atoms in terms_of(dim) for atom in atoms})


def name_of(dim: Dim) -> str | None:
    atom = atom_of(dim, "name")
    return atom.args if atom else None


def lower(dim: Dim) -> float:
    return dim.low if isinstance(dim, Symbolic) else dim


def upper(dim: Dim) -> float:
    return dim.high if isinstance(dim, Symbolic) else dim


def as_size(dim: Dim) -> Dim:
    """The same dim, knowing that a tensor has it and so that it is not negative."""
    return Symbolic(dim.terms, 0) if isinstance(dim, Symbolic) and dim.low < 0 else dim


def product(dims: Iterable[Dim]) -> Dim:
    number = 1
    symbolic: Dim | None = None
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            symbolic = dim if symbolic is None else symbolic * dim
    return number if symbolic is None else symbolic * number


def at_least(a: Dim, b: Dim, depth: int = 2) -> bool:
    """Whether a >= b at every size."""
    if lower(a) >= upper(b):
        return True
    gap = a - b
    if lower(gap) >= 0:
        return True
    for atoms, factor in terms_of(gap).items() if depth else ():
        if len(atoms) == 1 and atoms[0].kind in ("min", "max"):
            rest = gap - Symbolic({atoms: factor})
            quantifier = any if (factor > 0) == (atoms[0].kind == "max") else all
            if quantifier(at_least(rest + factor * arg, 0, depth - 1) for arg in atoms[0].args):
                return True
    return False


@_remembered
def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(b, a):
        return a
    if at_least(a, b):
        return b
    return _bounded("min", frozenset((a, b)), min(lower(a), lower(b)), min(upper(a), upper(b)))


@_remembered
def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    return _bounded("max", frozenset((a, b)), max(lower(a), lower(b)), max(upper(a), upper(b)))


def _bounded(kind: str, args: Hashable, low: float, high: float) -> Dim:
    # The bounds may rest on what is known only inside one branch, so they are part of the atom's identity.
    atom = _interned.setdefault((kind, args, low, high), Atom(kind, args, low, high))
    return int(low) if low == high else Symbolic({(atom,): 1})


@_remembered
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with a == q * b, if one is found."""
    if b == 0:
        return None
    if a == 0:
        return 0
    leading, divisor = max(terms_of(b).items(), key=_term_order)
    quotient: Dim = 0
    rest = a
    for _ in range(_MOST_TERMS):
        atoms, factor = max(terms_of(rest).items(), key=_term_order)
        left = list(atoms)
        if factor % divisor or any(atoms.count(atom) < leading.count(atom) for atom in leading):
            return None
        for atom in leading:
            left.remove(atom)
        step = Symbolic({tuple(left): factor // divisor}) if left else factor // divisor
        quotient, rest = quotient + step, rest - step * b
        if rest == 0:
            return as_size(quotient) if lower(a) >= 0 and lower(b) > 0 else quotient
    return None


def _term_order(term: tuple[tuple[Atom, ...], int]) -> tuple[int, list[int]]:
    return len(term[0]), [atom.serial for atom in reversed(term[0])]


@_remembered
def floor_divide(a: Dim, b: Dim) -> Dim:
    """a // b, for b that is not negative, at the sizes where it is not 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    remainder = terms_of(a).get((), 0)
    if isinstance(b, int) and (quotient := exact_quotient(a - remainder, b)) is not None:
        return quotient + remainder // b
    return _bounded("quotient", (a, b), 0 if lower(a) >= 0 else -math.inf, math.inf)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size of an axis along which these two broadcast, at the sizes where they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    parts = _broadcast_parts(a) | _broadcast_parts(b)
    parts -= {part for part in parts if any(_broadcasts_to(part, other) for other in parts - {part})}
    return next(iter(parts)) if len(parts) == 1 else opaque("broadcast", frozenset(parts))


def _broadcast_parts(dim: Dim) -> set[Dim]:
    atom = atom_of(dim, "broadcast")
    return set(atom.args) if atom else {dim}


def _broadcasts_to(dim: Dim, other: Dim) -> bool:
    """Whether broadcasting `dim` with `other` gives `other` whenever it works."""
    if atom := atom_of(dim, "min"):  # They differ only when other > dim >= 0, so other is not the 1 unless dim is 0.
        return other in atom.args and all(lower(arg) >= 1 for arg in atom.args if arg != other)
    if atom := atom_of(dim, "or_copy"):  # They differ only when other is 0.
        return atom.args[0] == other
    return False


def with_zeros(dim: Dim, zeros: Iterable[Atom]) -> Dim:
    """The dim at the sizes where these atoms are 0."""
    gone = set(zeros)
    return _polynomial({atoms: f for atoms, f in terms_of(dim).items() if gone.isdisjoint(atoms)}, ("zeros", dim))
