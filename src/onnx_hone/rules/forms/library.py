"""Every form that takes an operator away. Of those for one operator, the earlier is tried first."""

from __future__ import annotations

from onnx_hone.rewrite.guards import FORMS_GROUP
from onnx_hone.rewrite.rule import Rule, group
from onnx_hone.rules.forms import (
    contractions,
    definitions,
    diffusion,
    elementwise,
    function_bodies,
    fused_attention,
    fused_layers,
    fused_products,
    gathers,
    grouped_attention,
    masked,
    movement,
    normalizations,
    quantized_products,
    reductions,
    resizing,
    scatters,
    unrolling,
    windows,
)
from onnx_hone.rules.qdq import qoperator

_MEMBERS = (
    *(normalizations, diffusion, fused_layers, fused_attention, grouped_attention, fused_products, quantized_products),
    *(masked, scatters, gathers, movement, unrolling),
    *(contractions, reductions, elementwise),
    # The other rules of these files keep their operator, or are lossy.
    *(definitions.spell_out_log_sum_exp, definitions.one_hot_to_where, resizing.resize_to_gathers),
    *(windows.pool_to_global, windows.max_pool_to_gathers, windows.pad_to_concat, windows.pad_to_gathers),
    *(qoperator.qlinear_product_to_unit, qoperator.qlinear_to_unit),
    function_bodies,
)
FORMS = [form for form in group(FORMS_GROUP, *_MEMBERS) if isinstance(form, Rule)]
