"""ONNX Runtime's CUDA and DirectML providers. One model serves both, so it has only what both of them take."""

from __future__ import annotations

from onnx_hone.precision.scheme import Blocks
from onnx_hone.rewrite.rule import group
from onnx_hone.rewrite.target import Form
from onnx_hone.rules.attention.deep_masks import deepen_mask
from onnx_hone.rules.forms import fused_attention
from onnx_hone.targets.ort_gpu import fusions
from onnx_hone.targets.ort_gpu.kernels import unsupported
from onnx_hone.targets.ort_gpu.review import warn_of_cpu_nodes, warn_of_unfused_attention
from onnx_hone.targets.ort_gpu.sizes import prove_sizes_nonzero
from onnx_hone.targets.target import Target

# DirectML lacks the standard's operators. Spelled out, they are fused again into ONNX Runtime's own.
_LOWERING = group("forms", fused_attention.spell_out_attention, fused_attention.spell_out_rotary_embedding)

TARGET = Target(
    name="ort-gpu",
    precisions=("int4", "float16", "float32"),
    # DirectML has no GatherBlockQuantized, and its MatMulNBits reads the codes as if no block were padded.
    blocks=Blocks(packs_products=True, needs_whole_blocks=True),
    early_rules=[*_LOWERING, *group("gpu", prove_sizes_nonzero)],
    rules=group("gpu", deepen_mask, fusions),
    preferred_forms=(Form.MICROSOFT_ATTENTION,),
    # A bias is free in the fused operator behind a MatMul, while CUDA's Gemm first copies it into the result.
    skips=("flatten_rows",),
    unsupported=unsupported,
    before_precision=[warn_of_unfused_attention],
    after_rules=[warn_of_cpu_nodes],
)
