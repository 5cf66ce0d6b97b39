"""Rules on how data moves: no-ops, chains, shape computations, sequences and control flow."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.structure import control_flow, expands, indexing, noops, parts, reshapes, sequences, sizes, slices

_ALL = [
    *group("noops", noops),
    *group("reshapes", reshapes),
    *group("sizes", sizes),
    *group("slices", slices),
    *group("parts", parts),
    *group("indexing", indexing),
    *group("expands", expands),
    *group("sequences", sequences),
    *group("control_flow", control_flow),
]
# A Split hides its parts from the rules that look through a Slice or a Gather.
_LATE = {parts.slices_to_split.name, indexing.gathers_to_split.name}

RULES = [rule for rule in _ALL if rule.name not in _LATE]
LATE_RULES = [rule for rule in _ALL if rule.name in _LATE]
