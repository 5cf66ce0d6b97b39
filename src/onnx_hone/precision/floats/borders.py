"""Choose the float16 nodes so that the fewest elements are cast."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from onnx_ir import Graph, Node, Value

from onnx_hone.graph.facts import SMALL_BYTES, byte_size, is_constant, maybe_shape
from onnx_hone.graph.kinds import names
from onnx_hone.graph.nodes import inputs, op, values
from onnx_hone.precision.floats.slots import TAKE_ANY_FLOAT, Slots, is_float32
from onnx_hone.rules.layout.cut import Cut

# The arithmetic of these, and not their memory traffic, takes their time, so they are worth any Cast.
HEAVY = names("""
    Attention Conv ConvTranspose DeformConv Einsum GRU Gemm GroupQueryAttention LSTM MatMul MatMulNBits
    MultiHeadAttention RNN
""")
_FREE_SIZE, _UNKNOWN_COUNT = 16, 4096  # Guesses, for a tensor that no run has shown.
_FORCED = 1 << 200


def count_of(value: Value, counts: Mapping[Value, int]) -> int:
    sizes = maybe_shape(value)
    if value in counts or sizes is None:
        return counts.get(value, _UNKNOWN_COUNT)
    return math.prod(size if isinstance(size, int) else _FREE_SIZE for size in sizes)


def is_heavy(node: Node) -> bool:
    """Whether float16 is what the node is there to gain from: it multiplies matrices, or has weights."""
    weights = (value for value in inputs(node) if is_float32(value) and is_constant(value))
    return node.op_type in HEAVY or any(byte_size(weight) > SMALL_BYTES for weight in weights)


def choose(
    graph: Graph, slots: Mapping[Node, Slots], kept: Collection[Node], counts: Mapping[Value, int]
) -> list[Node]:
    """Every heavy node that is not kept, and of the others as many as need no more Casts."""
    free = [node for node in slots if node not in kept]
    if not any(map(is_heavy, free)):
        return free
    # A vertex that moves is float32, and the cut moves as few as it can. The last one stands for all that must be.
    vertices, wide = {node: vertex for vertex, node in enumerate(free)}, len(free)
    cut = Cut(wide + 1)
    cut.charge(wide, _FORCED, 0)
    for node in filter(is_heavy, free):
        cut.charge(vertices[node], 0, _FORCED)
    for value in values(graph):
        if not is_float32(value) or is_constant(value):
            continue
        source = value.producer()
        ends = {vertices[source] if source in vertices and value.index() in slots[source].outputs else wide}
        ends |= {wide} if value.is_graph_output() else set()
        for reader, index in value.uses():
            if op(reader) not in TAKE_ANY_FLOAT:
                ends.add(vertices[reader] if reader in vertices and index in slots[reader].inputs else wide)
        if len(ends) > 1:  # One Cast serves all readers, and is needed unless all ends agree.
            some_half, some_wide = cut.any_of(sorted(ends), moves=False), cut.any_of(sorted(ends), moves=True)
            cut.charge_split(some_half, some_wide, count_of(value, counts) + 1)
    return [node for node, is_wide in zip(free, cut.solve(), strict=False) if not is_wide]
