"""What every NPU target does, to float models too: it has few axes, little indexing, and float16 for floats."""

from __future__ import annotations

import math

import numpy as np
from onnx_ir import DataType, Node

from onnx_hone.analysis.compute.runtime import run_node
from onnx_hone.errors import require
from onnx_hone.graph.facts import FLOAT16_MAX, Array, byte_size, constant, dtype, is_constant, scalar, static_shape
from onnx_hone.graph.kinds import ELEMENTWISE
from onnx_hone.graph.nodes import DQ, Q, attribute, axis_of, inputs, maybe_input, op, operand, walk
from onnx_hone.options import Options
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT, Replacement, group, rule
from onnx_hone.rules import masks
from onnx_hone.rules.qdq import qoperator
from onnx_hone.targets.grids import reshaped_input, reshaped_output
from onnx_hone.targets.ranks import LOWERED, highest_rank, lowered

HIGHEST_RANK = 5
_MOST_NAMES = 3


@rule(*LOWERED, exactness=EXACT, keeps_units=False)
def lower_rank(node: Node, g: Builder) -> Replacement:
    """An operator on more than 5 axes runs on fewer, between Reshapes."""
    return lowered(node, g, HIGHEST_RANK)


@rule("GatherND", exactness=EXACT, keeps_units=False)
def flatten_gather_nd(node: Node, g: Builder) -> Replacement:
    """A GatherND with constant indices becomes a Gather from the flattened tensor."""
    indices, batch_rank = constant(operand(node, 1)), attribute(node, "batch_dims", 0)
    sizes = static_shape(operand(node))
    require(indices.size, "it has no indices")
    require(indices.shape[:batch_rank] == sizes[:batch_rank], "its indices differ from its data in their batch sizes")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_rank]
    return _gathered(node, [*batches, *np.moveaxis(indices, -1, 0)], g)


@rule("GatherElements", exactness=EXACT, keeps_units=False)
def flatten_gather_elements(node: Node, g: Builder) -> Replacement:
    """A GatherElements with constant indices becomes a Gather from the flattened tensor."""
    indices = constant(operand(node, 1))
    require(indices.size, "it has no indices")
    require(indices.ndim == len(static_shape(operand(node))), "its indices differ from its data in rank")
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis_of(node)] = indices
    return _gathered(node, coordinates, g)


def _gathered(node: Node, coordinates: list[Array], g: Builder) -> Replacement:
    """The slices of the node's first input at these coordinates along its first axes."""
    sizes, count = static_shape(operand(node)), len(coordinates)
    require(count <= len(sizes), "its indices have too many coordinates")
    require(math.prod(sizes[:count]) <= DataType.INT32.max, "its data has too many elements for int32 indices")
    require(
        all(((-size <= place) & (place < size)).all() for place, size in zip(coordinates, sizes, strict=False)),
        "an index is out of range",
    )
    flat = np.ravel_multi_index(coordinates, sizes[:count], mode="wrap").ravel()
    rows = [math.prod(sizes[:count]), *([math.prod(sizes[count:])] if sizes[count:] else [])]
    picked = g.Gather(reshaped_input(g, operand(node), rows), g.constant(flat, DataType.INT32))
    return reshaped_output(g, picked, node.outputs[0])


@rule("Trilu", exactness=EXACT, keeps_units=False)
def trilu_to_where(node: Node, g: Builder) -> Replacement:
    """A Trilu becomes a Where, or an And, with a constant triangle."""
    x, diagonal = operand(node), maybe_input(node, 1)
    require(not is_constant(x), "its input is a constant, which folds")
    *_, rows, columns = static_shape(x)
    offset = 0 if diagonal is None else max(-rows, min(scalar(diagonal), columns))
    require(rows and columns, "its input is empty")
    require(g.can_afford(rows * columns), "the triangle would make the file too large")
    kept = ~np.tri(rows, columns, offset - 1, bool) if attribute(node, "upper") else np.tri(rows, columns, offset, bool)
    if dtype(x) == DataType.BOOL:
        return g.And(x, g.constant(kept))
    return g.Where(g.constant(kept), x, g.constant(0, x))


@rule(*ELEMENTWISE - {"Identity"}, exactness=EXACT)
def fold_shared_constants(node: Node, g: Builder) -> Replacement:
    """Arithmetic on constants that other nodes read too is folded all the same, so that no quantizer takes it up."""
    require(all(map(is_constant, inputs(node))), "its inputs are not all constants")
    require(g.can_afford(byte_size(node.outputs[0])), "its result would make the file too large")
    (result,) = run_node(node, [constant(value) for value in inputs(node)])
    require(result.dtype == dtype(node.outputs[0]).numpy(), "ONNX Runtime gives a result of another type")
    return g.constant(result)


EARLY_RULES = [*masks.FLOAT16_RULES, *group("qoperator", qoperator)]
RULES = group("npu", fold_shared_constants, lower_rank, flatten_gather_nd, flatten_gather_elements, trilu_to_where)


def unsupported(node: Node, options: Options) -> bool:
    """Whether the rules here would take the node apart."""
    is_indexing = op(node) in ("GatherElements", "GatherND") and is_constant(node.inputs[1])
    return is_indexing or op(node) == "Trilu" or (op(node) in LOWERED and highest_rank(node) > HIGHEST_RANK)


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
