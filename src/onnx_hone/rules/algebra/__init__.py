"""Rules on arithmetic: identities, folds into weights, and fusions."""

from onnx_hone.rewrite.rule import Rule

RULES: list[Rule] = []
LATE_RULES: list[Rule] = []
