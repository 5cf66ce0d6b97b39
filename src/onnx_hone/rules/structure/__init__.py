"""Rules on how data moves: no-ops, chains, shape computations, sequences and control flow."""

from onnx_hone.rewrite.rule import Rule, group
from onnx_hone.rules.structure import control_flow, noops, reshapes

RULES = [
    *group("noops", noops),
    *group("reshapes", reshapes),
    *group("control_flow", control_flow),
]
LATE_RULES: list[Rule] = []
