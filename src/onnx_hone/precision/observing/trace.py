"""Walk a recorded run backwards, with the gradient of a random projection of its outputs.

The projection is scaled by the outputs' energy. So for a small error e in a tensor with gradient g, the mean of
(g . e)^2 is the noise that e adds to the outputs, as a share of their signal. One walk gives that for all tensors at
once, where measuring would take a run for each.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.facts import Array, is_constant, is_float
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import op
from onnx_hone.precision.observing.fused_gradients import Gradients
from onnx_hone.precision.observing.gradients import STEEPEST, captured_gradients, input_gradients
from onnx_hone.precision.observing.recorder import Recording

# What these decide has no gradient, but must be right.
_DECIDING = names("ArgMax ArgMin Greater GreaterOrEqual Less LessOrEqual TopK")


@dataclass(frozen=True)
class Step:
    node: Node
    outputs: Gradients
    inputs: dict[int, Array]  # By position. It lacks those on which no output depends.


def backwards(
    graph: ir.Graph, run: Recording, seeds: Mapping[Value, Array], rng: np.random.Generator
) -> Iterator[Step]:
    """A step for each node, the last one first. `seeds` has the gradients of the graph's outputs."""
    pending = dict(seeds)
    for node in reversed(graph):
        outputs = [pending.pop(value, None) for value in node.outputs]
        found, captured = {}, {}
        if any(gradient is not None for gradient in outputs):
            found = input_gradients(node, outputs, run, rng)
            captured = captured_gradients(node, outputs, run, rng)
        elif op(node) in _DECIDING:
            computed = {index: x for index, x in enumerate(node.inputs) if is_float(x) and not is_constant(x)}
            found = {index: projection(run[x], rng) for index, x in computed.items()}
        for value, gradient in [*((node.inputs[index], found[index]) for index in found), *captured.items()]:
            if value is not None and value.producer() is not None and not is_constant(value):
                pending[value] = pending[value] + gradient if value in pending else gradient
        yield Step(node, outputs, found)


def projection(signal: Array, rng: np.random.Generator, energy: float | None = None) -> Array:
    """Random signs, in units of the root of the energy, which is the signal's own unless given."""
    energy = float(np.square(signal, dtype=np.float64).sum()) if energy is None else energy
    size = min(energy**-0.5, STEEPEST) if 0 < energy < np.inf else 0
    return rng.choice(np.array([-size, size], np.float32), signal.shape)
