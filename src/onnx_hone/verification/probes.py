"""Values for the operands of a divergence that ordinary inputs do not give them, each within its proved range."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import real_constant
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import attempt, require
from onnx_hone.graph.facts import Array, is_float
from onnx_hone.graph.kinds import COMPARISONS, MOVEMENT
from onnx_hone.graph.nodes import attribute, inputs, op, operand, subgraphs, walk
from onnx_hone.running import trees, variations
from onnx_hone.running.compare import FAINT, has_blown_up, typical_sizes
from onnx_hone.running.roles import LOOKUPS, role_of, uses_through
from onnx_hone.running.runner import Tensors
from onnx_hone.verification.divergences import Divergence

# Odd ones, so that integers keep a remainder.
_FACTORS = (1e-3, 7, -7, 1e-6, 61, -61, -1, 0, 997, -997, 99_991)
_LOUDEST_INTEGERS = 61
_BESIDE = (129 / 128, 127 / 128)
_MOST_OF_A_KIND = 16
_ROWS_AT_ONCE = 4096


class Probe(NamedTuple):
    changed: Tensors
    condition: str  # Follows "when the tensor".
    is_about_nan: bool = False  # If so, it counts even where the first model's results are not finite.
    loudness: float = math.inf  # The factor of one that only scales.


class Probes:
    def __init__(
        self, divergence: Divergence, usual: Tensors, varying: Container[Value], ranges: Ranges, loudest: float
    ) -> None:
        """`usual` holds the operands' values in an ordinary run."""
        self._divergence, self._usual, self._varying, self._loudest = divergence, usual, varying, loudest
        self._values = {name: ours[0] for name, (ours, _) in divergence.operands.items()}
        self._ranges = {name: ranges.of(value) for name, value in self._values.items()}
        # What follows from sizes alone is tied to them, so it is varied only where nothing but a constant differs.
        free = (name for name, value in self._values.items() if value in varying or divergence.has_same_operators)
        self._free = {name: usual[name] for name in free if usual[name].size}
        numbers = ((name, array) for name, array in self._free.items() if array.dtype.kind in "fiu")
        self._amounts = {n: array for n, array in numbers if self._values[n] in varying and not _is_mask(array)}

    def control(self) -> Tensors:
        """Ordinary values that do not belong together. If the models differ on them, they were wrongly lined up."""
        rng = np.random.default_rng(0)
        return self._within_ranges(
            (name, array * rng.uniform(0.7, 1, array.shape) if array.dtype.kind == "f" else np.roll(array, 1))
            for name, array in self._amounts.items()
        )

    def __iter__(self) -> Iterator[Probe]:
        kinds = (
            self._changed_rows, self._changed_leaves, self._not_finite, self._special, self._halves, self._flat,
            self._woken, self._at_inner_thresholds, self._hidden_rows, self._scaled,
        )  # fmt: skip
        probes = (probe for kind in kinds for probe in itertools.islice(kind(), _MOST_OF_A_KIND))
        return (p for p in probes if any(not np.array_equal(a, self._usual[name]) for name, a in p.changed.items()))

    def _within_ranges(self, arrays: Iterable[tuple[str, Array]]) -> Tensors:
        return {name: _clipped(array, self._ranges[name], self._usual[name].dtype) for name, array in arrays}

    def _scaled(self) -> Iterator[Probe]:
        for factor in (factor for factor in _FACTORS if abs(factor) <= self._loudest):
            suits_integers = factor == int(factor) and abs(factor) <= _LOUDEST_INTEGERS
            chosen = ((name, a) for name, a in self._amounts.items() if a.dtype.kind == "f" or suits_integers)
            with np.errstate(all="ignore"):
                scaled = self._within_ranges((name, array.astype(float) * factor) for name, array in chosen)
            if all((np.isfinite(array) == np.isfinite(self._usual[name])).all() for name, array in scaled.items()):
                yield Probe(scaled, f"is {factor:g} times as large", loudness=abs(factor))

    def _special(self) -> Iterator[Probe]:
        for name, array in self._free.items():
            if array.dtype == bool:
                if array.size == 1:
                    yield Probe({name: np.asarray(~array)}, f"is {str(not array.item()).lower()}")
                continue
            role = role_of(*(value for holders in self._divergence.operands[name] for value in holders))
            for trial in variations.with_special_values([{name: array}], {name: role}):
                changed = trial if array.dtype == object else self._within_ranges(trial.items())
                yield Probe(changed, "holds the values that it is compared with")

    def _at_inner_thresholds(self) -> Iterator[Probe]:
        """Of comparisons in subgraphs. An operand that is all near one takes its mean and its extremes there too."""
        inner = (node for top in self._divergence.nodes for body in subgraphs(top) for node in walk(body))
        compared = (value for node in inner if op(node) in COMPARISONS for value in inputs(node) if is_float(value))
        limits = dict.fromkeys(limit for value in compared for limit in role_of(value).thresholds)
        floats = {name: array for name, array in self._amounts.items() if array.dtype.kind == "f"}
        for number in (limit * factor for limit in limits for factor in _BESIDE):
            filled = self._within_ranges((name, np.full(array.shape, number)) for name, array in floats.items())
            if not has_blown_up(filled, math.inf):
                yield Probe(filled, f"is all {number:g}")

    def _flat(self) -> Iterator[Probe]:
        """Weights that sum to 0 cancel on it, which leaves only the addend that keeps a Log or a divisor from 0."""
        if self._divergence.guards_a_pole:
            ones = self._within_ranges((name, np.ones_like(array)) for name, array in self._amounts.items())
            yield Probe(ones, "is all 1", is_about_nan=True)

    def _woken(self) -> Iterator[Probe]:
        """The weights behind a unit that never fires have no say, however the others are scaled."""
        for name, array in self._amounts.items() if self._divergence.is_linear else ():
            if array.dtype.kind == "f" and not self._values[name].is_graph_input():
                size = typical_sizes([{name: array}])[name]
                noise = np.random.default_rng(0).uniform(0.5, 1.5, array.shape) * size
                woken = np.where(abs(array) < size * FAINT, noise, array)
                yield Probe(self._within_ranges([(name, woken)]), "is large in the places where it stayed near 0")

    def _hidden_rows(self) -> Iterator[Probe]:
        """Two constants hide a score equally well, until a whole row is hidden. Either state of a mask may do that."""
        masks = {n: a for n, a in self._free.items() if a.size > 1 and a.dtype.kind in "bfiu" and variations.is_mask(a)}
        for (name, array), state in itertools.product(masks.items(), (0, 1)):
            if self._divergence.has_same_operators and self._values[name] in self._varying:
                filled = self._within_ranges([(name, np.full(array.shape, state))])
                yield Probe(filled, f"is all {str(array.dtype.type(state)).lower()}", is_about_nan=True)

    def _halves(self) -> Iterator[Probe]:
        """Round takes them to the even side, which its spellings by Floor or Cast do not."""
        if any(op(node) == "Round" for node in self._divergence.nodes):
            floats = ((name, array) for name, array in self._amounts.items() if array.dtype.kind == "f")
            yield Probe(self._within_ranges((name, np.floor(array) + 0.5) for name, array in floats), "ends in .5")

    def _not_finite(self) -> Iterator[Probe]:
        """Only for an operand that is tested for them."""
        for name, array in self._free.items():
            if array.dtype.kind != "f":
                continue
            tests, known = set(map(op, self._readers(name))), self._ranges[name]
            wanted = [np.nan] if known.may_be_nan and not tests.isdisjoint(("IsNaN", *trees.ENSEMBLES)) else []
            for number in wanted + [end for end in (np.inf, -np.inf) if "IsInf" in tests and end in known]:
                changed = array.copy()
                changed.reshape(-1)[::2] = number
                yield Probe({name: changed}, f"holds {number}", is_about_nan=True)

    def _changed_rows(self) -> Iterator[Probe]:
        for name, ours, theirs in self._counterparts(LOOKUPS):
            array, rows = self._usual[name], attempt(_changed_rows, ours, theirs) or []
            if rows := [row for row in rows if row in self._ranges[name]][: array.size]:
                yield Probe({name: np.resize(np.array(rows, array.dtype), array.shape)}, f"picks row {rows[0]}")

    def _changed_leaves(self) -> Iterator[Probe]:
        for name, ours, theirs in self._counterparts(trees.ENSEMBLES):
            array = self._usual[name]
            rows = trees.rows_to_changed_leaves(ours, theirs, array.reshape(-1, array.shape[-1])[0])
            while some := list(itertools.islice(rows, array.size // array.shape[-1])):
                yield Probe(self._within_ranges([(name, np.resize(some, array.shape))]), "leads to a changed leaf")

    def _readers(self, name: str) -> list[Node]:
        holders, nodes = itertools.chain(*self._divergence.operands[name]), set(self._divergence.nodes)
        return [node for value in holders for node, _ in uses_through(value, MOVEMENT | {"Cast"}) if node in nodes]

    def _counterparts(self, operators: Container[str]) -> Iterator[tuple[str, Node, Node]]:
        """Each operand, with such a node of each model that reads it."""
        for name in (name for name, array in self._free.items() if array.dtype.kind in "fiu"):
            readers = [node for node in dict.fromkeys(self._readers(name)) if op(node) in operators]
            ours = [node for node in readers if node in self._divergence.ours.nodes]
            yield from ((name, *pair) for pair in zip(ours, readers[len(ours) :], strict=False))


def _is_mask(array: Array) -> bool:
    """Or the two numbers that are added in its place."""
    is_additive = array.max() == 0 and ((array == 0) | (array == array.min())).all()
    return variations.is_mask(array) or bool(is_additive)


def _clipped(array: Array, limits: Range, kind: np.dtype[np.generic]) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.clip(array, float(limits.low), float(limits.high)), order="C").astype(kind)


def _changed_rows(ours: Node, theirs: Node) -> list[int]:
    """Of the tables of two lookups, the largest change first."""
    axis, change = attribute(ours, "axis", attribute(ours, "gather_axis", 0)), None
    for index in (0, *range(2, len(ours.inputs))):
        first, second = (np.moveaxis(_table(operand(node, index)), axis, 0) for node in (ours, theirs))
        require(first.shape == second.shape and first.size, "the tables have other shapes")
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(first), _ROWS_AT_ONCE))
        distances = np.concatenate([_distances(first[part], second[part]) for part in parts])
        change = distances if change is None or change.shape != distances.shape else change + distances
    assert change is not None
    return np.argsort(-change, kind="stable")[: np.count_nonzero(change)].tolist()


def _table(value: Value) -> Array:
    while (node := value.producer()) is not None and op(node) in ("Cast", "Identity"):
        value = operand(node)
    return value.const_value.numpy() if value.const_value is not None else real_constant(value)


def _distances(first: Array, second: Array) -> Array:
    differs = first != second
    with np.errstate(all="ignore"):
        gaps = differs if first.dtype.kind in "OSU" else np.abs(first.astype(float) - second.astype(float))
    return np.nan_to_num(np.where(differs, gaps, 0.0), nan=1).reshape(len(first), -1).max(axis=1)
