"""Try choices on copies of the model, until one meets `--min-db`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import quantized_constant
from onnx_hone.errors import HoneError, require
from onnx_hone.graph.facts import dtype, static_shape
from onnx_hone.graph.nodes import DQ, op
from onnx_hone.precision.accuracy import worst
from onnx_hone.precision.goal import Choice, Problem, meet_goal
from onnx_hone.precision.intake import copy_of
from onnx_hone.precision.study import Study, spread
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import LOSSY

# A goal must also hold on this many of the calibration samples, since those held out are few.
_MOST_CROSS_CHECKED = 24


def search(g: Editor, study: Study, problem: Problem, goal: float, write: Callable[[Editor, Choice], None]) -> Choice:
    """`write` applies a choice to a copy of the editor's model."""
    trials = 0

    def measure(choice: Choice) -> float:
        nonlocal trials
        trials += 1
        model = copy_of(g.model)
        editor = Editor(model, g.options, target=g.target)
        for step in (lambda copy: write(copy, choice), _dequantize_weights):
            editor.run(Pass("trial", "", step, LOSSY, keeps_units=False))
        least = math.inf
        for indices in filter(None, (study.held_out, spread(study.calibration, _MOST_CROSS_CHECKED))):
            found = worst(judge.accuracy(model, indices, f"Trial {trials} for {goal:g} dB"))
            if found is None:
                raise HoneError("--min-db: no output is a float tensor other than 0, so none has decibels")
            least = min(least, found.cautious_decibels)
            if least < goal:
                break
        return least

    with study.judge() as judge:
        return meet_goal(problem, goal, measure)


def _dequantize_weights(g: Editor) -> None:
    """Once, to the same numbers. ONNX Runtime would do it for each sample, which takes longer than the products."""

    def values(dq: Node) -> Value:
        codes, found = quantized_constant(dq.outputs[0])
        require(not found.block_size, "blocks are for models whose floats may not fit in memory")
        return g.computed(found.to_values, codes, dtype=dtype(dq.outputs[0]), shape=static_shape(codes))

    for dq in [node for node in g.model.graph if op(node) == DQ]:
        g.rewrite(dq, functools.partial(values, dq), is_step=False)
