"""What counts in a model's results: each output, each part of a joined one, and no row that belongs to padding."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.analysis.match import made_by
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import Array, fixed, is_constant, is_float, maybe_shape, shape
from onnx_hone.graph.kinds import RESHAPES, UNARY
from onnx_hone.graph.nodes import axis_of, inputs, op, operand, permutation
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.running.runner import Tensors

_MOST_PARTS = 8


@dataclass(frozen=True)
class Part:
    """An output, or the stretch of it that one input of a Concat fills."""

    output: str
    axis: int = 0
    stretch: tuple[int, int] | None = None
    is_logits: bool = False

    @property
    def name(self) -> str:
        if self.stretch is None:
            return self.output
        return f"{self.output}[{':, ' * self.axis}{self.stretch[0]}:{self.stretch[1]}]"

    @property
    def index(self) -> tuple[slice, ...]:
        return () if self.stretch is None else (*[slice(None)] * self.axis, slice(*self.stretch))


def parts_of(graph: ir.Graph) -> list[Part]:
    """Each output, followed by its parts."""
    found = []
    for value in graph.outputs:
        found.append(Part(value.name or "", is_logits=is_float(value) and _is_logits(value)))
        with contextlib.suppress(Unproved):
            found += list(_joined_parts(value))
    return found


def _joined_parts(output: Value) -> Iterator[Part]:
    value, axes = output, list(range(len(shape(output))))
    while node := made_by(value, "Transpose", *UNARY):
        if op(node) == "Transpose":
            axes = [permutation(node)[axis] for axis in axes]
        value = operand(node)
    concat = made_by(value, "Concat")
    if concat is not None and is_float(output):
        require(1 < len(concat.inputs) <= _MOST_PARTS, "it has too many parts to list")
        lengths = fixed([shape(part)[axis_of(concat)] for part in concat.inputs])
        for stretch in itertools.pairwise([0, *itertools.accumulate(lengths)]):
            yield Part(output.name or "", axes.index(axis_of(concat)), stretch)


def _is_logits(value: Value) -> bool:
    """Whether its last axis lists choices: it comes from a product or a Softmax, and is no image."""
    sizes = maybe_shape(value)
    if not sizes or len(sizes) > 3 or sizes[-1] == 1:
        return False
    while node := made_by(value, *RESHAPES, "Add", "Div", "GlobalAveragePool", "Identity", "Mul", "Transpose"):
        computed = [source for source in inputs(node) if is_float(source) and not is_constant(source)]
        if len(computed) != 1:
            return False
        (value,) = computed
    last = op(value.producer())
    return last in ("Gemm", "LogSoftmax", "MatMul", "Softmax") or (last == "Conv" and len(sizes) < 3)


@dataclass(frozen=True)
class Padding:
    """Where this input has this value, attention hides the token."""

    input: str
    value: int

    @staticmethod
    def candidates(sample: Tensors) -> list[Padding]:
        """Each way to read an input of [batch, token] that has both 0 and 1, and nothing else."""
        matrices = {name: array for name, array in sample.items() if getattr(array, "ndim", 0) == 2}
        flags = [name for name, array in matrices.items() if np.unique(array).tolist() == [0, 1]]
        return [Padding(name, value) for name in flags for value in (0, 1)]

    def is_seen_in(self, graph: ir.Graph, run: Recording, sample: Tensors) -> bool:
        """Whether these are just the tokens that some Softmax hides from every query."""
        for node in graph:
            if op(node) == "Softmax" and len(run.shape(node.inputs[0])) >= 3:
                hidden = run[node.inputs[0]] < HIDDEN
                if np.array_equal(hidden.all(tuple(range(1, hidden.ndim - 1))), sample[self.input] == self.value):
                    return True
        return False

    def real_rows(self, sample: Tensors, output: Array) -> Array | None:
        """Which of [batch, token] are no padding, if the output has a row for each."""
        mask = sample[self.input]
        return mask != self.value if output.shape[:2] == mask.shape else None
