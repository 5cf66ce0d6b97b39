"""Compare the inner tensors that two models both name, to find where they part."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph.nodes import inputs
from onnx_hone.shapes.facts import byte_size, is_constant
from onnx_hone.verification.baseline import Baseline
from onnx_hone.verification.compare import Difference, differences
from onnx_hone.verification.copies import show_only
from onnx_hone.verification.subject import Subject

_BYTES_AT_ONCE = 1 << 28
_UNKNOWN_BYTES = 1 << 19


@dataclass
class InnerTensor:
    node: Node
    difference: Difference
    # The share of noise in this tensor, less the largest share among the tensors that it is computed from.
    added_noise: float


def inner_tensors(baseline: Baseline, other: Subject) -> Iterator[InnerTensor]:
    """In the order in which the baseline computes them. They are run in batches, so stop as soon as you can."""
    theirs = {value.name: value for node in other.model.graph for value in node.outputs if _is_comparable(value)}
    nodes = list(baseline.subject.model.graph)
    shared = [value for node in nodes for value in node.outputs if _is_comparable(value) and value.name in theirs]
    batches = _batches([value for value in shared if value.type == theirs[value.name].type])
    measured: dict[str, Difference] = {}
    noise: dict[Value, float] = {}
    batch = next(batches)
    for node in nodes:
        inherited = max((noise.get(value, 0.0) for value in inputs(node)), default=0.0)
        for value in node.outputs:
            if batch and value.name == batch[0]:
                measured, batch = _measure(baseline, other, batch), next(batches, [])
            difference = measured.get(value.name or "")
            if difference is None:
                noise[value] = inherited
            else:
                noise[value] = 10 ** (-max(difference.decibels, 0) / 10)
                yield InnerTensor(node, difference, noise[value] - inherited)


def _is_comparable(value: Value) -> bool:
    return bool(value.name and type(value.type) is ir.TensorType and value.dtype) and not is_constant(value)


def _batches(values: list[Value]) -> Iterator[list[str]]:
    batch, total = [], 0
    for value in values:
        size = _UNKNOWN_BYTES
        with contextlib.suppress(Unproved):
            size = byte_size(value)
        batch.append(value.name or "")
        total += size
        if total >= _BYTES_AT_ONCE:
            yield batch
            batch, total = [], 0
    yield batch


def _measure(baseline: Baseline, other: Subject, names: list[str]) -> dict[str, Difference]:
    results = []
    for subject in (baseline.subject, other):
        shown = subject.altered(functools.partial(show_only, names=names))
        results.append(shown.run_all(baseline.runner, baseline.trials))
        shown.discard(baseline.runner)
    return {difference.name: difference for difference in differences(*results)}
