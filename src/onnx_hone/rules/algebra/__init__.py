"""Rules on arithmetic: identities, folds into weights, fusions, and wider products."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.algebra import (
    casts,
    chains,
    clamps,
    einsum,
    fuse_activations,
    fuse_norms,
    gemm,
    identities,
    idle_clamps,
    logic,
    padding,
    pointwise,
    residuals,
    rows,
    siblings,
    signals,
    splits,
    weights,
)

RULES = [
    *group("arithmetic", identities, chains, clamps, idle_clamps),
    *group("casts", casts),
    *group("logic", logic),
    *group("fusions", fuse_activations, fuse_norms),
    *group("weights", weights, padding, gemm),
]
# These hide a layer's own weights and shapes from the rules above.
LATE_RULES = group("products", einsum, rows, siblings, splits)
# These fix a layout, so the solver chooses first.
AFTER_LAYOUT = group("products", pointwise, signals, residuals)
