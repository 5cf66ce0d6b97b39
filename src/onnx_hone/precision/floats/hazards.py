"""The nodes that must stay in float32, each with the reason."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.divisors import operand_with_pole
from onnx_hone.analysis.match import fill
from onnx_hone.analysis.ranges import Range, Ranges
from onnx_hone.errors import attempt
from onnx_hone.graph.facts import FLOAT16_MAX, constant, is_constant, is_float, maybe_shape, size
from onnx_hone.graph.kinds import COMPARISONS, ELEMENTWISE, MOVEMENT, REDUCTIONS, names
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.precision.floats.extremes import Extremes, finite_range
from onnx_hone.precision.floats.slots import HALF, Slots, is_float32
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rules.algebra.patterns.norms import norm
from onnx_hone.rules.algebra.patterns.view import PLAIN

LARGEST = 2.0**14  # A quarter of float16's range, which leaves room for other inputs than those seen.
SMALLEST = float(HALF.tiny)  # Below it digits are lost, and some GPUs give 0.
_LARGEST_COUNT = 2048  # Up to here float16 holds every integer.
_LARGEST_ANGLE = 16  # Up to here an angle is within half a degree.

_GROWING = names("Cosh CumSum Exp Pow ReduceL1 ReduceLogSumExp ReduceProd ReduceSum ReduceSumSquare Sinh")
_KEEP_SIZE = MOVEMENT | REDUCTIONS | names("Abs Add Cast Clip Concat Max Min Mul Neg Pad Sub Sum Trilu Where")
_KEEP_SMALLNESS = MOVEMENT | REDUCTIONS | names("Abs Cast Clip Max Neg Sqrt")
_ON_COUNTS = ELEMENTWISE | MOVEMENT | REDUCTIONS | names("Concat CumSum MatMul")
_TAKE_BOUNDS = COMPARISONS | names("Clip Max Min")  # To these, a bound that becomes infinity means the same.
_PRODUCTS = names("Conv ConvTranspose Einsum Gemm MatMul")


def hazards(slots: Mapping[Node, Slots], extremes: Extremes, masks: set[Value], g: Editor) -> dict[Node, str]:
    """`masks` are values that may hold any negative number, whatever the runs showed."""
    search = _Search(slots, extremes, masks, g)
    found: dict[Node, str] = {}
    for find in (search.norms, search.out_of_range, search.steps, search.counts, search.angles, search.divisors):
        for node, reason in find():
            if node in slots:
                found.setdefault(node, reason)
    return found


_Found = Iterator[tuple[Node, str]]


class _Search:
    def __init__(self, slots: Mapping[Node, Slots], extremes: Extremes, masks: set[Value], g: Editor) -> None:
        self._slots, self._extremes, self._masks, self._g = slots, extremes, masks, g
        self._nodes, self._proved = g.begin_sweep(), Ranges()
        self._trusted = Ranges(extremes.ranges) if extremes.are_real else self._proved
        self._constant_range = functools.cache(lambda value: finite_range(constant(value)) or Range(0, 0))

    def norms(self) -> _Found:
        """Runtimes fuse a spelled-out normalization only if no Cast lies inside it."""
        for anchor in self._slots:
            if op(anchor) in ("Sqrt", "Pow") and (match := attempt(PLAIN.first_match, anchor, norm)):
                last, found = match
                for node in _leading_to(last.outputs[0], functools.partial(operator.is_not, found.x)):
                    yield node, "it is part of a spelled-out normalization, whose squares may overflow or vanish"

    def out_of_range(self) -> _Found:
        unbounded, unseen = set(self._masks), set[Value]()
        for node in self._nodes:
            if self._is_idle_mask(node) or (op(node) in _KEEP_SIZE and not unseen.isdisjoint(node.inputs)):
                unseen.update(value for value in node.outputs if self._proved.of(value).magnitude > LARGEST)
            if (
                op(node) in _GROWING
                or _is_square(node)
                or (op(node) in _KEEP_SIZE and self._passes_on(node, unbounded))
            ):
                unbounded.update(value for value in node.outputs if self._trusted.of(value).magnitude > LARGEST)
            if not self._extremes.fitted.isdisjoint(node.outputs):
                unbounded.difference_update(node.outputs)
                unseen.difference_update(node.outputs)
            if node not in self._slots:
                continue
            if self._extremes.inner_peaks.get(node, 0) > LARGEST:
                yield node, "the scores or the squares inside it would overflow"
            if op(node) == "ConstantOfShape" and _misfit(abs(fill(node.outputs[0])), FLOAT16_MAX):
                yield node, "its constant does not fit"
            for value in self._slots[node].values(node):
                if reason := self._constant_hazard(value, node) if is_constant(value) else self._hazard(value):
                    yield node, reason
                elif value in unbounded or value in unseen:
                    yield node, "a tensor may overflow, and no sample or proof says that it does not"

    def steps(self) -> _Found:
        for node, slots in self._slots.items():
            if not all(self._g.may_round(value) for value in slots.values(node) if not is_constant(value)):
                yield node, "its result reaches a step, such as a Floor, where the last bit matters"

    def counts(self) -> _Found:
        """Arithmetic on positions and lengths, which grow beyond any sample. It ends where they are proved small."""
        large: set[Value] = set()
        for node in self._nodes:
            computed = [value for value in inputs(node) if is_float(value) and not is_constant(value)]
            if (op(node) in _ON_COUNTS and large.issuperset(computed)) if computed else op(node) in ("Cast", "Range"):
                made = [v for v in filter(is_float32, node.outputs) if self._proved.of(v).magnitude > _LARGEST_COUNT]
                large.update(made)
                if made or computed:
                    yield node, "it computes on integers that may be too large to be exact"

    def angles(self) -> _Found:
        def is_large(value: Value) -> bool:
            return self._trusted.of(value).magnitude > _LARGEST_ANGLE

        def leads_on(value: Value) -> bool:
            """Not into a sum of two tensors, which may be a residual stream."""
            node = value.producer()
            return is_large(value) and (op(node) in ("Concat", "Mul") or _keeps_smallness(node) or _is_outer(node))

        for wave in self._slots:
            if op(wave) in ("Sin", "Cos", "Tan") and is_large(operand(wave)):
                for node in (wave, *_leading_to(operand(wave), leads_on)):
                    yield node, "it computes an angle, of which too few digits would be left"

    def divisors(self) -> _Found:
        """A guard such as + 1e-9 acts only on inputs that samples rarely hold, so only a proof counts."""
        for reader in self._slots:
            divisor = operand_with_pole(reader)
            if divisor is None or is_constant(divisor) or abs(self._proved.of(divisor)).low >= SMALLEST:
                continue
            passing = _leading_to(divisor, lambda value: _keeps_smallness(value.producer()))
            sources = [value.producer() for value in (divisor, *(v for node in passing for v in inputs(node)))]
            for node in (reader, *passing, *(source for source in sources if source and op(source) not in _PRODUCTS)):
                yield node, "a divisor, or the argument of a logarithm, might vanish"

    def _is_idle_mask(self, node: Node) -> bool:
        """Whether it puts in a huge constant, as for padding, though it did so on no sample."""
        seen = self._extremes.ranges.get(node.outputs[0])
        if seen is None or op(node) not in ("Mul", "Where") or not self._passes_on(node, set()):
            return False
        return seen.magnitude <= (LARGEST if op(node) == "Where" else 0)

    def _passes_on(self, node: Node, unbounded: set[Value]) -> bool:
        """Whether it reads a tensor that may be too large, or a constant that is."""
        small = (value for value in inputs(node) if is_float32(value) and is_constant(value) and size(value) == 1)
        is_huge = op(node) not in _TAKE_BOUNDS and any(self._constant_range(v).magnitude > LARGEST for v in small)
        return is_huge or not unbounded.isdisjoint(node.inputs)

    def _hazard(self, value: Value) -> str | None:
        seen = self._extremes.ranges.get(value)
        misfit = seen and _misfit(seen.magnitude, LARGEST)
        return f"a tensor would {misfit}" if misfit else None

    def _constant_hazard(self, value: Value, reader: Node) -> str | None:
        largest = math.inf if op(reader) in _TAKE_BOUNDS else FLOAT16_MAX
        misfit = _misfit(self._constant_range(value).magnitude, largest)
        is_variance = op(reader) == "BatchNormalization" and value is reader.inputs[4]
        if (is_variance or value is operand_with_pole(reader)) and (np.abs(constant(value)) < SMALLEST).any():
            misfit = "vanish"
        return f"a constant would {misfit}" if misfit else None


def _misfit(magnitude: float, largest: float) -> str | None:
    return "overflow" if largest < magnitude < math.inf else "vanish" if 0 < magnitude < SMALLEST else None


def _is_square(node: Node) -> bool:
    return op(node) == "Mul" and node.inputs[0] is node.inputs[1]


def _is_outer(node: Node | None) -> bool:
    """Whether it is a MatMul without a sum, as of positions and frequencies."""
    return node is not None and op(node) == "MatMul" and (maybe_shape(operand(node)) or ())[-1:] == (1,)


def _keeps_smallness(node: Node | None) -> bool:
    """Whether its result is small only if its input is."""
    is_affine = op(node) in ("Add", "Div", "Mul") and node is not None and any(map(is_constant, node.inputs))
    return is_affine or op(node) in _KEEP_SMALLNESS


def _leading_to(result: Value, follows: Callable[[Value], bool]) -> list[Node]:
    """The producers of this float tensor and of those before it, as far as they pass the test."""
    found: dict[Node, None] = {}
    pending = [result]
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is not None and node not in found and is_float(value) and follows(value):
            found[node] = None
            pending += inputs(node)
    return list(found)
