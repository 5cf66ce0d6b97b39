"""Attention masks get the smallest constant that still hides, since it shares a scale with the scores."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator

from onnx_ir import Node, Value

from onnx_hone.graph.facts import constant, is_constant, is_float
from onnx_hone.graph.nodes import op, operand
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.study import Study, spread
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rules.masks.passes import masked_softmaxes, shrunk_to
from onnx_hone.rules.masks.spans import followed_inputs

_MOST_SAMPLES = 8
# A score this far below another gets 2e-9 of its weight.
_MARGIN = 20.0
# The same for the least code of the scores, where each unit of range costs precision: 6e-6.
_CODE_MARGIN = 12.0
_SAFETY = 2  # For other samples, whose scores may lie further apart.


def _level(width: float) -> float:
    return -math.ceil(_SAFETY * width + _MARGIN)


def _ancestry(softmax: Node, is_masked: Callable[[Value], bool]) -> Iterator[Value]:
    """The values that carry the mask to the Softmax, and those that are joined with it on the way."""
    found = [operand(softmax)]
    for value in found:
        yield value
        node = value.producer()
        if node is not None and is_masked(value):
            found += [source for source in followed_inputs(node) if is_float(source) and source not in found]


def shrink_masks(g: Editor, study: Study) -> None:
    widths = dict.fromkeys(masked_softmaxes(g.model.graph), 0.0)
    if not widths:
        return
    for _, run in study.recordings(g.model, spread(study.calibration, _MOST_SAMPLES), "Measuring attention scores"):
        for softmax in widths:
            for value in _ancestry(softmax, lambda value, run=run: bool((run[value] < HIDDEN).any())):  # type: ignore[misc]
                scores = run[value][abs(run[value]) < -HIDDEN]
                widths[softmax] = max(widths[softmax], float(scores.max(initial=0) - scores.min(initial=0)))
    levels = {softmax: _level(width) for softmax, width in widths.items()}
    if levels := {softmax: level for softmax, level in levels.items() if level > HIDDEN}:
        g.rewrite(next(iter(levels)), functools.partial(shrunk_to, g.model.graph, levels, g))


def score_floors(calibration: Calibration) -> dict[Value, float]:
    """For the scores that a Softmax alone reads: where their range may end. All below has no weight, masked or not."""
    peaks = calibration.least_peaks.items()
    alone = {operand(node): peak for node, peak in peaks if operand(node).consumers() == (node,) and peak < math.inf}
    return {value: peak - _CODE_MARGIN for value, peak in alone.items() if not value.is_graph_output()}


def mask_floors(calibration: Calibration) -> dict[Value, float]:
    """The same for a mask that could not be shrunk, as when it is an input of the model: its Q saturates instead."""
    histograms, found = calibration.histograms, dict[Value, float]()

    def is_masked(value: Value) -> bool:
        return value in histograms and histograms[value].low < HIDDEN

    for softmax in calibration.least_peaks:
        values = [value for value in _ancestry(softmax, is_masked) if value in histograms]
        visible = [histograms[value] for value in values if not is_masked(value)]
        width = max((histogram.high - histogram.low for histogram in visible), default=math.inf)
        is_additive = all(op(node) not in ("Div", "Mul") for v in filter(is_masked, values) for node in v.consumers())
        if is_additive and width < -HIDDEN:
            found |= {value: min(found.get(value, 0), _level(width)) for value in filter(is_masked, values)}
    return found


def unexercised_masks(calibration: Calibration) -> dict[Value, float]:
    """How far down the values must reach that carry a mask to a Softmax, if that mask hid nothing on the samples."""
    histograms, carrying, found = calibration.histograms, set[Value](), dict[Value, float]()
    for value, seen in histograms.items():
        sources = _summands(value)
        chosen = [constant(source).min(initial=0) for source in sources if is_constant(source)]
        hides = op(value.producer()) == "Where" and min(chosen, default=0) < min(seen.low, -_MARGIN)
        if seen.is_idle or hides or not carrying.isdisjoint(sources):
            carrying.add(value)
    for softmax in calibration.least_peaks:
        path = [value for value in softmax.inputs if value is not None and value in carrying]
        for value in path:
            path += [source for source in _summands(value) if source in carrying and source not in path]
            scores = histograms[path[0]]
            found[value] = min(found.get(value, 0), _level(scores.high - max(scores.low, HIDDEN)))
    for value, floor in score_floors(calibration).items():
        if value in found:
            found[value] = max(histograms[value].low, floor) - _CODE_MARGIN
    return found


def _summands(value: Value) -> list[Value]:
    """The inputs whose elements come out as they are, or with something added."""
    node = value.producer()
    return [] if node is None or op(node) in ("Div", "Mul") else followed_inputs(node)
