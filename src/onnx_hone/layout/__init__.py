"""Leave the fewest possible Transposes."""

from onnx_hone.rewrite.rule import Rule

RULES: list[Rule] = []
SOLVER_RULES: list[Rule] = []
