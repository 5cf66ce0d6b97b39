"""Keep a Split in integers when one of its parts has lost its readers."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.analysis.units import dequantizer, has_unread_part
from onnx_hone.errors import require
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.structure.slices import parts_as_slices


@rule("Split", exactness=EXACT)
def split_with_unread_part(split: Node, g: Builder) -> Replacement:
    """A quantized Split with a part that nothing reads becomes Slices, since a node unit needs a Q on each output."""
    require(dequantizer(split.inputs[0]) is not None, "its input has no DQ")
    require(has_unread_part(split), "all its parts are read")
    return parts_as_slices(split, g)
