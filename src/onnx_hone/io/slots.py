"""Every place where a model holds a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
from onnx_ir import AttributeType, TensorProtocol

from onnx_hone.graph.nodes import graphs, label

Setter = Callable[[TensorProtocol], None]


def tensor_slots(model: ir.Model) -> Iterator[tuple[str, TensorProtocol, Setter]]:
    """Each tensor, with a name for messages and a function that puts another in its place."""
    for top in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in graphs(top):
            for name, value in graph.initializers.items():
                if value.const_value is not None:
                    yield name, value.const_value, functools.partial(setattr, value, "const_value")
            for node in graph:
                for attr in node.attributes.data.values():
                    if attr.type is AttributeType.TENSOR and attr.value is not None:
                        yield label(node), attr.value, functools.partial(_set_attribute, node, attr)


def _set_attribute(node: ir.Node, attr: ir.Attr, tensor: TensorProtocol) -> None:
    node.attributes[attr.name] = ir.AttrTensor(attr.name, tensor, doc_string=attr.doc_string)


def notes_of(tensor: TensorProtocol) -> dict[str, Any]:
    """What a tensor has beside its contents, as keywords for the one that stands in for it."""
    return {"name": tensor.name, "doc_string": tensor.doc_string, "metadata_props": dict(tensor.metadata_props)}


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for _, tensor, _ in tensor_slots(model))
