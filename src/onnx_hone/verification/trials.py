"""Choose the inputs to compare on, by running the first model on them."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph.facts import Array, byte_size, is_float
from onnx_hone.graph.nodes import walk
from onnx_hone.io.slots import weight_bytes
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.running import variations
from onnx_hone.running.compare import arrays_in, has_blown_up, is_mostly_faint
from onnx_hone.running.float16 import has_float16
from onnx_hone.running.inputs import damped, required_inputs, rounds
from onnx_hone.running.roles import role_of
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors
from onnx_hone.running.samples import Samples
from onnx_hone.running.size_limits import SizeLimits
from onnx_hone.running.spool import Spool
from onnx_hone.running.subject import Subject
from onnx_hone.verification.coverage import Gates, Variety
from onnx_hone.verification.dataflow import Dataflow

_LARGEST_TENSOR = 4 << 30
# A small model runs in no time, so it gets many extra trials.
_SMALL_WEIGHTS, _SMALL_INPUTS, _SMALL_GRAPH = 1 << 20, 1 << 16, 1000
_EXTRA_TRIALS = {True: 64, False: 3}
_SIZE_LIMITS = {True: 8, False: 2}
_TELLING_TRIALS = 4
_LOUDEST_IN_FLOAT16 = 64


class Runs:
    def __init__(self, subject: Subject) -> None:
        self.inputs, self.outputs = Spool(subject.scratch), Spool(subject.scratch)
        self.shapes: list[dict[str, list[int]]] = []

    def add(self, inputs: Tensors, outputs: Tensors) -> None:
        self.inputs.append(inputs)
        self.outputs.append(outputs)
        self.shapes.append(_shapes(inputs))


class Trials:
    """The `usual` ones are the samples, or three made-up rounds. The `extra` ones reach what those leave out."""

    def __init__(
        self, subject: Subject, runner: Runner, fixed: Mapping[str, Array], bridges: Sequence[Bridge], title: str
    ) -> None:
        """`title` is what messages call the model."""
        self._subject, self._runner, self._fixed, self._bridges, self._title = subject, runner, fixed, bridges, title
        self.usual, self.extra = Runs(subject), Runs(subject)
        self.flow = Dataflow(subject.model, fixed)
        self.obstacle: str | None = None  # Why there are none.
        self.warnings: list[str] = []
        # Tensors that never varied, or that show nothing of a part of the model, and the free sizes that stayed at 1.
        self.unexercised: list[Value] = []
        self.stuck_sizes: list[str] = []
        self.coarse: list[Value] = []  # Outputs that say little of the scores behind them.
        self.unreached_size: str | None = None  # A size at which only one of two models changes what it does.
        self._failures: list[tuple[dict[str, list[int]], RunError]] = []

    def choose(self, samples: Samples, second: Subject | None) -> None:
        """They also exercise the constants and gates of a second model."""
        try:
            _require_modest_tensors(self._subject)
            if samples:
                self._run_samples(samples)
            else:
                self._run_rounds()
        except Breakdown as error:
            self.obstacle = f"{self._title} does not run: {error}"
            if count := len(self.usual.shapes):
                self.warnings.append(
                    f"Only the first {count} of the inputs were compared. On the next, {self.obstacle}"
                )
        if not self.usual.shapes:
            return
        with contextlib.suppress(Breakdown):
            self._widen_sizes(bool(samples))
            if not samples:
                self._try_special_values(second.model if second else None)
                self._try_size_limits(second.model if second else None)
                self._try_room_for_windows()
            elif all(map(variations.is_dummy, self.usual.inputs)):
                self._try_shapes(self.usual.shapes[:1])
        self._exercise(bool(samples), second)
        self.coarse = [] if samples else [value for value in self._coarse_outputs() if value not in self.unexercised]
        ran = self.usual.shapes + self.extra.shapes
        for shapes, cause in [failure for failure in self._failures if failure[0] not in ran][:1]:
            sizes = ", ".join(f"{name} {sizes}" for name, sizes in list(shapes.items())[:3])
            self.warnings.append(f"{self._title.capitalize()} fails at some sizes, such as {sizes}: {cause}")

    def _run(self, candidate: Tensors) -> tuple[Tensors, Tensors]:
        inputs = _representable(candidate, self._bridges)
        return inputs, self._subject.run(self._runner, inputs)

    def _attempt(self, candidate: Tensors) -> tuple[Tensors, Tensors] | None:
        try:
            return self._run(candidate)
        except Breakdown:
            raise
        except RunError as error:
            self._failures.append((_shapes(candidate), error))
            return None

    def _run_samples(self, samples: Samples) -> None:
        for index, sample in enumerate(samples):
            if (run := self._attempt(sample)) is None:
                raise HoneError(f"{self._title} does not run on {samples.label(index)}: {self._failures[-1][1]}")
            self.usual.add(*run)

    def _run_rounds(self) -> None:
        model = self._subject.model
        have_run = [self._run_first_that_works(candidates) for candidates in rounds(model, self._fixed)]
        if any(have_run) and not all(have_run):  # Other values at the one size that works are still worth a run.
            for has_run, candidates in zip(have_run, rounds(model, self._fixed, self.usual.shapes[0]), strict=True):
                if not has_run:
                    self._run_first_that_works(candidates)
        if self._failures:
            self.obstacle = (
                f"{self._title} runs at no size tried, so pass --sample. At the first: {self._failures[0][1]}"
            )

    def _run_first_that_works(self, candidates: Iterable[Tensors]) -> bool:
        if run := next(filter(None, map(self._attempt, candidates)), None):
            # Noise far above a model's usual inputs can make it overflow, and then every rounding shows.
            quieter = self._attempt(damped(run[0])) if has_blown_up(run[1]) else None
            self.usual.add(*(quieter if quieter and not has_blown_up(quieter[1]) else run))
        return bool(run)

    @functools.cached_property
    def is_small(self) -> bool:
        model, elements = self._subject.model, (sum(map(np.prod, run.values())) for run in self.usual.shapes)
        is_light = len(model.graph) <= _SMALL_GRAPH and weight_bytes(model) <= _SMALL_WEIGHTS
        return is_light and max(elements) <= _SMALL_INPUTS

    def _widen_sizes(self, are_samples: bool) -> None:
        """At size 1 a wrong broadcast or reshape gives the right answer."""
        free = [value for value in required_inputs(self._subject.model) if value.name not in self._fixed]
        roles = {value: role_of(value) for value in free}
        pinned = {(value.name, axis) for value, role in roles.items() for axis in role.pinned_sizes}
        if are_samples and any(role.cache_axis for role in roles.values()):  # A decoder's lengths depend on each other.
            pinned |= {(value.name, axis) for value in free for axis in range(1, len(value.shape or ()))}
        stuck = variations.sizes_stuck_at_one(free, self.usual.shapes)
        stuck = {label: places for label, places in stuck.items() if pinned.isdisjoint(places)}
        if not stuck:
            return
        lengths = variations.other_sizes(self._subject.model) if self.is_small and not are_samples else [2]
        groups = dict.fromkeys([tuple(stuck), *((label,) for label in stuck)])
        for labels, length in itertools.product(groups, lengths):
            if stuck.keys() >= set(labels):
                places = [place for label in labels for place in stuck[label]]
                if run := self._attempt(variations.widened(self.usual.inputs[:3], places, length)):
                    self.extra.add(*run)
                    stuck = {label: places for label, places in stuck.items() if label not in labels}
        self.stuck_sizes = list(stuck)

    def _try_special_values(self, second: ir.Model | None) -> None:
        twins = {value.name: [value] for value in second.graph.inputs} if second else {}
        free = (value for value in required_inputs(self._subject.model) if value.name not in self._fixed)
        roles = {value.name or "": role_of(value, *twins.get(value.name, ())) for value in free}
        shared = (v for v in self._subject.model.graph.inputs if v.name in twins and v.name not in self._fixed)
        defaults = {v.name or "": t.numpy() for v in shared if (t := v.const_value) and t.size == 1}
        candidates = itertools.chain(
            variations.with_special_values(self.usual.inputs, roles),
            variations.with_other_settings(self.usual.inputs, self._fixed, defaults),
        )
        with self._expecting_failures():
            for run in self._sound_runs(itertools.islice(candidates, _EXTRA_TRIALS[self.is_small])):
                self.extra.add(*run)

    def _try_size_limits(self, second: ir.Model | None) -> None:
        """A large model is only run at those that the second one does not share."""
        if not self.is_small and second is None:
            return
        model, start = self._subject.model, self.usual.shapes[0]
        ours = SizeLimits(model, start)
        theirs = SizeLimits(second, start) if second and not self._bridges else ours
        unshared = ours.limits.keys() ^ theirs.limits.keys()
        limits = (ours.limits | theirs.limits).items()
        wanted = sorted(((key not in unshared, limit) for key, limit in limits), key=lambda pair: pair[0])
        tried = [*self.usual.shapes]
        for is_shared, limit in wanted[: _SIZE_LIMITS[self.is_small]]:
            for choices in ours.shapes_at(limit) if self.is_small or not is_shared else ():
                if not ours.are_affordable(choices[0]):
                    self.unreached_size = self.unreached_size or (None if is_shared else str(limit))
                elif choices[0] not in tried:
                    tried.append(choices[0])
                    self._try_shapes(filter(ours.are_affordable, choices))

    def _try_room_for_windows(self) -> None:
        """Strides shrink a small image to one pixel, where a kernel shows only its centre and all pools are alike."""
        sizes = SizeLimits(self._subject.model, self.usual.shapes[0])
        if limit := sizes.room_for_windows(self.usual.shapes + self.extra.shapes):
            self._try_shapes(filter(sizes.are_affordable, next(sizes.shapes_at(limit))))

    def _try_shapes(self, choices: Iterable[dict[str, list[int]]]) -> None:
        """Add a trial of the first of these at which the model runs."""
        candidates = (next(next(rounds(self._subject.model, self._fixed, shapes))) for shapes in choices)
        with self._expecting_failures():
            if run := next(filter(None, map(self._attempt, candidates)), None):
                self.extra.add(*run)

    @contextlib.contextmanager
    def _expecting_failures(self) -> Iterator[None]:
        """Many a limit is where a model is meant to end, so no warning names what fails in here."""
        known = len(self._failures)
        yield
        del self._failures[known:]

    def _sound_runs(self, candidates: Iterable[Tensors]) -> list[tuple[Tensors, Tensors]]:
        """Beyond the inputs for which a model is finite, a rewrite that overflows later is no fault."""
        is_finite = not all(has_blown_up(outputs, np.inf) for outputs in self.usual.outputs)
        runs = filter(None, map(self._attempt, candidates))
        return [run for run in runs if not (is_finite and has_blown_up(run[1], np.inf))]

    def _exercise(self, are_samples: bool, second: Subject | None) -> None:
        model, is_small = self._subject.model, self.is_small
        variety = Variety(itertools.chain(self.usual.outputs, self.extra.outputs), are_samples)
        blank = [v for v in model.graph.outputs if v in self.flow.varying and v.name not in variety.varied]
        ours = Gates(self._subject, self._runner, self.flow, is_small)
        if are_samples or any(_is_all_nan(self.usual.outputs[0][value.name or ""]) for value in blank):
            self.unexercised = list(filter(ours.may_hide_behind, blank))
            return
        gates = [ours, *([Gates(second, self._runner, Dataflow(second.model), is_small)] if second else ())]
        for one, trial in itertools.product(gates, [*self.usual.inputs, *self.extra.inputs]):
            one.note(trial, even_if_open=bool(blank))
        if blank or any(one.are_stuck for one in gates):
            with contextlib.suppress(Breakdown):
                self._try_other_loudness(gates, blank, variety)
        blank = [value for value in blank if value.name not in variety.varied and ours.may_hide_behind(value)]
        self.unexercised = list(dict.fromkeys([*blank, *(end for one in gates for end in one.hiding_places())]))

    def _coarse_outputs(self) -> list[Value]:
        """Labels with nothing beside them, and scores that noise leaves below the tolerance, as a detector's."""
        outputs, run = self._subject.model.graph.outputs, self.usual.outputs[0]
        varying = [value for value in outputs if value in self.flow.varying]
        if all(type(value.type) is ir.TensorType and not is_float(value) for value in varying):
            return varying
        return [value for value in varying if is_float(value) and is_mostly_faint(run[value.name or ""])]

    def _try_other_loudness(self, gates: list[Gates], blank: list[Value], variety: Variety) -> None:
        """Keep the trials that switch a gate or stir a blank output. A first stir may be one element, so a few do."""
        loudest = _LOUDEST_IN_FLOAT16 if any(has_float16(one.subject.model) for one in gates) else np.inf
        candidates = variations.with_other_loudness(self.usual.inputs[:2], self._fixed, self.is_small, loudest)
        runs = self._sound_runs(itertools.islice(candidates, _EXTRA_TRIALS[self.is_small]))
        names = {value.name for value in blank}
        stirring = (
            n for n, (_, outputs) in enumerate(runs) if names & Variety([self.usual.outputs[0], outputs]).varied
        )
        kept = set(itertools.islice(stirring, _TELLING_TRIALS))
        kept.update(number for one in gates for number, (inputs, _) in enumerate(runs) if one.note(inputs))
        for number in sorted(kept):
            self.extra.add(*runs[number])
            variety.note(runs[number][1])


def _is_all_nan(result: Any) -> bool:
    """Such a model is outside its domain, and needs a sample."""
    return any(array.size and array.dtype.kind == "f" and np.isnan(array).all() for array in arrays_in(result))


def _shapes(inputs: Tensors) -> dict[str, list[int]]:
    return {name: list(getattr(data, "shape", ())) for name, data in inputs.items()}


def _require_modest_tensors(subject: Subject) -> None:
    for node in walk(subject.model.graph):
        for value in node.outputs:
            with contextlib.suppress(Unproved, TypeError):
                if byte_size(value) > _LARGEST_TENSOR:
                    raise Breakdown(f"its tensor '{value.name}' would take {byte_size(value) / 1e9:,.0f} GB")


def _representable(inputs: Tensors, bridges: Sequence[Bridge]) -> Tensors:
    """Inputs that lose nothing on the way into their new form, such as floats that lie on a quantization grid."""
    inputs = dict(inputs)
    own = [bridge for bridge in bridges if bridge.is_input and bridge.name in inputs]
    for bridge in own:
        inputs[bridge.name] = bridge.to_new(inputs[bridge.name])
    for bridge in reversed(own):
        inputs[bridge.name] = np.asarray(bridge.to_old(inputs[bridge.name]), order="C")
    return inputs
