"""Which weights and activations of any tool's QDQ model cost the most accuracy.

Each rounding is applied by itself to the float model's tensors, and the gradients say what reaches the outputs. So a
place is blamed for its own error, and not for the errors that pass through it.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.quantization import Quantization, real_constant
from onnx_hone.analysis.units import dequantizer, has_same_parameters, keeps_parameters
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.facts import Array, constant, is_constant
from onnx_hone.graph.nodes import DQ, Q, inputs, op, operand
from onnx_hone.options import Options
from onnx_hone.precision import summary
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.trace import Step, backwards
from onnx_hone.precision.study import Study, spread
from onnx_hone.rewrite.journal import Journal
from onnx_hone.running.runner import Tensors

_MOST_SAMPLES = 8
# A weight that is further from the float one, relative to its size, has been rescaled and not just rounded.
_FURTHEST_ROUNDING = 0.5


def blame(
    float_model: ir.Model, quantized: ir.Model, trials: Sequence[Tensors], options: Options, journal: Journal
) -> dict[str, Any] | None:
    """The report's section, or None if no Q or DQ has a counterpart in the float model."""
    graph, rng = float_model.graph, np.random.default_rng(0)
    roundings = _Roundings(graph, quantized.graph)
    if not roundings.activations and not roundings.weights:
        return None
    study = Study(float_model, trials, lambda index: f"input {index + 1}", options, journal)
    noises: defaultdict[tuple[Node, str, str], float] = defaultdict(float)
    for index, run in study.recordings(float_model, spread(range(len(trials)), _MOST_SAMPLES), "Ranking the places"):
        for step in backwards(graph, run, study.seeds(graph, index, run, rng), rng):
            for kind, code_type, gradient, error in roundings.errors(step, run):
                with np.errstate(all="ignore"):
                    effects = np.nan_to_num(gradient * error, posinf=0, neginf=0)
                noises[step.node, kind, code_type.name.lower()] += np.square(effects, dtype=np.float64).sum()
    losses = [summary.Loss(*place, float(noise)) for place, noise in noises.items()]
    return {
        "costliest": summary.costliest(losses),
        "weights_share": summary.weights_share(losses),
        "unmatched": roundings.unmatched,
    }


def advice(found: dict[str, Any], float_model: str, quantized: ir.Model, options: Options) -> str:
    """The command that does better."""
    kinds = {node.outputs[0].dtype for node in quantized.graph if op(node) == Q}
    is_wide = any(kind is not None and kind.bitwidth == 16 for kind in kinds)
    is_of_weights = found["weights_share"] > 0.5
    remedy = "rounds the weights with error feedback" if is_of_weights else "chooses each range for the least error"
    flags = "w8a16" if is_wide else "int8 --min-db 25"
    samples = options.samples[0] if len(options.samples) == 1 and isinstance(options.samples[0], str) else "FOLDER"
    command = f"onnx-hone optimize {float_model} OUT.onnx --precision {flags} --sample {samples}"
    return f"This {remedy}, with --target for your device: {command}"


class _Roundings:
    """The quantized model's Qs and quantized constants, found by name in the float graph."""

    def __init__(self, graph: ir.Graph, quantized: ir.Graph) -> None:
        self.activations: dict[Value, list[Quantization]] = {}
        self.weights: dict[Node, dict[int, Value]] = {}
        self.unmatched = 0
        self._values = {value.name: value for node in graph for value in (*inputs(node), *node.outputs)}
        self._nodes = {node.name: node for node in graph if node.name}
        for node in quantized:
            try:
                if op(node) == Q and not is_constant(node.inputs[0]):
                    self._match_activation(node)
                elif stored := {index: value for index, value in enumerate(node.inputs) if value and _codes(value)}:
                    self._match_weights(node, stored)
            except Unproved:
                self.unmatched += 1

    def _counterpart(self, value: Value) -> Value:
        """A quantizer leaves the name on one side of its pair."""
        behind = (dq for q in value.consumers() if op(q) == Q for dq in q.successors() if op(dq) == DQ)
        for candidate in (value, *(dq.outputs[0] for dq in behind)):
            if candidate.name in self._values:
                return self._values[candidate.name]
        raise Unproved("the float model has no tensor of this name")

    def _match_activation(self, q: Node) -> None:
        mover = operand(q).producer()
        source = dequantizer(mover.inputs[0]) if mover is not None and keeps_parameters(mover) else None
        if source is None or not has_same_parameters(source, q):  # Else it rounds nothing.
            quantization = Quantization.of(q)
            self.activations.setdefault(self._counterpart(operand(q)), []).append(quantization)

    def _match_weights(self, node: Node, stored: dict[int, Value]) -> None:
        original = self._nodes.get(node.name or "") or self._counterpart(node.outputs[0]).producer()
        require(original and op(original) == op(node) and len(original.inputs) == len(node.inputs), "it was rewritten")
        assert original is not None
        for index, value in stored.items():
            exact, rounded = constant(original.inputs[index]).astype(np.float64), _numbers(value)
            require(exact.shape == rounded.shape, "its constant has another shape")
            is_near = np.linalg.norm(exact - rounded) <= _FURTHEST_ROUNDING * np.linalg.norm(exact)
            require(is_near or index != min(stored), "its weight was rescaled")
        self.weights[original] = stored

    def errors(self, step: Step, run: Recording) -> Iterator[tuple[str, DataType, Array, Array]]:
        """The kind and type of each rounding at this node, with a gradient and the error that meets it."""
        node = step.node
        given = [(node.inputs[i], found) for i, found in step.inputs.items() if operand(node, i).producer() is None]
        for value, gradient in (*zip(node.outputs, step.outputs, strict=True), *given):
            if value is None or gradient is None:
                continue
            for grid in self.activations.get(value, ()):
                with np.errstate(all="ignore"):
                    error = grid.to_values(grid.to_codes(run[value])) - run[value]
                yield "activations", grid.code_type, gradient, error
        if node in self.weights and step.outputs[0] is not None:
            stored = self.weights[node]
            operands = [_numbers(stored[i]) if i in stored else run[x] for i, x in enumerate(node.inputs) if x]
            code_type = Quantization.of(stored[min(stored)].producer()).code_type
            with contextlib.suppress(Unproved):
                yield "weights", code_type, step.outputs[0], run_node(node, operands)[0] - run[node.outputs[0]]


def _codes(value: Value) -> Value | None:
    """What a DQ reads, if that is a constant, or the Q of one."""
    dq = dequantizer(value)
    q = dq and made_by(dq.inputs[0], Q)
    return operand(dq) if dq is not None and is_constant((q or dq).inputs[0]) else None


def _numbers(value: Value) -> Array:
    if (found := attempt(real_constant, value)) is not None:
        return found
    q = made_by(_codes(value), Q)
    assert q is not None
    return Quantization.of(value.producer()).to_values(Quantization.of(q).to_codes(constant(q.inputs[0])))
