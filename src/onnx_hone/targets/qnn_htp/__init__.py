"""Qualcomm's Hexagon Tensor Processor, through ONNX Runtime's QNN provider."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone import masks
from onnx_hone.errors import HoneError
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.compiler import compile_model
from onnx_hone.targets.qnn_htp.refusals import refusal
from onnx_hone.targets.sizes import free_sizes
from onnx_hone.targets.target import Target


def _admit(model: ir.Model, options: Options, journal: Journal) -> None:
    chip_of(options)
    if free := free_sizes(model):
        raise HoneError(f"the HTP needs fixed sizes, but {free}")


TARGET = Target(
    name="qnn-htp",
    early_rules=masks.FLOAT16_RULES,
    repairs_masks=True,
    quantizes_weights=True,
    admit=_admit,
    refusal=refusal,
    compile=compile_model,
)
