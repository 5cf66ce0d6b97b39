"""What the NPU is known to refuse. Its compiler needs the device, so this lists only what holds for every operator,
and the forms that OpenVINO cannot load for any device.
"""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir import DataType, Node

from onnx_hone.errors import attempt
from onnx_hone.graph.facts import is_constant, rank
from onnx_hone.graph.nodes import inputs, op
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.options import Options
from onnx_hone.targets.npu import has_oversized_window
from onnx_hone.targets.sizes import size_fault

# As ONNX Runtime's OpenVINO provider has them, in its `data_ops.cc`.
_TYPES = frozenset(DataType[name] for name in (
    "BOOL", "FLOAT", "FLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "INT4", "INT8", "INT16", "INT32", "INT64", "UINT4",
    "UINT8", "UINT16",
))  # fmt: skip


def refusal(node: Node, options: Options) -> str | None:
    if node.domain not in ("", MICROSOFT):
        return f"OpenVINO has no operators of the domain '{node.domain}'"
    for value in (*inputs(node), *node.outputs):
        if not value.name or is_constant(value):
            continue
        if value.type is not None and type(value.type) is not ir.TensorType:
            return f"'{value.name}' is not a tensor"
        if value.dtype is not None and value.dtype not in _TYPES:
            return f"'{value.name}' is {value.dtype.name.lower()}, which the NPU lacks"
    if op(node) in ("AveragePool", "LpPool", "MaxPool") and attempt(has_oversized_window, node):
        return "its window is larger than the image"
    if op(node) == "GridSample" and attempt(rank, node.outputs[0]) not in (4, None):
        return "OpenVINO has GridSample only on 4 axes"
    return size_fault(node)
