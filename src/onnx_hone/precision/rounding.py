"""Round a weight so that the product's result changes least, rather than each number (GPTQ, in its LDL form)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from onnx_hone.graph.facts import Array

_BLOCK = 64
_MOST_TERMS = 6144  # Longer sums are rounded in pieces, since the second moment grows with the square.
_MOST_ROWS_FOR_NOISE = 512
_LEAST_DAMPING = 0.01
_TEMPER = 0.5
_DAMP = 0.1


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
) -> Rounded:
    """`matrices` is [group, term, output], and `scales` broadcasts over it. `rows` is [row, group, term].

    The rows are overwritten. A bias can make up for the mean error, which leaves the codes to deal with the rest.
    """
    scales = np.broadcast_to(scales, matrices.shape)
    codes = np.empty(matrices.shape, np.min_scalar_type(-max(-limits[0], limits[1] + 1)))
    if not len(rows):
        codes[...] = np.rint(matrices / scales).clip(*limits)
        return Rounded(codes, *np.zeros((2, matrices[:, 0].size)))
    shares = importance**_TEMPER  # A few rows would have it all otherwise, and the codes would fit only those.
    shares = (shares / shares.sum()).astype(np.float32)
    mean = np.tensordot(shares, rows, 1) if has_bias else np.zeros(rows.shape[1:], np.float32)
    rows -= mean
    rows *= np.sqrt(shares)[:, None, None]
    effective_rows = 1 / float(np.square(shares).sum())
    for start in range(0, matrices.shape[1], _MOST_TERMS):
        terms = slice(start, start + _MOST_TERMS)
        piece, steps = matrices[:, terms], scales[:, terms]
        if codes.itemsize == 1:
            codes[:, terms] = _with_feedback(piece, steps, limits, rows.swapaxes(0, 1)[..., terms], effective_rows)
        else:  # With so many codes there is nothing to gain.
            codes[:, terms] = np.rint(piece / steps).clip(*limits)
    errors = matrices - codes * scales
    stride = -(-len(rows) // _MOST_ROWS_FOR_NOISE)
    left = np.square(rows[::stride].swapaxes(0, 1) @ errors).sum(1) / shares[::stride].sum()
    return Rounded(codes, (mean[:, None] @ errors).ravel(), left.ravel())


def _with_feedback(
    matrices: Array, scales: Array, limits: tuple[int, int], rows: Array, effective_rows: float
) -> Array:
    """The terms with the most energy go first, while there are many left to make up for their errors."""
    energies = np.einsum("grt,grt->gt", rows, rows)
    order = np.argsort(-energies.sum(0), kind="stable")
    damping = _LEAST_DAMPING + _DAMP * min(len(order) / effective_rows, 10)
    feedback = [_feedback(group, order, damping) for group in rows]
    passed_on = feedback[0][None] if len(feedback) == 1 else np.stack(feedback)
    codes, errors = np.empty((2, *matrices.shape), np.float32)
    for start in range(0, len(order), _BLOCK):
        block = slice(start, start + _BLOCK)
        exact, steps = matrices[:, order[block]], scales[:, order[block]]
        wanted = exact + passed_on[:, block, :start] @ errors[:, :start]
        for row, term in enumerate(range(len(order))[block]):
            aim = wanted[:, row] + (passed_on[:, term, None, start:term] @ errors[:, start:term])[:, 0]
            code = codes[:, order[term]] = np.rint(aim / steps[:, row]).clip(*limits)
            errors[:, term] = exact[:, row] - code * steps[:, row]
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
