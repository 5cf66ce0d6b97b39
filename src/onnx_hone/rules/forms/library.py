"""Every form that takes an operator away. Of those for one operator, the earlier is tried first."""

from __future__ import annotations

from onnx_hone.rewrite.guards import FORMS_GROUP
from onnx_hone.rewrite.rule import Rule, group
from onnx_hone.rules.forms import (
    contractions,
    elementwise,
    function_bodies,
    fused_attention,
    fused_layers,
    fused_products,
    grouped_attention,
    masked,
    movement,
    normalizations,
    quantized_products,
    reductions,
    scatters,
    unrolling,
)

_MEMBERS = (
    *(normalizations, fused_layers, fused_attention, grouped_attention, fused_products, quantized_products),
    *(masked, scatters, movement, unrolling),
    *(contractions, reductions, elementwise),
    function_bodies,
)
FORMS = [form for form in group(FORMS_GROUP, *_MEMBERS) if isinstance(form, Rule)]
