"""Leave the fewest possible Transposes."""

from onnx_hone.layout import products, transposes
from onnx_hone.rewrite.rule import Rule, group

RULES = group("layout", transposes, products)
SOLVER_RULES: list[Rule] = []
