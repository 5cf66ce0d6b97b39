"""The ways to run the matrix products of one tensor in int8, each with its time and its estimated noise.

One scale serves the whole tensor, and in a transformer a few channels are tens of times as large as the others. A
factor for each channel moves that into the weights (SmoothQuant), which then suffer. So the worst channels can also
leave the integer product, for a small one in float (LLM.int8).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.graph.facts import Array
from onnx_hone.precision.cpu import costs
from onnx_hone.precision.cpu.channels import Channels
from onnx_hone.precision.equalize import floored
from onnx_hone.precision.observing.rows import Rows
from onnx_hone.precision.static.grid import Grid

_OUTLIER_COUNTS = (0, 8, 32)
_CHANNELS_PER_OUTLIER = 8
_STRENGTHS = (0.4, 0.55, 0.7, 0.85, 1)
_LOUD_QUANTILES = (0.5, 0.95)
_MOST_COLUMNS = 512  # So many of a weight's outputs stand for all.
_ACTIVATION_STEPS = 255
_WEIGHT_STEPS = 95  # Up to a column's peak, as far as the bound on pairs commonly lets it go.
_LEFT_BY_FEEDBACK = 0.5
_OUTLIER_ROOM = 16  # An outlier is scaled so far into the range that other inputs do not widen it.
# The rows that hold the extremes often matter more than the others, and clipped values all err in one direction.
_CLIPPING_WEIGHT = 8


@dataclass(frozen=True, eq=False)
class Form:
    name: str
    time: float
    weight_noise: float = 0
    activation_noise: float = 0
    factors: Array | None = None  # What each channel is divided by.
    outliers: tuple[int, ...] = ()  # The channels that stay in float.
    grid: Grid | None = None  # Without one, each run finds its own range.
    is_by_row: bool = False  # Whether it finds one for each row.

    @property
    def noise(self) -> float:
        return self.weight_noise + self.activation_noise

    @property
    def is_float(self) -> bool:
        return self.name == "float"


@dataclass(frozen=True)
class Freedom:
    is_scaling_free: bool  # A constant in front can take the factors, so they need no Mul.
    may_change_weights: bool  # False for those that other products read too, which would each need a copy.
    may_fix_range: bool
    may_share_range: bool  # False if padding may hold anything, even NaN, which must not reach the other rows.


def forms_of(channels: Channels, rows: Mapping[Node, Rows], freedom: Freedom) -> list[Form]:
    """From the fastest to the most accurate, without any that another beats in both."""
    found = [Form("float", sum(costs.product_time(product, channels.rows, False) for product in channels.readers))]
    if channels.runs:
        found += _Estimates(channels, rows, freedom).forms()
    best: list[Form] = []
    for form in sorted(found, key=lambda form: (form.time, form.noise)):
        if not best or form.noise < best[-1].noise:
            best.append(form)
    return best


class _Estimates:
    def __init__(self, channels: Channels, rows: Mapping[Node, Rows], freedom: Freedom) -> None:
        self._channels, self._freedom = channels, freedom
        self._powers, self._variances = channels.powers.astype(np.float64), channels.variances
        weights, powers = [], []
        for product in channels.readers:
            stride, power = -(-product.outputs // _MOST_COLUMNS), rows[product.node].output_powers
            weights.append(np.abs(product.matrices()[0][:, ::stride]))
            powers.append(np.add.reduceat(power, np.arange(0, len(power), stride)))
        self._weights, self._output_powers = np.concatenate(weights, 1), np.concatenate(powers)
        self._reach = floored((self._weights / np.maximum(self._weights.max(0), 1e-30)).max(1))

    def forms(self) -> Iterator[Form]:
        freedom, depth = self._freedom, len(self._reach)
        counts = [count for count in _OUTLIER_COUNTS if count * _CHANNELS_PER_OUTLIER <= depth]
        for is_static, is_scaled, count in itertools.product((False, True), (False, True), counts):
            is_allowed = (freedom.may_change_weights or not (is_scaled or count)) and freedom.may_fix_range >= is_static
            # A fixed range clips the outliers, whose codes meet only zeros. One found in each run would span them.
            if is_allowed and (is_scaled or is_static or not count):
                yield self._form(is_static, is_scaled, count)

    def _form(self, is_static: bool, is_scaled: bool, count: int) -> Form:
        is_by_row = not is_static and not self._freedom.may_share_range
        extremes = self._channels.extremes(with_padding=not is_static and not is_by_row)
        peaks = floored(np.abs(extremes).max((0, 1)))
        outliers = np.sort(np.argsort(-peaks * self._reach**is_scaled, kind="stable")[:count])
        stays = np.ones(len(peaks), bool)
        stays[outliers] = False
        # For each run, the peaks that the other runs show. Factors that are fitted to a run would hide its clipping.
        by_run = np.abs(extremes).max(0)
        seconds = np.sort(by_run, 0)[-2:][0]
        of_others = np.where(by_run > seconds, np.minimum(floored(seconds), peaks), peaks) if is_static else peaks[None]
        tables = np.concatenate([peaks[None], of_others])
        candidates = [np.ones(tables.shape, np.float32), *(self._factors(tables) if is_scaled else ())]
        noises = [
            (self._weight_noise(own, stays), self._activation_noise(extremes, own, others, stays, is_static))
            for own, others in ((table[0], table[1:]) for table in candidates)
        ]
        best = int(np.argmin(np.sum(noises, 1)))
        factors = candidates[best][0].copy()
        low, high = (ends[:, stays] / factors[stays] for ends in extremes)
        factors[outliers] = _OUTLIER_ROOM * peaks[outliers] / (peaks / factors)[stays].max()
        return Form(
            "static int8" if is_static else "dynamic int8",
            self._time(is_static, is_scaled, count),
            *noises[best],
            factors if is_scaled else None,
            tuple(outliers.tolist()),
            Grid.spanning(low.min(), high.max(), DataType.UINT8, symmetric=False) if is_static else None,
            is_by_row,
        )

    def _factors(self, peaks: Array) -> Iterator[Array]:
        """For each row of peaks, in the units of the first."""
        balanced = [peaks**strength / self._reach ** (1 - strength) for strength in _STRENGTHS]
        loud = [np.maximum(peaks / np.quantile(peaks[0], share), 1) ** 0.8 for share in _LOUD_QUANTILES]
        return ((factors / np.median(factors[0])).astype(np.float32) for factors in (*balanced, *loud))

    def _weight_noise(self, factors: Array, stays: Array) -> float:
        steps = (self._weights * (factors * stays)[:, None]).max(0).astype(np.float64) / _WEIGHT_STEPS
        energy = (self._variances / factors**2)[stays].sum()
        return float(_LEFT_BY_FEEDBACK * energy * (steps**2 @ self._output_powers) / 12)

    def _activation_noise(self, extremes: Array, factors: Array, others: Array, stays: Array, is_static: bool) -> float:
        """`others` has, for each run, the factors that there would be without it."""
        sizes = np.abs(extremes[..., stays] / factors[stays], dtype=np.float64)
        powers = (self._powers * factors**2)[:, stays]
        ends = sizes.max(2)
        spans = ends.max(1).sum() if is_static else ends.sum(0)
        noise = float(np.mean((spans / _ACTIVATION_STEPS) ** 2 / 12 * powers.sum(1)))
        if is_static:  # A new input exceeds the range about as the largest sample exceeds that of the others.
            shrunk = (others / factors)[:, stays]
            excess = np.maximum(sizes - np.sort(ends, 1)[:, -2, None, None] * shrunk, 0)
            noise += _CLIPPING_WEIGHT * float(np.mean((excess**2 * powers).sum((0, 2)))) / self._channels.rows
        return noise

    def _time(self, is_static: bool, is_scaled: bool, count: int) -> float:
        rows, readers = self._channels.rows, self._channels.readers
        elements = rows * readers[0].depth
        time = sum(costs.product_time(product, rows, True) for product in readers) + costs.NODE
        time += elements * (costs.QUANTIZE if is_static else costs.QUANTIZE + costs.FIND_RANGE)
        if not is_static and not self._freedom.may_share_range:
            results = rows * sum(product.outputs for product in readers)
            time += (4 + 2 * len(readers)) * costs.NODE + (3 * elements + 2 * results) * costs.ELEMENTWISE
        if is_scaled and not self._freedom.is_scaling_free:
            time += costs.NODE + elements * costs.ELEMENTWISE
        if count:
            time += costs.picking_time(count, rows)
            time += sum(costs.side_product_time(product, count, rows) for product in readers)
        return time
