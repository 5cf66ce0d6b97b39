"""Leave the fewest possible Transposes."""

from onnx_hone.layout import products, solver, transposes
from onnx_hone.rewrite.rule import group

RULES = group("layout", transposes, products)
SOLVER_RULES = group("layout", solver)
