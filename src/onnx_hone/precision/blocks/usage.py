"""What the samples show of each weight: the rows that meet it, and how much of its error reaches the outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.graph.nodes import attribute, operand
from onnx_hone.precision.blocks.weights import Weight
from onnx_hone.precision.observing.rows import Rows
from onnx_hone.precision.observing.trace import backwards
from onnx_hone.precision.products import Product
from onnx_hone.precision.study import Study, spread

_MOST_SAMPLES = 128


class Usage:
    """Nothing is seen of a node in a subgraph."""

    def __init__(self) -> None:
        self.is_observed = False
        self.rows: dict[Node, Rows] = {}
        # For a lookup, the sum of its result's squared gradients in one run.
        self.powers: defaultdict[Node, float] = defaultdict(float)

    def observe(self, model: ir.Model, weights: Sequence[Weight], study: Study, folder: Path) -> None:
        """The rows are kept in the folder."""
        graph, rng, chosen = model.graph, np.random.default_rng(0), spread(study.calibration, _MOST_SAMPLES)
        self.is_observed = True
        lookups = {node for weight in weights for node in weight.lookups}
        for number, node in enumerate(node for weight in weights for node in weight.products):
            if node.graph is graph and not attribute(node, "transA", 0):
                product = Product(node, operand(node, 1), 0 if attribute(node, "transB", 0) else 1, 1)
                self.rows[node] = Rows(product, folder / f"rows{number}", len(chosen))
        for index, run in study.recordings(model, chosen, "Calibrating"):
            run.widens_float16 = True  # The squares in a gradient would overflow.
            for step in backwards(graph, run, study.seeds(graph, index, run, rng), rng):
                node, gradient = step.node, step.outputs[0]
                if gradient is not None and node in lookups:
                    self.powers[node] += float(np.square(gradient, dtype=np.float64).sum()) / len(chosen)
                elif gradient is not None and gradient.size and node in self.rows:
                    self.rows[node].add(run[node.inputs[0]], gradient, rng)

    def rows_of(self, weight: Weight) -> list[Rows]:
        return [rows for node in weight.products if (rows := self.rows.get(node)) and len(rows.importance)]
