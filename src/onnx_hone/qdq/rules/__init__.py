"""The rules on Q and DQ."""

from onnx_hone.rewrite.rule import Rule

RULES: list[Rule] = []
LATE_RULES: list[Rule] = []
