"""Attention masks: the huge constants that hide positions from a Softmax, and what they do to narrow types."""

from onnx_hone.rewrite.rule import group
from onnx_hone.rules.masks.passes import repair_mask, ruined_masks, shrink_mask

__all__ = ["FLOAT16_RULES", "RULES", "ruined_masks"]

RULES = group("masks", repair_mask)
FLOAT16_RULES = group("masks", shrink_mask)
