"""Round a weight so that the product's result changes least, rather than each number (GPTQ, in its LDL form)."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from onnx_hone.graph.facts import Array

_BLOCK = 64
_MOST_TERMS = 6144  # Longer sums are rounded in pieces, since the second moment grows with the square.
_MOST_ROWS_FOR_NOISE = 512
# A second moment's damping: the least, and what is added for each of its dimensions per row that was seen.
_LEAST_DAMPING, _ADDED_DAMPING = 0.01, 0.1
_LEAST_OUTPUT_DAMPING, _ADDED_OUTPUT_DAMPING = 0.05, 0.2
_LEFT = (1, 0.95, 0.7, 0.3, 0)  # The share of the outputs that is left after each batch.


@dataclass(frozen=True)
class Rounded:
    codes: Array  # As [group, term, output].
    # For each output: what its bias must gain, and the mean square of the error that is left then.
    bias_shift: Array
    error: Array


def round_weight(
    matrices: Array,
    scales: Array,
    limits: tuple[int, int],
    rows: Array,
    importance: Array,
    has_bias: bool,
    gradients: Array | None = None,
) -> Rounded:
    """`matrices` is [group, term, output], and `scales` broadcasts over it. `rows` is [row, group, term].

    The rows are overwritten. A bias can make up for the mean error, which leaves the codes to deal with the rest.
    With `gradients` of the same rows as [row, output], the outputs make up for each other's errors too.
    """
    scales = np.broadcast_to(scales, matrices.shape)
    codes = np.empty(matrices.shape, np.min_scalar_type(-max(-limits[0], limits[1] + 1)))
    if not len(rows):
        codes[...] = np.rint(matrices / scales).clip(*limits)
        return Rounded(codes, *np.zeros((2, matrices[:, 0].size)))
    shares = importance**0.5  # A few rows would have it all otherwise, and the codes would fit only those.
    shares = (shares / shares.sum()).astype(np.float32)
    mean = np.tensordot(shares, rows, 1) if has_bias else np.zeros(rows.shape[1:], np.float32)
    rows -= mean
    rows *= np.sqrt(shares)[:, None, None]
    effective_rows = 1 / float(np.square(shares).sum())
    moment = None if gradients is None else _output_moment(gradients, shares, effective_rows)
    for start in range(0, matrices.shape[1], _MOST_TERMS):
        terms = slice(start, start + _MOST_TERMS)
        piece, steps = matrices[:, terms], scales[:, terms]
        if codes.itemsize == 1:
            rounder = _TermFeedback(rows.swapaxes(0, 1)[..., terms], effective_rows, limits)
            codes[:, terms] = rounder.codes(piece, steps) if moment is None else _in_turn(rounder, piece, steps, moment)
        else:  # With so many codes there is nothing to gain.
            codes[:, terms] = np.rint(piece / steps).clip(*limits)
    errors = matrices - codes * scales
    stride = -(-len(rows) // _MOST_ROWS_FOR_NOISE)
    effects = rows[::stride].swapaxes(0, 1) @ errors
    left = np.square(effects).sum(1) / shares[::stride].sum()
    if moment is not None and (apart := float((np.square(effects[0]) @ moment.diagonal()).sum())):
        left *= float((effects[0] @ moment * effects[0]).sum()) / apart  # The rest cancels.
    return Rounded(codes, (mean[:, None] @ errors).ravel(), left.ravel())


class _TermFeedback:
    """The terms with the most energy go first, while there are many left to make up for their errors."""

    def __init__(self, rows: Array, effective_rows: float, limits: tuple[int, int]) -> None:
        energies = np.einsum("grt,grt->gt", rows, rows)
        self._order, self._limits = np.argsort(-energies.sum(0), kind="stable"), limits
        damping = _LEAST_DAMPING + _ADDED_DAMPING * min(len(self._order) / effective_rows, 10)
        feedback = [_feedback(group, self._order, damping) for group in rows]
        self._passed_on = feedback[0][None] if len(feedback) == 1 else np.stack(feedback)

    def codes(self, matrices: Array, scales: Array) -> Array:
        order, passed_on = self._order, self._passed_on
        codes, errors = np.empty((2, *matrices.shape), np.float32)
        for start in range(0, len(order), _BLOCK):
            block = slice(start, start + _BLOCK)
            exact, steps = matrices[:, order[block]], scales[:, order[block]]
            wanted = exact + passed_on[:, block, :start] @ errors[:, :start]
            for row, term in enumerate(range(len(order))[block]):
                aim = wanted[:, row] + (passed_on[:, term, None, start:term] @ errors[:, start:term])[:, 0]
                code = codes[:, order[term]] = np.rint(aim / steps[:, row]).clip(*self._limits)
                errors[:, term] = exact[:, row] - code * steps[:, row]
        return codes


def _output_moment(gradients: Array, shares: Array, effective_rows: float) -> Array:
    """The damped second moment of the gradients: an error e in a row of outputs costs e M e."""
    directions = gradients / np.abs(gradients).max(1, keepdims=True)
    directions *= (np.sqrt(shares) / np.linalg.norm(directions, axis=1))[:, None]
    moment = directions.T @ directions
    diagonal = moment.diagonal()
    damping = _LEAST_OUTPUT_DAMPING + _ADDED_OUTPUT_DAMPING * min(len(moment) / effective_rows, 10)
    np.fill_diagonal(moment, diagonal + damping * (diagonal + np.median(diagonal)) + diagonal.mean() * 1e-4)
    return moment


def _in_turn(rounder: _TermFeedback, matrix: Array, scales: Array, moment: Array) -> Array:
    """Round one group's outputs in batches, the costliest first. Those that are left cancel what they can of each
    batch's errors, as the model's outputs see them.
    """
    order = np.argsort(moment.diagonal() * np.square(scales[0]).mean(0), kind="stable")
    lower = linalg.cholesky(moment[np.ix_(order, order)], lower=True, overwrite_a=True, check_finite=False)
    wanted, steps, codes = matrix[..., order], scales[..., order], np.empty(matrix.shape, np.float32)
    for end, start in itertools.pairwise(dict.fromkeys(int(share * len(order)) for share in _LEFT)):
        batch = slice(start, end)
        found = codes[..., order[batch]] = rounder.codes(wanted[..., batch], steps[..., batch])
        if start:
            passed_on = linalg.solve_triangular(lower[:start, :start], lower[batch, :start].T, trans="T", lower=True)
            wanted[..., :start] += (wanted[..., batch] - found * steps[..., batch]) @ passed_on.T
    return codes


def _feedback(rows: Array, order: Array, damping: float) -> Array:
    """How much of the error of each earlier term (column) each term (row) takes on."""
    backwards = rows.take(order[::-1], 1)
    backwards /= max(backwards.max(), -backwards.min()) or 1
    moment = backwards.T @ backwards
    del backwards
    diagonal = moment.diagonal()
    # The fewer the rows, the less the correlations are to be trusted. A term that was always 0 may not stay so.
    np.fill_diagonal(moment, diagonal + damping * (diagonal + np.median(diagonal)) + (diagonal.mean() or 1) * 1e-4)
    upper = linalg.cholesky(moment.T, overwrite_a=True, check_finite=False)
    upper /= upper.diagonal().copy()[:, None]
    return np.ascontiguousarray(upper[::-1, ::-1])
