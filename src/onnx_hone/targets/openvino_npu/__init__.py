"""Intel's NPU, through OpenVINO: 8 bits around Conv, MatMul and Add, and float16 elsewhere."""

from onnx_hone import masks
from onnx_hone.rewrite.rule import group
from onnx_hone.targets.openvino_npu import strip
from onnx_hone.targets.openvino_npu.refusals import refusal
from onnx_hone.targets.openvino_npu.review import review
from onnx_hone.targets.target import Target

TARGET = Target(
    name="openvino-npu",
    early_rules=[*masks.FLOAT16_RULES, *group("masks", strip.shrink_stripped_mask)],
    rules=group("strip", strip.separate_dq_reader, strip.strip_pair),
    # The first two add pairs. The others make a Gemm of a MatMul, whose pairs would then go.
    skips=("spread", "quantize_where_scalar", "matmul_add_to_gemm", "flatten_rows"),
    review=review,
    refusal=refusal,
)
