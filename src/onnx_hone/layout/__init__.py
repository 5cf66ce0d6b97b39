"""Leave the fewest possible Transposes."""

from onnx_hone.layout import chains, products, solver, transposes
from onnx_hone.rewrite.rule import group

RULES = group("layout", transposes, chains, products)
SOLVER_RULES = group("layout", solver)
