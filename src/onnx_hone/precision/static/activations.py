"""Choose each activation's range for the least noise, not by its extremes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import data_inputs, keeps_parameters
from onnx_hone.graph.facts import constant, is_constant, is_float
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.static.grid import Grid
from onnx_hone.precision.static.masks import score_floors, unexercised_masks

# With 16 bits, what other inputs lose to clipping outweighs a coarser step.
_HEADROOM = 1.5
# With 8 bits there is headroom only as far as few numbers were seen: this, over the root of their count.
_DOUBT = 4
# With 16 bits the same is added at both ends, up to so many times the span: a few numbers show little of a spread.
_WIDE_DOUBT, _MOST_SPANS = 16, 2
_PAST_THRESHOLD = 0.02  # Of the span, which is a few steps of 8 bits.
_COMPARISONS = names("Greater GreaterOrEqual Less LessOrEqual")

Readers = tuple[Node, ...] | None  # None for all of them.


class Activations:
    def __init__(self, calibration: Calibration, symmetric: bool, mask_floors: Mapping[Value, float]) -> None:
        self._histograms, self._symmetric, self._proved = calibration.histograms, symmetric, Ranges()
        self.floors = {**mask_floors, **score_floors(calibration)}
        self._unexercised = unexercised_masks(calibration)
        self._grids: dict[Hashable, Grid] = {}

    def grid(self, value: Value, code_type: DataType, readers: Readers = None) -> Grid:
        key = value, code_type, readers
        if key not in self._grids:
            symmetric = self._symmetric or code_type.is_signed()
            self._grids[key] = Grid.spanning(*self._range(value, code_type, readers), code_type, symmetric)
        return self._grids[key]

    def noise(self, value: Value, grid: Grid, readers: Readers = None) -> float:
        """What it adds to the outputs if these readers get the value on this grid."""
        if value not in self._histograms:
            return 0
        return self._histograms[value].as_read_by(readers).noise(*grid.bounds, grid.step)

    def finest_step(self, value: Value) -> float:
        """No grid of the value has a smaller one."""
        return min(self.grid(value, DataType.UINT16).step, self.grid(value, DataType.UINT8).step / 257) / 2

    def _range(self, value: Value, code_type: DataType, readers: Readers) -> tuple[float, float]:
        seen, depth = self._histograms[value], self._unexercised.get(value)
        if seen.is_idle:  # It may be a flag or a mask, of either sign.
            return (-1, 1) if depth is None else (depth, -depth)
        if (seen.low, seen.high) in ((0, 1), (1, 1)) and depth is None:  # A flag, whose 1 must stay exact.
            return 0, 1
        low, high = self._with_headroom(value, code_type, readers)
        chosen = _constants_chosen_from(value)
        # A test must be able to go either way, unless that would coarsen the value for its other readers.
        thresholds, is_only_tested = _thresholds(value)
        for threshold in (found for found in thresholds if is_only_tested or seen.low < found < seen.high):
            room = _PAST_THRESHOLD * (max(high, threshold) - min(low, threshold))
            chosen += [threshold - room, threshold + room]
        return min([low, depth or 0, *chosen]), max([high, *chosen])

    def _with_headroom(self, value: Value, code_type: DataType, readers: Readers) -> tuple[float, float]:
        seen, floor = self._histograms[value], self.floors.get(value, -math.inf)
        low, high = min(max(seen.low, floor), 0), max(seen.high, 0)
        doubt = 1 / math.sqrt(seen.size * seen.runs or 1)
        headroom, margin = _HEADROOM, (high - low) * min(_WIDE_DOUBT * doubt, _MOST_SPANS)
        if code_type.bitwidth <= 8:
            least, headroom, margin = low, min(_HEADROOM, 1 + _DOUBT * doubt), 0
            low, high = seen.as_read_by(readers).best_range(low, high, 2**code_type.bitwidth - 1, self._symmetric)
            low = least if value in self.floors else low  # What is masked has no gradient, and must stay masked.
        proved = self._proved.of(value)
        # An extreme of exactly 0 is a bound.
        below, above = low * headroom - margin * bool(seen.low), high * headroom + margin * bool(seen.high)
        return max(below, min(proved.low, low)), min(above, max(proved.high, high))


def _thresholds(value: Value) -> tuple[list[float], bool]:
    """The numbers that its elements are compared with, perhaps once moved or picked, and whether that is all."""
    found, is_all, carriers = [], True, [value]
    for carrier in carriers:
        is_all &= not carrier.is_graph_output()
        for reader in carrier.consumers():
            if op(reader) in _COMPARISONS:
                arrays = [constant(other) for other in inputs(reader) if is_constant(other)]
                found += [float(end) for array in arrays if array.size for end in (array.min(), array.max())]
            elif keeps_parameters(reader) or op(reader) in ("ReduceMax", "ReduceMin"):
                carriers += filter(is_float, reader.outputs) if reader.inputs[0] is carrier else ()
            else:
                is_all = False
    return [threshold for threshold in found if abs(threshold) < -HIDDEN], is_all


def _constants_chosen_from(value: Value) -> list[float]:
    """The extremes of those that the value may hold, although no sample may have shown it."""
    node = value.producer()
    if node is None or op(node) != "Where":
        return []
    arrays = [constant(source) for source in data_inputs(node) if is_constant(source)]
    return [float(end) for array in arrays for end in (array.min(initial=0), array.max(initial=0)) if end > HIDDEN]
