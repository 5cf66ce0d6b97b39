"""Equal forms of the nodes that OpenVINO cannot load."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.forms.windows import pool_to_global
from onnx_hone.targets.npu import has_oversized_window


@rule("AveragePool", "MaxPool", exactness=ROUNDING, keeps_units=False)
def oversized_pool_to_global(pool: Node, g: Builder) -> Replacement:
    """A pooling whose window is larger than the image becomes a global one."""
    require(has_oversized_window(pool), "its window fits the image")
    return pool_to_global.function(pool, g)
