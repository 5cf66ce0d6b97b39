"""Rules on how data moves: no-ops, chains, shape computations, sequences and control flow."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.structure import (
    control_flow,
    expands,
    indexing,
    loops,
    noops,
    parts,
    regions,
    reshapes,
    sequences,
    shuffles,
    sizes,
    slices,
)

_ALL = [
    *group("noops", noops),
    *group("reshapes", reshapes, regions),
    *group("sizes", sizes),
    *group("slices", slices),
    *group("parts", parts),
    *group("indexing", indexing, shuffles),
    *group("expands", expands),
    *group("sequences", sequences, loops),
    *group("control_flow", control_flow),
]
# These hide what other rules look for: a part, the length of a Range, a scatter's coordinates, a fusion's shapes.
_LATE = {
    parts.slices_to_split.name,
    indexing.gathers_to_split.name,
    indexing.gather_of_range.name,
    reshapes.reshape_after_concat.name,
    regions.reshapes_cancel.name,
}

RULES = [rule for rule in _ALL if rule.name not in _LATE]
LATE_RULES = [rule for rule in _ALL if rule.name in _LATE]
