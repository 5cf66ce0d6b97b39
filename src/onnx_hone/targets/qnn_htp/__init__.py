"""Qualcomm's Hexagon Tensor Processor, through ONNX Runtime's QNN provider."""

from __future__ import annotations

from onnx_hone.errors import HoneError
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import group
from onnx_hone.targets import npu
from onnx_hone.targets.qnn_htp import gelu, islands, lowering, norms, products, units
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.compiler import compile_model, htp_backend, precompile
from onnx_hone.targets.qnn_htp.refusals import refusal, unsupported
from onnx_hone.targets.qnn_htp.scheme import scheme
from onnx_hone.targets.sizes import free_sizes
from onnx_hone.targets.target import Target

_FUSIONS = group(
    "qnn",
    gelu.fuse_quantized_gelu,
    gelu.fuse_microsoft_gelu,
    norms.fuse_quantized_layer_norm,
    norms.fuse_quantized_rms_norm,
    norms.fuse_quantized_l2_norm,
)
_MENDS = group("qnn", gelu.plain_gelu, gelu.erf_to_tanh, norms.flatten_norm, lowering, products, units, islands)


@graph_pass(exactness=None)
def require_fixed_sizes(g: Editor) -> None:
    if free := free_sizes(g.model):
        raise HoneError(f"the HTP needs fixed sizes, but {free}")


TARGET = Target(
    name="qnn-htp",
    precisions=("int8", "w8a16"),
    scheme=scheme,
    early_rules=[*npu.EARLY_RULES, *_FUSIONS],
    rules=[*npu.RULES, *_MENDS],
    unsupported=unsupported,
    repairs_masks=True,
    quantizes_weights=True,
    check_options=chip_of,
    before_rules=[require_fixed_sizes],
    after_rules=[npu.warn_of_large_constants],
    refusal=refusal,
    backend=htp_backend,
    compile=compile_model,
    precompile=precompile,
)
