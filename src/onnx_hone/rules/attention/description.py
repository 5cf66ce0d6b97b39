"""What is known of one attention, whatever its spelling."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_ir import Node, Value

from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import shape
from onnx_hone.graph.nodes import operand


@dataclass(frozen=True)
class Heads:
    """The queries, keys or values: a matrix of `length` rows and `size` columns for each batch entry and head."""

    tensor: Value  # The matrices are its last two axes.
    is_transposed: bool = False
    repeats: int = 1  # How many heads in a row share one matrix.
    factor: float = 1.0
    is_shared: bool = False  # Whether another node reads it, or a tensor on its way to the product.

    @property
    def length(self) -> Dim:
        return shape(self.tensor)[-1 if self.is_transposed else -2]

    @property
    def size(self) -> Dim:
        return shape(self.tensor)[-2 if self.is_transposed else -1]


@dataclass(frozen=True)
class Product:
    """A MatMul. `result` is left @ right, or its transpose if the MatMul multiplies their transposes the other way."""

    node: Node
    is_swapped: bool

    @property
    def left(self) -> Value:
        return operand(self.node, int(self.is_swapped))

    @property
    def right(self) -> Value:
        return operand(self.node, int(not self.is_swapped))

    @property
    def result(self) -> Value:
        return self.node.outputs[0]


@dataclass(frozen=True)
class Cache:
    """The keys or values are `present`, which is `past` followed by `new`."""

    past: Value
    new: Heads
    present: Value


@dataclass(frozen=True)
class Step:
    """A node between the product of queries and keys and the Softmax, and its input that comes from that product."""

    node: Node
    scores: Value


@dataclass(frozen=True)
class Attention:
    """Softmax(scale * query @ transposed key + what the steps make of scores of 0) @ value."""

    query: Heads
    key: Heads
    value: Heads
    batch: Dim
    heads: int
    lengths: tuple[Dim, Dim]  # How many queries and keys there are, in the terms of the masks' shapes.
    scale: float
    steps: tuple[Step, ...]
    caches: tuple[Cache, Cache] | None
    # A row whose scores are all -infinity gives zeros, as in PyTorch's SDPA, and not NaN.
    zeroes_masked_rows: bool
    softmax: Node
    mixing: Product  # Of the attention weights and the values.
