"""What every NPU target does, to float models too: it has few axes, little indexing, and float16 for floats."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.errors import require
from onnx_hone.graph.facts import FLOAT16_MAX, byte_size, constant, dtype, is_constant, static_shape
from onnx_hone.graph.kinds import ELEMENTWISE
from onnx_hone.graph.nodes import DQ, Q, attribute, inputs, op, operand, walk
from onnx_hone.options import Options
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT, Replacement, group, rule
from onnx_hone.rules import masks
from onnx_hone.rules.forms import gathers
from onnx_hone.rules.qdq import qoperator
from onnx_hone.targets.ranks import LOWERED, highest_rank, lowered

HIGHEST_RANK = 5
_MOST_NAMES = 3


@rule(*LOWERED, exactness=EXACT, keeps_units=False)
def lower_rank(node: Node, g: Builder) -> Replacement:
    """An operator on more than 5 axes runs on fewer, between Reshapes."""
    return lowered(node, g, HIGHEST_RANK)


@rule(*ELEMENTWISE - {"Identity"}, exactness=EXACT)
def fold_shared_constants(node: Node, g: Builder) -> Replacement:
    """Arithmetic on constants is folded even if that copies a shared one, so that no quantizer quantizes it."""
    require(all(map(is_constant, inputs(node))), "its inputs are not all constants")
    require(g.can_afford(byte_size(node.outputs[0])), "its result would make the file too large")
    (result,) = run_node(node, [constant(value) for value in inputs(node)])
    require(result.dtype == dtype(node.outputs[0]).numpy(), "ONNX Runtime gives a result of another type")
    return g.constant(result)


EARLY_RULES = [*masks.FLOAT16_RULES, *group("qoperator", qoperator)]
RULES = group("npu", fold_shared_constants, lower_rank, gathers)


def unsupported(node: Node, options: Options) -> bool:
    """Whether the rules here would take the node apart."""
    is_indexing = op(node) in ("GatherElements", "GatherND") and is_constant(node.inputs[1])
    return is_indexing or op(node) == "Trilu" or (op(node) in LOWERED and highest_rank(node) > HIGHEST_RANK)


def has_oversized_window(pool: Node) -> bool:
    """With `ceil_mode` the standard allows that, and the EfficientNet of `transformers` has it."""
    sizes, kernel = static_shape(operand(pool))[2:], attribute(pool, "kernel_shape")
    pads = attribute(pool, "pads", [0, 0] * len(sizes))
    is_larger = any(kernel[i] > size + pads[i] + pads[i + len(sizes)] for i, size in enumerate(sizes))
    return is_larger and not attribute(pool, "auto_pad").startswith("SAME")


@graph_pass(exactness=None)
def warn_of_large_constants(g: Editor) -> None:
    """Warn of the float constants that overflow float16. A bound that does so clamps nothing either way."""
    readers = (node for node in walk(g.model.graph) if op(node) not in (Q, DQ, "Clip"))
    operands = dict.fromkeys(value for node in readers for value in inputs(node))
    found = []
    for value in operands:
        if is_constant(value) and value.dtype in (DataType.FLOAT, DataType.DOUBLE):
            sizes = np.abs(constant(value))
            if (largest := sizes.max(initial=0, where=np.isfinite(sizes))) > FLOAT16_MAX:
                found.append(f"'{value.name}' ({largest:.3g})")
    if found:
        more = f" and {len(found) - _MOST_NAMES} more" if len(found) > _MOST_NAMES else ""
        listed = ", ".join(found[:_MOST_NAMES]) + more
        g.journal.warn(
            f"The NPU computes floats in float16, which ends at 65504. These constants overflow it: {listed}."
        )
