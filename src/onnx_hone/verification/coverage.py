"""Tell which parts of a model its inputs have not exercised: outputs that never change, and gates that never switch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Container, Iterable

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.graph.facts import Array, is_constant, is_float
from onnx_hone.graph.kinds import COMPARISONS, MOVEMENT, names
from onnx_hone.graph.nodes import inputs, maybe_input, op, operand, reads
from onnx_hone.running.compare import arrays_in
from onnx_hone.running.runner import RunError, Runner, Tensors
from onnx_hone.running.subject import Subject
from onnx_hone.verification.dataflow import SELECTIONS, Dataflow
from onnx_hone.verification.inner import inner_values, showing

# A clamp can raise an element, leave it or lower it. A condition is false or true, and a selection empty or not.
_RAISED, _KEPT, _LOWERED = 1, 0, -1
# These have no threshold and never saturate. What they make constant on random inputs is constant on all.
_HIDE_NOTHING = MOVEMENT | names("""
    Add AveragePool BatchNormalization Concat Conv ConvTranspose Einsum Gemm GlobalAveragePool InstanceNormalization
    LayerNormalization MatMul Mean Mul Neg Pad ReduceMean ReduceSum Sub Sum
""")  # fmt: skip


class Variety:
    """Which tensors have shown more than one result. One that only repeats itself along an axis has not."""

    def __init__(self, runs: Iterable[Tensors] = (), within_runs: bool = False) -> None:
        """With `within_runs` any result counts unless it is empty or one number many times, as suits few samples."""
        self.varied: set[str] = set()
        self._within_runs = within_runs
        self._first: dict[str, list[Array]] = {}
        for run in runs:
            if self._first and self.varied.issuperset(run):
                break
            self.note(run)

    @property
    def seen(self) -> Container[str]:
        return self._first

    def note(self, run: Tensors) -> None:
        for name in run.keys() - self.varied:
            arrays = [array for array in arrays_in(run[name]) if array.size]
            cores = [_core(array) for array in arrays]
            first = self._first.setdefault(name, cores)
            is_telling = self._within_runs and any(
                c.size > 1 or a.size == 1 for a, c in zip(arrays, cores, strict=True)
            )
            if is_telling or len(first) != len(cores) or not all(map(_are_equal, first, cores)):
                self.varied.add(name)


def _core(array: Array) -> Array:
    for axis in range(array.ndim):
        first, last = (array[(slice(None),) * axis + (end,)] for end in (slice(1), slice(-1, None)))
        if _are_equal(first, last) and _are_equal(np.broadcast_to(first, array.shape), array):
            array = first
    return array


def _are_equal(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    a, b = first.flat[-1], second.flat[-1]  # Most pairs differ there already.
    return bool(a == b or a != a) and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


class Gates:
    """Conditions, selections and clamps on the inputs' values. Watching takes a run of its own for each trial."""

    def __init__(self, subject: Subject, runner: Runner, flow: Dataflow, watches_all: bool) -> None:
        """Without `watches_all` only Ifs and selections are watched, which few large models have."""
        self.subject, self._runner, self._flow, self._watches_all = subject, runner, flow, watches_all
        nodes = (node for node in subject.model.graph if watches_all or op(node) in ("If", "NonMaxSuppression"))
        self._missing = {node: states for node in nodes if (states := self._states_of(node))}
        self._variety = Variety()

    @property
    def are_stuck(self) -> bool:
        return any(self._missing.values())

    def note(self, trial: Tensors, even_if_open: bool = False) -> bool:
        """Whether the trial puts a gate in a state in which it has not been."""
        if not self.are_stuck and not (self._watches_all and even_if_open):
            return False
        try:
            tensors = trial | self._watcher.run(self._runner, trial)
        except RunError:
            return False
        self._variety.note(tensors)
        count = sum(map(len, self._missing.values()))
        for node, states in self._missing.items():
            with contextlib.suppress(KeyError):
                states.difference_update(_states_in(node, tensors) if states else ())
        return sum(map(len, self._missing.values())) < count

    def may_hide_behind(self, end: Value) -> bool:
        """Whether a tensor that never varied might do so on other inputs."""
        pending, seen, ranges = [end], {end}, Ranges()
        while pending:
            value = pending.pop()
            if (node := value.producer()) is None or value.name in self._variety.varied or not ranges.of(value).width:
                continue
            sources = [source for source in reads(node) if source in self._flow.varying]
            if op(node) not in _HIDE_NOTHING and not all(map(self._is_blank, sources)):
                return True
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return False

    def hiding_places(self) -> list[Value]:
        """The first tensors behind each stuck gate that vary again. They show nothing of what the gate holds back."""
        found: list[Value] = []
        blank: set[Value] = set()
        for node in self.subject.model.graph:
            missing = self._missing.get(node, set())
            if missing and op(node) == "If":
                found += node.outputs
            elif missing or not blank.isdisjoint(reads(node)):
                constant = [value for value in node.outputs if self._is_blank(value)]
                if not blank.isdisjoint(reads(node)):
                    found += [value for value in node.outputs if value not in constant or value.is_graph_output()]
                blank.update(constant)
        return [value for value in found if value.name]

    def _is_blank(self, value: Value) -> bool:
        return value.name in self._variety.seen and value.name not in self._variety.varied

    def _states_of(self, node: Node) -> set[int]:
        name, varying = op(node), [value for value in inputs(node) if value in self._flow.varying]
        if not varying:
            return set()
        if name == "If" or (name in COMPARISONS and node.inputs[0] is not node.inputs[1]):
            return {False, True}
        if name in SELECTIONS:
            return {True}
        if varying != inputs(node)[:1] or not is_float(varying[0]) or not all(map(is_constant, inputs(node)[1:])):
            return set()
        if name == "Clip":
            ends = (("min", _RAISED), ("max", _LOWERED))
            return {_KEPT, *(state for end, state in ends if end in node.attributes or maybe_input(node, end))}
        return {"Relu": {_KEPT, _RAISED}, "Max": {_KEPT, _RAISED}, "Min": {_KEPT, _LOWERED}}.get(name, set())

    @functools.cached_property
    def _watched(self) -> dict[str | None, None]:
        needed = {value for node in self._missing for value in _evidence(node)}
        values = (value for value in inner_values(self.subject.model) if value in self._flow.varying)
        return dict.fromkeys(value.name for value in values if self._watches_all or value in needed)

    @functools.cached_property
    def _watcher(self) -> Subject:
        return showing(self.subject, filter(None, self._watched)) if self._watched else self.subject


def _evidence(node: Node) -> list[Value]:
    if op(node) == "If":
        return [operand(node)]
    return [node.outputs[0]] if op(node) in COMPARISONS or op(node) in SELECTIONS else [node.outputs[0], operand(node)]


def _states_in(node: Node, tensors: Tensors) -> list[int]:
    result, *operands = (tensors[value.name or ""] for value in _evidence(node))
    if op(node) in SELECTIONS:
        return [result.size > 0]
    if not operands:
        return [state for state in (False, True) if (result == state).any()]
    tests = ((_RAISED, np.greater), (_KEPT, np.equal), (_LOWERED, np.less))
    return [state for state, test in tests if test(result, operands[0]).any()]
