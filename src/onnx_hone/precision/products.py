"""A Conv, Gemm or MatMul with a constant weight, seen as rows times a matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import attempt, require
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, static_shape
from onnx_hone.graph.nodes import attribute, maybe_input, op, operand
from onnx_hone.precision.observing.windows import Windows


@dataclass(frozen=True)
class Product:
    node: Node
    weight: Value
    axis: int  # The weight's axis of output channels.
    groups: int

    @staticmethod
    def of(node: Node) -> Product:
        require(op(node) in ("Conv", "Gemm", "MatMul"), "it is no product")
        weight = operand(node, 1)
        require(is_constant(weight) and not is_constant(node.inputs[0]), "it has no weight as its second input")
        require(dtype(weight) == DataType.FLOAT and all(static_shape(weight)), "its weight is empty, or no float32")
        if op(node) == "Conv":
            return Product(node, weight, 0, attribute(node, "group"))
        is_plain = not attribute(node, "transA", 0) and attribute(node, "alpha", 1) == attribute(node, "beta", 1) == 1
        require(is_plain and len(static_shape(weight)) == 2, "it is no plain product with a matrix")
        return Product(node, weight, 0 if attribute(node, "transB", 0) else 1, 1)

    @property
    def x(self) -> Value:
        return operand(self.node)

    @property
    def shape(self) -> tuple[int, ...]:
        return static_shape(self.weight)

    @property
    def channel_axis(self) -> int:
        """Of the input and the output, counted from the back."""
        return 1 - len(self.shape)

    @property
    def outputs(self) -> int:
        return self.shape[self.axis]

    @property
    def depth(self) -> int:
        """How many terms each sum has."""
        return math.prod(self.shape) // self.outputs

    @property
    def bias_input(self) -> tuple[Node, int] | None:
        """The node and input that add a constant to each channel: the product's own, or those of an Add behind it."""
        node, index = self.node, 2
        if op(node) == "MatMul" and (reader := sole_reader(node.outputs[0])) and op(reader) == "Add":
            node, index = reader, 1 - reader.inputs.index(node.outputs[0])
        bias = maybe_input(node, index)
        return (node, index) if is_constant(bias) and static_shape(bias) == (self.outputs,) else None

    def matrices(self, weight: Array | None = None) -> Array:
        """The weight as [group, term, output]."""
        weight = constant(self.weight) if weight is None else weight
        if self.axis:
            return weight[None]
        return weight.reshape(self.groups, -1, self.depth).transpose(0, 2, 1)

    def as_weight(self, matrices: Array) -> Array:
        return matrices[0] if self.axis else matrices.transpose(0, 2, 1).reshape(self.shape)

    def by_position(self, tensor: Array) -> Array:
        """An input or an output as [position, channel]."""
        return np.moveaxis(tensor, self.channel_axis, -1).reshape(-1, tensor.shape[self.channel_axis])

    def rows(self, x: Array, output_shape: tuple[int, ...], positions: Array) -> Array:
        """What the matrices are multiplied with at these positions of the output, as [position, group, term]."""
        if op(self.node) != "Conv":
            return self.by_position(x)[positions, None]
        batch, *place = np.unravel_index(positions, (output_shape[0], *output_shape[2:]))
        views = Windows(self.node, self.shape[2:], x.shape, output_shape).views(x)
        patches = np.stack([np.moveaxis(view, 1, -1)[(batch, *place)] for view in views], -1)
        return patches.reshape(len(positions), self.groups, self.depth)


def products_of(graph: ir.Graph) -> dict[Node, Product]:
    return {node: product for node in graph if (product := attempt(Product.of, node))}
