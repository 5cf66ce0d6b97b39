"""The rules on Q and DQ."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.qdq import constants, pairs, splits, spread, weights, where

RULES = group("qdq", pairs, constants, splits, where)
LATE_RULES = group("spread", spread)
# Lossy: only a flag or a target asks for it.
QUANTIZE_WEIGHTS = group("qdq", weights)
