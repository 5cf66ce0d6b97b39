"""Intel's NPU, through OpenVINO: 8 bits around Conv, MatMul and Add, and float16 elsewhere."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.graph.nodes import DQ, op
from onnx_hone.options import Options
from onnx_hone.rewrite.match import made_by
from onnx_hone.rewrite.rule import group
from onnx_hone.targets import npu
from onnx_hone.targets.openvino_npu import strip
from onnx_hone.targets.openvino_npu.refusals import refusal
from onnx_hone.targets.openvino_npu.review import review
from onnx_hone.targets.target import Target


def _shuns(node: Node, options: Options) -> bool:
    """A quantized MatMul that became a Gemm would lose its pairs."""
    return npu.shuns(node, options) or (op(node) == "Gemm" and any(made_by(value, DQ) for value in node.inputs))


TARGET = Target(
    name="openvino-npu",
    early_rules=[*npu.EARLY_RULES, *group("masks", strip.shrink_stripped_mask)],
    rules=[*group("strip", strip.separate_dq_reader, strip.strip_pair), *npu.RULES],
    skips=("spread", "quantize_where_scalar"),
    shuns=_shuns,
    review=review,
    refusal=refusal,
)
