"""Let a mask that replaces scores by a moderate number, such as -1e9, become one that a fused operator can add."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import broadcasts_into, fill
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.nodes import op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import LOSSY, Replacement, rule
from onnx_hone.rules.attention.bias import ABSORBING, other_operand, range_of
from onnx_hone.rules.attention.recognition import attention_around

_HIGHEST_MASK = -1e4


@rule("Softmax", exactness=LOSSY, level=2)
def deepen_mask(softmax: Node, g: Builder) -> Replacement:
    """A Where that hides scores behind -10000 or less hides them behind the lowest number, so that attention fuses.

    That changes a row only if all of its real scores are as low as the mask was.
    """
    steps = attention_around(softmax).steps
    require(steps and op(steps[-1].node) == "Where", "no Where masks its scores last")
    where, hiding = steps[-1].node, other_operand(steps[-1])
    number = fill(hiding)
    require(number is not None and ABSORBING < number <= _HIGHEST_MASK, "its Where does not fill in a moderate mask")
    require(dtype(hiding) == DataType.FLOAT and broadcasts_into(hiding, steps[-1].scores), "its mask is not float32")
    for step in steps[:-1]:
        is_mild = op(step.node) == "Add" and range_of(other_operand(step), g).low > number / 2
        require(is_mild or op(step.node) in ("Mul", "Div"), "an earlier mask may lie as low as this one")
    lowest = g.constant(float(DataType.FLOAT.min), hiding)
    return {where.outputs[0]: g.like(where, *(lowest if value is hiding else value for value in where.inputs))}
