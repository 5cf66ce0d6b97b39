"""Rules on how data moves: no-ops, chains, shape computations, sequences and control flow."""

from onnx_hone.rewrite.rule import Rule

RULES: list[Rule] = []
LATE_RULES: list[Rule] = []
