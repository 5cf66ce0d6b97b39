"""The rules on Q and DQ."""

from onnx_hone.qdq.rules import pairs, where
from onnx_hone.rewrite.rule import Rule, group

RULES = group("qdq", pairs, where)
LATE_RULES: list[Rule] = []
