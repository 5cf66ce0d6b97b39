"""Keep a row that is hidden entirely an even mix of the values, where its mask no longer absorbs the scores."""

from __future__ import annotations

import numpy as np
from onnx_ir import Value

from onnx_hone.graph.facts import constant, dtype, fixed, is_constant, rank, shape
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rules.masks.hidden_rows import absorbing_level


def may_hide_a_row(bias: Value, level: float) -> bool:
    """Whether all of a row may lie at the level or below."""
    return not is_constant(bias) or bool((np.atleast_1d(constant(bias)) <= level).all(-1).any())


def without_hidden_queries(query: Value, zeros: Value, bias: Value, heads: int, g: Builder) -> Value:
    """A query of zeros has scores of zero. It is [batch, length, heads * size], or by head."""
    full = bias if rank(bias) == 4 else g.Unsqueeze(bias, axes=list(range(4 - rank(bias))))
    peaks = g.ReduceMax(full, axes=[3])
    if rank(query) == 3 and shape(peaks)[1] == 1:
        peaks = g.Squeeze(peaks, axes=[1])
    elif rank(query) == 3:
        (width,) = fixed(shape(query)[2:])
        by_token = g.Transpose(g.Squeeze(g.Expand(peaks, shape=[1, heads, 1, 1]), axes=[3]), perm=[0, 2, 1])
        peaks = g.Gather(by_token, indices=[column * heads // width for column in range(width)], axis=2)
    return g.Where(g.Greater(peaks, g.constant(absorbing_level(dtype(bias)), peaks)), query, zeros)
