"""Equal forms of the nodes that OpenVINO cannot load, or gets wrong."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.quantization import quantized_constant
from onnx_hone.errors import require
from onnx_hone.graph.facts import Array, dtype, rank
from onnx_hone.graph.nodes import axis_of, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rules.forms.windows import pool_to_global
from onnx_hone.targets.npu import has_oversized_window


@rule("AveragePool", "MaxPool", exactness=ROUNDING, keeps_units=False)
def oversized_pool_to_global(pool: Node, g: Builder) -> Replacement:
    """A pooling whose window is larger than the image becomes a global one."""
    require(has_oversized_window(pool), "its window fits the image")
    return pool_to_global.function(pool, g)


@rule("Gather", exactness=EXACT, keeps_units=False)
def gather_codes_first(gather: Node, g: Builder) -> Replacement:
    """A Gather from a table with scales along a later axis picks codes and then scales them.

    OpenVINO would take those for the scales of rows.
    """
    (codes, grid), axis = quantized_constant(operand(gather)), axis_of(gather)
    require(not grid.is_per_tensor and grid.axis and not grid.block_size, "it has one scale, or one for each row")
    require(grid.code_type in (DataType.INT8, DataType.UINT8), "its codes do not have 8 bits")
    require(dtype(gather.outputs[0]) == DataType.FLOAT and not grid.extras, "it is not dequantized in float32")

    def following(parameter: Array) -> Value:
        sizes = [-1 if other == grid.axis else 1 for other in range(rank(codes))]
        spread = parameter.astype(np.float32).reshape(sizes)
        if axis == grid.axis:
            return g.like(gather, g.constant(spread))
        return g.constant(spread.reshape(*sizes[:axis], *[1] * rank(operand(gather, 1)), *sizes[axis + 1 :]))

    steps = g.Cast(g.like(gather, codes), to=DataType.FLOAT)
    return g.Mul(g.Sub(steps, following(grid.zero_point)) if grid.zero_point.any() else steps, following(grid.scale))
