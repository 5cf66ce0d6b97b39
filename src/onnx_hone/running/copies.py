"""Alter a copy of a model so that it can be run and compared."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.graph import edges
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.kinds import is_random
from onnx_hone.graph.nodes import op, operand, walk
from onnx_hone.rewrite.editor import Editor
from onnx_hone.running.splicing import Splicer

_QOPERATOR_PRODUCTS = ("QLinearConv", "QLinearMatMul", "com.microsoft.QGemm", "com.microsoft.QLinearConv")


def random_nodes(model: ir.Model) -> list[Node]:
    return [node for top in (model.graph, *model.functions.values()) for node in walk(top) if is_random(node)]


def set_seeds(model: ir.Model, seeds: Iterable[int]) -> None:
    for node, number in zip(random_nodes(model), seeds, strict=False):
        seed = (number + 1) * 7919  # The generator treats 0 as 1, and starts alike from small seeds.
        if "seed" not in node.attributes:
            node.attributes.add(ir.AttrInt64("seed", seed) if op(node) == "Dropout" else ir.AttrFloat32("seed", seed))


def mixed_sign_products(model: ir.Model) -> list[Node]:
    """The QOperator nodes that multiply uint8 by int8, as their zero points tell."""
    products = (node for node in walk(model.graph) if op(node) in _QOPERATOR_PRODUCTS and len(node.inputs) > 5)
    return [node for node in products if [_type(node.inputs[i]) for i in (2, 5)] == [DataType.UINT8, DataType.INT8]]


def _type(value: Value | None) -> DataType | None:
    """A copy has no inferred types, so a Constant node's is read off its tensor."""
    if value is None:
        return None
    stored = ir.convenience.get_const_tensor(value)
    return value.dtype if stored is None else stored.dtype


def make_weights_unsigned(model: ir.Model) -> None:
    """The same values in uint8, whose products no processor saturates."""
    s = Splicer(model)
    for node in mixed_sign_products(model):
        for index in (3, 5):
            s.go_behind(operand(node, index))
            moved = s.op("Add", s.op("Cast", operand(node, index), to=DataType.INT32), s.constant(128, np.int32))
            edges.set_input(node, index, s.op("Cast", moved, to=DataType.UINT8))


def is_extension_dtype(kind: np.dtype[Any]) -> bool:
    """ONNX Runtime cannot exchange bfloat16, float8 or 4-bit tensors with numpy."""
    return kind.isbuiltin == 2


def has_extension_dtype(value: Value) -> bool:
    is_tensor = type(value.type) is ir.TensorType and bool(value.dtype)
    return is_tensor and is_extension_dtype(dtype(value).numpy()) and not value.is_initializer()


def widen_interface(model: ir.Model) -> None:
    """Take and return float32 in place of the types that numpy has only through ml_dtypes."""
    g = Editor(model)
    for value in list(filter(has_extension_dtype, model.graph.outputs)):
        g.take_over_output(value, g.cast(value, DataType.FLOAT))
    for value in filter(has_extension_dtype, model.graph.inputs):
        g.take_over_readers(value, g.cast(value, dtype(value)))
        value.type = ir.TensorType(DataType.FLOAT)


def show_only(model: ir.Model, names: Iterable[str]) -> None:
    """Make these tensors of the main graph its outputs."""
    model.graph.outputs[:] = dict.fromkeys(_named(model, names))
    for value in model.graph.outputs:
        value.shape = None if value.producer() else value.shape


def show_sizes(model: ir.Model, names: Iterable[str]) -> None:
    """Give the number of elements of these tensors in place of the tensors."""
    s, sizes = Splicer(model), []
    for value in _named(model, names):
        s.go_behind(value)
        size = s.op("Size", value)
        value.name, size.name, size.type = size.name, value.name, ir.TensorType(DataType.INT64)
        sizes.append(size)
    model.graph.outputs[:] = sizes


def cut_at(model: ir.Model, names: Iterable[str]) -> None:
    """Make these tensors outputs too, and let their readers take a new input in their place."""
    g = Editor(model)
    for value in _named(model, names):
        given = Value(name=given_name(value.name or ""), type=value.type)
        g.take_over_readers(value, given)
        model.graph.inputs.append(given)
        if not value.is_graph_output():
            value.shape = None
            model.graph.outputs.append(value)


def feed_in(model: ir.Model, given: Mapping[str, str]) -> None:
    """Let the readers of these tensors take new inputs, of the names that they map to."""
    g, new = Editor(model), dict[str, Value]()
    for value, name in zip(_named(model, given), given.values(), strict=True):
        g.take_over_readers(value, new.setdefault(name, Value(name=name, type=value.type)))
    model.graph.inputs.extend(new.values())


def given_name(name: str) -> str:
    return f"onnx_hone.given.{name}"


def _named(model: ir.Model, names: Iterable[str]) -> list[Value]:
    given = (*model.graph.inputs, *model.graph.initializers.values())
    by_name = {value.name: value for value in (*given, *(value for node in model.graph for value in node.outputs))}
    return [by_name[name] for name in names]
