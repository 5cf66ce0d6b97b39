"""Numbers for symbolic sizes: near enough to choose by, and no proof."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from onnx_hone.errors import Unproved
from onnx_hone.graph.dims import Atom, Dim, atom_of, atoms_in, terms_of


def _positions(size: int, reach: int, stride: int, before: int, after: int, ceil: int) -> int:
    return (size + before + after - reach + ceil * (stride - 1)) // stride + 1


_FORMULAS: dict[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "broadcast": max,
    "or_copy": lambda size, copied: size or copied,
    "positions": _positions,
    "quotient": lambda a, b: a // max(b, 1),
    "scaled": lambda size, factor: size * factor,
}


class SizeEstimates:
    def __init__(self, known: Mapping[Atom, int] | None = None, stand_in: int | None = None) -> None:
        """An atom that is not known and has no formula takes the stand-in. Without one, it raises `Unproved`."""
        self._atoms, self._stand_in = dict(known or {}), stand_in

    def of(self, size: Dim) -> int:
        pending = self._missing(size)  # Formulas nest as deep as the network, which is too deep to recurse.
        while pending:
            atom = pending[-1]
            if atom.kind in _FORMULAS and (missing := self._missing(*atom.args)):
                pending += missing
            else:
                self._atoms[atom] = self._guess(pending.pop())
        return sum(factor * math.prod(self._atoms[atom] for atom in atoms) for atoms, factor in terms_of(size).items())

    def elements(self, sizes: Sequence[Dim]) -> int:
        return math.prod(size if isinstance(size, int) else max(self.of(size), 1) for size in sizes)

    def assume(self, size: Dim, like: Dim) -> None:
        """Take a size of which nothing is known to be like another."""
        if (atom := atom_of(size, "unknown")) is not None and size != like:
            self._atoms.setdefault(atom, self.of(like))

    def _missing(self, *sizes: Dim) -> list[Atom]:
        return [atom for atom in atoms_in(*sizes) if atom not in self._atoms]

    def _guess(self, atom: Atom) -> int:
        guess = _FORMULAS[atom.kind](*map(self.of, atom.args)) if atom.kind in _FORMULAS else self._stand_in
        if guess is None:
            raise Unproved("a size is not known")
        return int(min(max(guess, atom.low), atom.high))
