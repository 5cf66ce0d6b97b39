"""What a Transpose costs: the elements that it moves."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_hone.graph.dims import Atom, Dim, atom_of, terms_of
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import attribute, op, walk

STAND_IN_SIZE = 64  # For a free dimension.
_DEEPEST_FORMULA = 64
_FORMULAS: dict[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "broadcast": max,
    "or_copy": lambda size, copied: size,
    "quotient": lambda a, b: a // max(b, 1),
    "scaled": lambda size, factor: size * factor,
}


class Estimates:
    """Numbers for symbolic sizes."""

    def __init__(self) -> None:
        self._atoms: dict[Atom, int] = {}

    def elements(self, sizes: Sequence[Dim]) -> int:
        return math.prod(size if isinstance(size, int) else max(self._size(size), 1) for size in sizes)

    def assume(self, size: Dim, like: Dim) -> None:
        """Take a size of which nothing is known to be like another."""
        if (atom := atom_of(size, "unknown")) is not None and size != like:
            self._atoms.setdefault(atom, self._size(like))

    def _size(self, size: Dim, depth: int = _DEEPEST_FORMULA) -> int:
        terms = terms_of(size).items()
        return sum(factor * math.prod(self._atom(atom, depth) for atom in atoms) for atoms, factor in terms)

    def _atom(self, atom: Atom, depth: int) -> int:
        if atom not in self._atoms:
            formula = _FORMULAS.get(atom.kind) if depth else None
            guess = formula(*(self._size(arg, depth - 1) for arg in atom.args)) if formula else STAND_IN_SIZE
            self._atoms[atom] = int(min(max(guess, atom.low), atom.high))
        return self._atoms[atom]


def transposed_elements(model: ir.Model) -> tuple[int, int]:
    """How many Transposes a model has, and how many elements they move."""
    transposes = [node for node in walk(model.graph) if op(node) == "Transpose"]
    return len(transposes), sum(map(_moved_by, transposes))


def _moved_by(transpose: ir.Node) -> int:
    sizes = maybe_shape(transpose.outputs[0])
    return STAND_IN_SIZE ** len(attribute(transpose, "perm", ())) if sizes is None else Estimates().elements(sizes)
