"""One pass over the samples, which gathers all that choosing ranges and rounding weights need."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import attribute, op
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.observing.histogram import Histogram
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.rows import Rows
from onnx_hone.precision.observing.trace import Step, backwards
from onnx_hone.precision.products import products_of
from onnx_hone.precision.study import Study, spread

_MOST_TRACED = 128  # The estimates gain little from more. The extremes are taken from every sample.


class Calibration:
    def __init__(
        self, model: ir.Model, study: Study, folder: Path, watch: Callable[[Step, Recording], None] = lambda *_: None
    ) -> None:
        """The rows are kept in the folder. `watch` sees each step of each walk backwards."""
        graph, rng = model.graph, np.random.default_rng(0)
        traced = set(spread(study.calibration, _MOST_TRACED))
        self.products = products_of(graph)
        self.rows = {
            node: Rows(product, folder / f"rows{number}", len(traced), with_gradients=True)
            for number, (node, product) in enumerate(self.products.items())
        }
        # A histogram's readers are nodes, and None for the graph's outputs.
        self.histograms: defaultdict[Value, Histogram] = defaultdict(Histogram)
        # For a node's constant input, the sum of its squared gradients in one run.
        self.constant_powers: defaultdict[tuple[Node, int], float] = defaultdict(float)
        # For each Softmax, the least of its rows' greatest scores.
        self.least_peaks: dict[Node, float] = {}
        # For each MatMul and Gemm, how many terms a sum has.
        self.depths: dict[Node, int] = {}
        self._traced = len(traced)
        values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
        for index, run in study.recordings(model, study.calibration, "Calibrating"):
            for value in values:
                if value.dtype == DataType.FLOAT and value in run and not is_constant(value):
                    self.histograms[value].add_extremes(run[value])
            if index in traced:
                seeds = study.seeds(graph, index, run, rng)
                for value in seeds.keys() & self.histograms.keys():
                    self.histograms[value].add_gradient(None, run[value], seeds[value])
                for step in backwards(graph, run, seeds, rng):
                    self._note(step, run, rng)
                    watch(step, run)

    def _note(self, step: Step, run: Recording, rng: np.random.Generator) -> None:
        node = step.node
        for index, gradient in step.inputs.items():
            value = node.inputs[index]
            if value is not None and value in self.histograms:
                self.histograms[value].add_gradient(node, run[value], gradient)
            else:
                self.constant_powers[node, index] += float(np.square(gradient, dtype=np.float64).sum()) / self._traced
        if node in self.rows and step.outputs[0] is not None:
            self.rows[node].add(run[node.inputs[0]], step.outputs[0], rng)
        if op(node) in ("Gemm", "MatMul"):
            self.depths[node] = run.shape(node.inputs[0])[-1]
        if op(node) == "Softmax":
            peaks = run[node.inputs[0]].max(attribute(node, "axis"), initial=-math.inf)
            self.least_peaks[node] = float(
                peaks.min(initial=self.least_peaks.get(node, math.inf), where=peaks > HIDDEN)
            )
