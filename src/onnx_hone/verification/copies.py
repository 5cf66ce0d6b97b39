"""Alter a copy of a model so that it can be run and compared."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph.kinds import REDUCTIONS, is_random
from onnx_hone.graph.nodes import op, walk
from onnx_hone.interface.edits import GraphEdits
from onnx_hone.rewrite.guards import RoundingGuard
from onnx_hone.shapes.facts import dtype, is_float

_ROUNDING = REDUCTIONS | {
    "Add", "Conv", "ConvTranspose", "Div", "Gemm", "InstanceNormalization", "LayerNormalization", "MatMul", "Mul",
    "Softmax", "Sub",
}  # fmt: skip


def random_nodes(model: ir.Model) -> list[Node]:
    return [node for top in (model.graph, *model.functions.values()) for node in walk(top) if is_random(node)]


def set_seeds(model: ir.Model, seeds: Iterable[int]) -> None:
    for node, seed in zip(random_nodes(model), seeds, strict=False):
        if "seed" not in node.attributes:
            node.attributes.add(ir.AttrInt64("seed", seed) if op(node) == "Dropout" else ir.AttrFloat32("seed", seed))


def is_foreign(kind: np.dtype[Any]) -> bool:
    """ONNX Runtime cannot exchange bfloat16, float8 or 4-bit tensors with numpy."""
    return kind.isbuiltin == 2


def has_foreign_type(value: Value) -> bool:
    is_tensor = type(value.type) is ir.TensorType and bool(value.dtype)
    return is_tensor and is_foreign(dtype(value).numpy()) and not value.is_initializer()


def widen_interface(model: ir.Model) -> None:
    """Take and return float32 in place of the foreign types."""
    edits = GraphEdits(model)
    for value in list(filter(has_foreign_type, model.graph.outputs)):
        edits.take_over_output(value, edits.cast(value, DataType.FLOAT))
    for value in filter(has_foreign_type, model.graph.inputs):
        edits.take_over_readers(value, edits.cast(value, dtype(value)))
        value.type = ir.TensorType(DataType.FLOAT)


def show_only(model: ir.Model, names: Iterable[str]) -> None:
    """Make these tensors of the main graph its outputs."""
    by_name = {value.name: value for node in model.graph for value in node.outputs}
    model.graph.outputs[:] = [by_name[name] for name in names]
    for value in model.graph.outputs:
        value.shape = None


def shake(model: ir.Model, seed: int) -> None:
    """Put each result of float arithmetic off by one rounding."""
    nodes = list(walk(model.graph))
    guard, edits, rng = RoundingGuard(nodes), GraphEdits(model), np.random.default_rng(seed)
    for value in (node.outputs[0] for node in nodes if op(node) in _ROUNDING):
        if is_float(value) and guard.allows([value]):
            factor = np.array(1 + float(dtype(value).eps) * rng.choice([-1, 1]), dtype(value).numpy())
            shaken = edits.behind(value, "Mul", edits.constant(factor, "nudge"))
            edits.take_over_readers(value, shaken)
            edits.take_over_output(value, shaken)
