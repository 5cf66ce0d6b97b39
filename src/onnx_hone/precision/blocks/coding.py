"""Round one weight at a time, and keep its codes on disk, so that memory holds no more than one layer."""

from __future__ import annotations

import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onnx_hone.errors import HoneError, require
from onnx_hone.graph.facts import Array, constant, is_constant, static_shape
from onnx_hone.graph.nodes import inputs, operand
from onnx_hone.precision.blocks.scales import choose_scales, limits, nearest_codes, squared_errors
from onnx_hone.precision.blocks.usage import Usage
from onnx_hone.precision.blocks.weights import BLOCK, Weight
from onnx_hone.precision.masked import HIDDEN
from onnx_hone.precision.rounding import round_weight
from onnx_hone.precision.scheme import Blocks

_NORMS = ("LayerNormalization", "RMSNormalization")
_SMALLEST_SCALE = 1e-20  # Positive, as a DQ's must be, and yet no product with it is subnormal, which is slow.
_QUIETEST = 0.1  # Relative to the median. A term that was quiet on the samples may not be on other inputs.


@dataclass(frozen=True)
class Coded:
    """A weight in the layout of MatMulNBits. Each function reads its array from disk."""

    bits: int
    # As [output, block, byte]. The codes are raised to be unsigned, and the lower half of a byte comes first.
    packed: Callable[[], Array]
    scales: Callable[[], Array]  # As [output, block].
    noise: float  # An estimate, as a share of the outputs' signal.


class Coder:
    def __init__(self, form: Blocks, usage: Usage, has_real_samples: bool) -> None:
        """Made-up inputs may say what an error costs, but no code is fitted to them."""
        self._form, self._usage, self._has_real_samples = form, usage, has_real_samples
        self._store = _Store()
        self._coded: dict[tuple[Weight, int], Coded] = {}

    def coded(self, weight: Weight, bits: int) -> Coded:
        """Raises Unproved, with the reason, if blocks cannot hold its numbers."""
        if (weight, bits) not in self._coded:
            codes, scales, noise = self._round(weight, bits)
            # MatMulNBits subtracts the codes' offset after the sum, so codes of 0 add noise unless their scale is 0.
            is_unused = ~np.logical_or.reduceat(codes, np.arange(0, len(codes), BLOCK))
            scales[is_unused] = 0 if self._form.packs_products else max(np.finfo(scales.dtype).tiny, _SMALLEST_SCALE)
            packed = self._store.put(_packed(codes, bits))
            self._coded[weight, bits] = Coded(bits, packed, self._store.put(scales.T), noise)
        return self._coded[weight, bits]

    def _round(self, weight: Weight, bits: int) -> tuple[Array, Array, float]:
        matrix, seen = weight.read(), self._usage.rows_of(weight)
        low, high = float(matrix.min()), float(matrix.max())
        require(np.maximum(high, -low) < np.finfo(matrix.dtype).max / 2, "its weight holds NaN or all but infinity")
        require(not weight.lookups or low > HIDDEN, "its table holds numbers that stand for infinity")
        if seen:
            rows, importance = np.concatenate([s.read() for s in seen]), np.concatenate([s.importance for s in seen])
            energies = _energies(rows[:, 0], importance)
        is_fitted = bool(seen) and self._has_real_samples
        # ONNX does not forbid negative scales, but only ONNX Runtime is known to take them.
        scales = choose_scales(matrix, bits, energies if is_fitted else _of_gains(weight), self._form.packs_products)
        # Error feedback would give a filter bank negative weights, and the Log behind it NaN.
        if is_fitted and low < 0 < high:
            steps = np.repeat(scales.astype(np.float32), BLOCK, 0)[: len(matrix)]
            exact = np.ascontiguousarray(matrix, np.float32)[None]
            rounded = round_weight(exact, steps, limits(bits), rows, importance, has_bias=False)
            codes, errors = rounded.codes[0], rounded.error
        else:
            codes = nearest_codes(matrix, scales, bits)
            errors = squared_errors(matrix, codes, scales, energies) if seen else np.zeros(0)
        noise = sum(float(errors @ s.output_powers) for s in seen)
        return codes, scales, noise + self._noise_elsewhere(weight, matrix, codes, scales)

    def _noise_elsewhere(self, weight: Weight, matrix: Array, codes: Array, scales: Array) -> float:
        """At the lookups, and at the readers that were not observed, which are taken to pass their own ratio on."""
        usage = self._usage
        others = [node for node in weight.readers if node not in usage.rows]
        if not others or not usage.is_observed:
            return 0
        error = float(squared_errors(matrix, codes, scales, np.ones(len(matrix))).sum()) / matrix.size
        signal = float(np.einsum("to,to->", matrix, matrix, dtype=np.float64)) / matrix.size or 1
        return sum(error * usage.powers.get(node, 1 / signal) for node in others)


def _energies(rows: Array, importance: Array) -> Array:
    """Of each term, with the rows weighed as the error feedback weighs them."""
    shares = np.sqrt(importance) / np.sqrt(importance).sum()
    return _floored(np.einsum("r,rt,rt->t", shares, rows, rows))


def _of_gains(weight: Weight) -> Array | None:
    """Without samples, the gains of a normalization in front are all that is known of the terms' energies."""
    source = operand(weight.products[0]).producer() if weight.products else None
    if source is None or not (source.op_type == "Mul" or source.op_type.endswith(_NORMS)):
        return None
    gains = (value for value in inputs(source) if is_constant(value) and static_shape(value) == weight.shape[:1])
    return next((_floored(np.square(np.nan_to_num(constant(gain)), dtype=np.float64)) for gain in gains), None)


def _floored(energies: Array) -> Array:
    return energies + (_QUIETEST * np.median(energies) + 1e-12 * energies.max() or 1)


def _packed(codes: Array, bits: int) -> Array:
    terms, outputs = codes.shape
    raised = np.full((outputs, -(-terms // BLOCK) * BLOCK), 1 << bits - 1, np.uint8)
    raised[:, :terms] += codes.T.view(np.uint8)
    return (raised[:, ::2] | raised[:, 1::2] << 4 if bits == 4 else raised).reshape(outputs, -1, BLOCK * bits // 8)


class _Store:
    """A file without a name. It lasts as long as a tensor needs it, and never outlasts the process."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> Callable[[], Array]:
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise HoneError(
                f"{tempfile.gettempdir()}: cannot keep the codes there: {error.strerror}. Set TMPDIR to another folder"
            ) from error
        return functools.partial(self._get, offset, array.dtype, array.shape)

    def _get(self, offset: int, kind: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, kind)
        with self._lock:  # A second thread reads ahead while the model is written.
            self._file.seek(offset)
            self._file.readinto(array.data)
        return array
