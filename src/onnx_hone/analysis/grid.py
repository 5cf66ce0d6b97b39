"""Tell when a float value already lies on a quantization grid, so that a Q and a DQ behind it change nothing."""

from __future__ import annotations

from onnx_ir import Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import attempt
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import DQ, Q, op

_FURTHEST_MOVES = 8


def grid_of(value: Value | None) -> Quantization | None:
    """The per-tensor parameters of the DQ that the value comes from, through data movement alone."""
    for _ in range(_FURTHEST_MOVES):
        node = value.producer() if value is not None else None
        if node is None or op(node) not in MOVEMENT:
            break
        value = node.inputs[0]
    quantization = attempt(Quantization.of, node) if op(node) == DQ else None
    return quantization if quantization is not None and quantization.is_per_tensor else None


def before_idle_pair(value: Value) -> Value | None:
    """x, if the value is DQ(Q(x)) and that pair gives every element of x back unchanged."""
    dq = value.producer()
    q = dq.inputs[0].producer() if dq is not None and op(dq) == DQ and dq.inputs[0] is not None else None
    if dq is None or q is None or op(q) != Q:
        return None
    grid = grid_of(q.inputs[0])
    is_idle = grid and grid == attempt(Quantization.of, q) == attempt(Quantization.of, dq) and grid.keeps_codes
    return q.inputs[0] if is_idle else None
