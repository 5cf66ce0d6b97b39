"""Leave the fewest possible Transposes."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.layout import chains, products, solver, transposes

RULES = group("layout", transposes, chains, products)
SOLVER_RULES = group("layout", solver)
