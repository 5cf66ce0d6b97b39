"""Measure other models against one model's results, allowing for the rounding that this model amplifies."""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from onnx_hone.running.compare import Difference, differences_in_run, pooled, typical_sizes
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors
from onnx_hone.running.spool import Spool
from onnx_hone.running.subject import Subject, match_seeds
from onnx_hone.verification.disturbance import DRAWS, disturb, has_ties
from onnx_hone.verification.tolerance import Tolerance

_TRIALS_AT_ONCE = 16
_HOPELESS = 10  # Where there is no tie to hit, more draws do not make up for an error this many times too large.


@dataclass
class Outcome:
    results: Sequence[Tensors] = ()
    outputs: list[Difference] = field(default_factory=list)
    rejected: list[Difference] = field(default_factory=list)
    # The trials that are beyond the plain tolerance, the worst first.
    distant: list[int] = field(default_factory=list)
    # If rounding was measured: the least dB of the disturbed original against itself.
    own_decibels: float | None = None

    def agreement(self, tolerance: Tolerance) -> float:
        """In dB, of the worst output. Matching by nearness flatters one of another length, so it counts for less."""
        least = min(map(tolerance.agreement, self.outputs))
        is_resized = any(output.resized for output in self.outputs)
        return min(least, self.own_decibels) if is_resized and self.own_decibels is not None else least


class Comparison:
    def __init__(
        self, subject: Subject, runner: Runner, trials: Sequence[Tensors], expected: Sequence[Tensors] | None = None
    ) -> None:
        self.subject, self.runner, self.trials = subject, runner, trials
        self.expected = Spool(subject.scratch, subject.run_each(runner, trials)) if expected is None else expected
        self._disturbed: dict[int, Subject] = {}
        self._draws: dict[tuple[int, int, tuple[int, ...]], list[Difference]] = {}

    def part(self, indices: Sequence[int]) -> Comparison:
        """On some of the trials. A random model's results depend on the runs before, so it keeps them all."""
        if self.subject.is_random:
            return self
        part = Comparison(self.subject, self.runner, *([runs[i] for i in indices] for runs in self._runs))
        part._disturbed, part.typical = self._disturbed, self.typical
        return part

    def results_of(self, other: Subject) -> Sequence[Tensors]:
        match_seeds(self.subject, other)
        return Spool(self.subject.scratch, other.run_each(self.runner, self.trials))

    def judge(self, other: Subject, tolerance: Tolerance) -> Outcome:
        """Raises `RunError` if the other model does not run."""
        results = self.results_of(other)
        each = [differences_in_run(*pair, self.typical) for pair in zip(self.expected, results, strict=True)]
        outcome = Outcome(results, pooled(each))
        outcome.rejected = [output for output in outcome.outputs if not tolerance.accepts(output)]
        if outcome.rejected:
            distant = [index for index, run in enumerate(each) if not all(map(tolerance.accepts, run))]
            outcome.distant = sorted(distant, key=lambda index: min(output.decibels for output in each[index]))
        if outcome.rejected and not tolerance.is_in_decibels and not any(o.is_malformed for o in outcome.outputs):
            self._allow_for_rounding(outcome, each, tolerance)
        return outcome

    @property
    def _runs(self) -> tuple[Sequence[Tensors], Sequence[Tensors]]:
        return self.trials, self.expected

    @functools.cached_property
    def typical(self) -> dict[str, float]:
        return typical_sizes(self.expected)

    @functools.cached_property
    def _has_ties(self) -> bool:
        return has_ties(self.subject.model)

    def _allow_for_rounding(self, outcome: Outcome, each: list[list[Difference]], tolerance: Tolerance) -> None:
        indices = range(len(each)) if self.subject.is_random else sorted(outcome.distant)
        count = 1 if self.subject.is_random else math.ceil(len(indices) / _TRIALS_AT_ONCE)
        for group in (tuple(indices[start::count]) for start in range(count)):
            by_width: defaultdict[int, list[Difference]] = defaultdict(list)
            for output in itertools.filterfalse(tolerance.accepts, pooled(each[index] for index in group)):
                by_width[tolerance.float_behind(output.name)].append(output)
            left = {
                output.name
                for width, outputs in by_width.items()
                for output in self._unexplained(outputs, self._disturbed_runs(group, width), outcome, tolerance)
            }
            outcome.rejected = [output for output in outcome.outputs if output.name in left]
            if left:
                return

    def _unexplained(
        self, left: list[Difference], draws: Iterator[list[Difference]], outcome: Outcome, tolerance: Tolerance
    ) -> list[Difference]:
        """Those that are further off than the disturbed runs are. The outcome notes how far that is."""
        own: dict[str, list[Difference]] = {output.name: [] for output in left}
        for number, draw in enumerate(draws):
            for output in (output for output in draw if output.name in own):
                own[output.name].append(output)
                known = math.inf if outcome.own_decibels is None else outcome.own_decibels
                outcome.own_decibels = min(known, tolerance.agreement(output))
            left = [output for output in left if not tolerance.explains(output, own[output.name])]
            is_hopeless = not all(tolerance.explains(output, own[output.name], _HOPELESS) for output in left)
            if not left or (number and is_hopeless and not self._has_ties):
                break
        return left

    def _disturbed_runs(self, group: tuple[int, ...], widest_float: int) -> Iterator[list[Difference]]:
        """How far the model is from itself on these trials, for each draw of noise on which it runs."""
        if widest_float not in self._disturbed:
            self._disturbed[widest_float] = self.subject.altered(functools.partial(disturb, widest_float=widest_float))
        for number, draw in enumerate(DRAWS):
            key = (widest_float, number, group)
            if key not in self._draws:
                self._draws[key] = []
                runs = self._disturbed[widest_float].run_each(self.runner, (self.trials[i] | draw for i in group))
                try:
                    pairs = zip((self.expected[index] for index in group), runs, strict=True)
                    self._draws[key] = pooled(differences_in_run(*pair, self.typical) for pair in pairs)
                except Breakdown:
                    return
                except RunError:
                    continue
            yield self._draws[key]
