"""Keep a MaxPool behind a float operator in float.

ONNX Runtime moves a Q in front of a MaxPool, but has a fast kernel for the codes only behind an integer Conv. The other
kernel takes 25 times as long as the float one. A Max that changes nothing stands in the Q's way.
"""

from __future__ import annotations

import functools
import math

from onnx_ir import Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.units import dequantizer, keeps_parameters
from onnx_hone.graph.nodes import Q, op, operand
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.rule import Replacement


def hold_pools_in_float(g: Editor) -> None:
    for node in [node for node in g.model.graph if op(node) == "MaxPool"]:
        if not dequantizer(operand(node)) and _reaches_a_q(node.outputs[0]):
            g.rewrite(node, functools.partial(_in_front_of_max, node, g))


def _reaches_a_q(value: Value) -> bool:
    return any(
        op(reader) == Q or ((op(reader) in ("Clip", "Relu") or keeps_parameters(reader)) and _reaches_a_q(result))
        for reader in value.consumers()
        for result in reader.outputs
    )


def _in_front_of_max(pool: Node, g: Editor) -> Replacement:
    pooled, *indices = g.copy(pool, *pool.inputs)
    same = g.Max(pooled, g.constant(-math.inf, pool.outputs[0]))
    g.journal.held_in_float.add(producer(same, "Max"))
    return [same, *indices]
