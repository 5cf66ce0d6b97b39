"""Meet `--min-db` at the least cost: give each place the narrowest level that the goal allows.

The noises of separate places roughly add. So at a given price for noise, the best levels are those with the least sum
of cost and priced noise, borders included, which minimum cuts find. Real runs then correct the price.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from onnx_hone.graph.facts import Array
from onnx_hone.precision.accuracy import decibels
from onnx_hone.rules.layout.cut import Cut

Choice = tuple[int, ...]  # For each place, the number of its level.

_MOST_TRIALS = 7
_CLOSE_ENOUGH_DB = 0.5
_PRICE_EXPONENTS = (-4.0, 16.0)  # Of the price of all noise, relative to the cost of the whole model.
_PRICE_STEPS = 14
_UNITS = 2.0**40  # The cut works in integers.


@dataclass(frozen=True)
class Border:
    """Where one place reads another. Its tables are [the source's level, the reader's level]."""

    source: int
    reader: int
    costs: Array
    noises: Array


@dataclass(frozen=True)
class Problem:
    """Both tables are [place, level], with the narrowest level first. Noise is a share of the outputs' signal."""

    costs: Array
    noises: Array
    borders: Sequence[Border]

    def noise(self, choice: Choice) -> float:
        at_borders = sum(border.noises[choice[border.source], choice[border.reader]] for border in self.borders)
        return float(self.noises[np.arange(len(choice)), choice].sum() + at_borders)

    def cheapest(self, wanted_db: float) -> Choice:
        """The choice that is estimated to have these decibels, or else the best."""
        low, high = _PRICE_EXPONENTS
        best = self._at_price(10**high)
        for _ in range(_PRICE_STEPS):
            choice = self._at_price(10 ** (middle := (low + high) / 2))
            if decibels(1, self.noise(choice)) >= wanted_db:
                best, high = choice, middle
            else:
                low = middle
        return best

    def worthwhile(self, cost_of_a_db: float, enough_db: float) -> Choice:
        """The cheapest choice, but for each widening that gains a decibel for less than this share of the cost."""
        choice, tried = self._at_price(0), set[Choice]()
        while choice not in tried:
            tried.add(choice)
            noise = max(self.noise(choice), 10 ** (-enough_db / 10))
            choice = self._at_price(cost_of_a_db * 10 / math.log(10) / noise)
        return choice

    def _at_price(self, price: float) -> Choice:
        """For each level in turn, a cut says which places move to it."""
        per_cost = _UNITS / (self.costs[:, 0].sum() or 1)
        own = self.costs * per_cost + self.noises * price * _UNITS
        shared = [border.costs * per_cost + border.noises * price * _UNITS for border in self.borders]
        choice = [0] * len(own)
        for level in range(1, own.shape[1]):
            cut = Cut(len(choice))
            for place, now in enumerate(choice):
                cut.charge(place, int(own[place, now]), int(own[place, level]))
            for border, table in zip(self.borders, shared, strict=True):
                source, reader = choice[border.source], choice[border.reader]
                neither, both = int(table[source, reader]), int(table[level, level])
                only_source, only_reader = int(table[level, reader]), int(table[source, level])
                cut.charge(border.source, neither, only_source)
                cut.charge(border.reader, only_source, both)
                cut.charge_split(border.source, border.reader, max(only_source + only_reader - neither - both, 0))
            choice = [level if moves else now for now, moves in zip(choice, cut.solve(), strict=True)]
        return tuple(choice)


def meet_goal(problem: Problem, goal: float, measure: Callable[[Choice], float]) -> Choice:
    """The cheapest choice tried whose measured decibels reach the goal, or else the one that comes nearest."""
    measured: dict[Choice, float] = {}
    failed, passed, aim = -math.inf, math.inf, goal  # In estimated decibels.
    narrowest = (0,) * len(problem.costs)
    for _ in range(_MOST_TRIALS):
        choice = problem.cheapest(aim)
        if choice not in measured:
            measured[choice] = measure(choice)
        estimate, surplus = decibels(1, problem.noise(choice)), measured[choice] - goal
        if surplus >= 0 and (surplus < _CLOSE_ENOUGH_DB or choice == narrowest):
            break
        if surplus >= 0:
            passed = min(aim, estimate)
        else:
            failed = max(aim, estimate)
        aim = min(estimate, aim + 20) - float(np.clip(surplus, -20, 20)) + _CLOSE_ENOUGH_DB / 2
        if not failed < aim < passed:
            aim = (failed + passed) / 2 if math.isfinite(passed - failed) else min(max(aim, failed + 1), passed - 1)
    # The estimates may be blind to a place, so the last resort does without them.
    for widest in (problem.cheapest(math.inf), (problem.costs.shape[1] - 1,) * len(problem.costs)):
        if max(measured.values()) < goal and widest not in measured:
            measured[widest] = measure(widest)
    passing = [choice for choice, found in measured.items() if found >= goal]
    return max(passing, key=problem.noise) if passing else max(measured, key=measured.__getitem__)
