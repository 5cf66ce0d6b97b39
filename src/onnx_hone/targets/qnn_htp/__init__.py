"""Qualcomm's Hexagon Tensor Processor, through ONNX Runtime's QNN provider."""

from __future__ import annotations

from dataclasses import replace

from onnx_ir import Node

from onnx_hone.errors import HoneError, require
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass, graph_pass
from onnx_hone.rewrite.rule import LOSSY, Replacement, Rule, group
from onnx_hone.rules.forms import definitions, elementwise, reductions, resizing, windows
from onnx_hone.rules.masks.passes import repaired, rewrite_masks
from onnx_hone.targets import npu
from onnx_hone.targets.qnn_htp import codes, emulator, gelu, islands, lowering, norms, partial, products, units
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.compiler import compile_model, htp_backend, precompile
from onnx_hone.targets.qnn_htp.refusals import doubt, has_unfit_tensor, refusal, unsupported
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


def _where_unsupported(form: Rule | Pass) -> Rule:
    """The rule, for the nodes that the HTP has something against."""
    assert isinstance(form, Rule)

    def function(node: Node, g: Builder) -> Replacement:
        require(unsupported(node, g.options), "the HTP takes it as it is")
        require(not has_unfit_tensor(node), "the HTP would refuse its tensors in any other form too")
        return form.function(node, g)

    return replace(form, function=function)


@graph_pass(exactness=LOSSY, keeps_units=False)
def repair_converted_mask(g: Editor) -> None:
    """A mask that was hidden among QOperator nodes is repaired once they are node units."""
    is_wanted = not {"masks", "repair_mask"} & set(g.options.skip)
    if is_wanted and any(step.author.group == "qoperator" for step in g.journal.steps):
        rewrite_masks(g, repaired)


_CODES = [
    *group("qnn", codes.int16_to_uint16, codes.transpose_tied_table),
    *group("qnn", codes.one_scale_for_activation, codes.channel_factors_into_scales),
]
_FORMS = map(_where_unsupported, group("qnn", resizing, windows, definitions))
_LOWERING = [
    *group("qnn", gelu.plain_gelu, gelu.erf_to_tanh, norms.flatten_norm, lowering),
    *group("qnn", norms.float_norm_without_squares),
    *group("qnn", elementwise.spell_out_integer_sign, reductions.spell_out_reduction, elementwise.spell_out_activation),
    *_FORMS,
    *group("qnn", products, emulator.reciprocal_to_div, emulator.broadcast_apart_from_norm, emulator.log_in_float),
    *group("qnn", emulator.cumsum_in_16_bits, emulator.scatter_in_one_scale, emulator.count_indices_from_start),
    *group("qnn", emulator.hard_sigmoid_in_float, emulator.expand_integer_factor),
    *group("qnn", emulator.gather_along_first_axis, partial.dequantize_batch_norm_weights),
    *group("qnn", emulator.cast_in_two_steps, codes.match_code_types, units, partial.symmetric_weight_codes),
    *group("qnn", partial.biased_matmul_to_gemm, partial.quantize_product_result, partial.dequantize_float_weights),
    *group("qnn", islands, partial.factor_out_scales),
]


@graph_pass(exactness=None)
def require_fixed_sizes(g: Editor) -> None:
    if free := free_sizes(g.model):
        raise HoneError(f"the HTP needs fixed sizes, but {free}")


TARGET = Target(
    name="qnn-htp",
    precisions=("int8", "w8a16"),
    scheme=scheme,
    early_rules=[*npu.EARLY_RULES, *group("masks", repair_converted_mask), *_FUSIONS],
    rules=[*npu.RULES, *_CODES, *_LOWERING],
    unsupported=unsupported,
    repairs_masks=True,
    quantizes_weights=True,
    check_options=chip_of,
    before_rules=[require_fixed_sizes],
    after_rules=[
        npu.warn_of_large_constants,
        norms.tell_of_fused_ranges,
        partial.warn_of_float_products,
        emulator.warn_of_wrong_forms,
    ],
    refusal=refusal,
    doubt=doubt,
    backend=htp_backend,
    compile=compile_model,
    precompile=precompile,
)
