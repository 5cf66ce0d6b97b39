"""Qualcomm's Hexagon Tensor Processor, through ONNX Runtime's QNN provider."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import group
from onnx_hone.targets import npu
from onnx_hone.targets.qnn_htp import gelu, islands, lowering, norms, products, units
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.compiler import compile_model
from onnx_hone.targets.qnn_htp.refusals import refusal, shuns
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


def _admit(model: ir.Model, options: Options, journal: Journal) -> None:
    chip_of(options)
    if free := free_sizes(model):
        raise HoneError(f"the HTP needs fixed sizes, but {free}")


def _review(model: ir.Model, options: Options, journal: Journal) -> None:
    npu.warn_of_large_constants(model, journal)


TARGET = Target(
    name="qnn-htp",
    early_rules=[*npu.EARLY_RULES, *_FUSIONS],
    rules=[*npu.RULES, *_MENDS],
    shuns=shuns,
    repairs_masks=True,
    quantizes_weights=True,
    admit=_admit,
    review=_review,
    refusal=refusal,
    compile=compile_model,
)
