"""Find the attention around a Softmax: back to the product of queries and keys, and on to that with the values."""

from __future__ import annotations

import math

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import broadcasts_into, is_filled_with
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import dtype, is_constant, is_float, maybe_shape, rank, shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, op, operand
from onnx_hone.rules.attention.description import Attention, Cache, Heads, Product, Step
from onnx_hone.rules.attention.heads import cache_of, heads_of, keeps_matrices, scaling, transposes_matrices

_MOST_STEPS = 10
# The inputs through which the scores may come.
_WAYS_BACK = {
    **dict.fromkeys(("Add", "Max", "Mul"), (0, 1)),
    **dict.fromkeys(("Cast", "Div", "Sub", "Tanh", *RESHAPES), (0,)),
    "Where": (1, 2),
}
_UNPROVED_SIZES = "a mask is not proved to fit the queries. Name the sizes alike, or fix them with --dim"


def attention_around(softmax: Node) -> Attention:
    product, steps = scores_of(softmax)
    require(maybe_shape(product.result) and maybe_shape(operand(softmax)), "the rank of its scores is not known")
    require(axis_of(softmax) == rank(operand(softmax)) - 1, "its Softmax is not over the keys")
    require(use_count(product.result) == use_count(operand(softmax)) == 1, "another node reads its scores")
    mixing, zeroes_masked_rows = _reader_of_weights(softmax)
    kind = dtype(product.result)
    require(kind in (DataType.FLOAT, DataType.FLOAT16), "the operators take only float32 and float16")
    require(dtype(mixing.result) == kind, "its values have another type than its queries")
    require(dtype(operand(softmax)) in (kind, DataType.FLOAT), "its Softmax has another precision")

    leading = shape(product.result)[:-2]
    query = heads_of(product.left, leading, is_transposed=product.is_swapped)
    key = heads_of(product.right, leading, is_transposed=not product.is_swapped)
    value = heads_of(mixing.right, shape(mixing.result)[:-2], is_transposed=mixing.is_swapped)
    require(shape(mixing.result)[:-2] == shape(mixing.left)[:-2], "its values are not proved to have its batch size")
    require(not is_constant(key.tensor) and not is_constant(value.tensor), "its keys or values are weights")
    require(query.repeats == 1, "its queries are broadcast over the keys' heads")
    require(key.repeats == value.repeats, "its keys and values have different numbers of heads")
    require(value.factor == 1, "its values are scaled")
    require(all(isinstance(heads.size, int) and heads.size for heads in (query, key, value)), "a head's size is free")
    # A mask cannot widen the rows of the scores beyond the values' length, or the second product would fail.
    require(key.length in (value.length, shape(operand(softmax))[-1]), "its keys and values may differ in length")

    batch, count = _batch_and_heads([leading, shape(operand(softmax))[:-2], shape(query.tensor)[:-2]], key.repeats)
    scale = query.factor * key.factor * math.prod(_factor(step, softmax) for step in steps)
    require(float(DataType.FLOAT.tiny) < scale < float(DataType.FLOAT.max), "its scale does not fit in float32")
    caches = attempt(_caches, key, value, (batch, count // key.repeats), softmax)
    rows, columns = shape(operand(softmax))[-2:]
    lengths = (rows, columns if _stays(key.length, columns) else key.length)
    return Attention(
        query, key, value, batch, count, lengths, scale, steps, caches, zeroes_masked_rows, softmax, mixing
    )


def scores_of(softmax: Node) -> tuple[Product, tuple[Step, ...]]:
    """The MatMul of two computed tensors that the Softmax's input comes from, and the steps from there on."""
    pending: list[tuple[Value, tuple[Step, ...]]] = [(operand(softmax), ())]
    for scores, steps in pending:
        node = scores.producer()
        if node is None or not is_float(scores):
            continue
        is_swapped = bool(attempt(transposes_matrices, node))
        product = operand(node).producer() if is_swapped else node
        if product is not None and op(product) == "MatMul" and not is_constant(operand(product, int(not is_swapped))):
            return Product(product, is_swapped), steps
        ways = _WAYS_BACK.get(op(node), ()) if len(steps) < _MOST_STEPS else ()
        sources = [operand(node, index) for index in ways if index < len(node.inputs)]
        pending += [(source, (Step(node, source), *steps)) for source in sources]
    raise Unproved("its input is no product of queries and keys")


def _factor(step: Step, softmax: Node) -> float:
    """By what the step multiplies the scores, beside what it adds to them."""
    node, before, after = step.node, shape(step.scores), shape(step.node.outputs[0])
    require(use_count(step.scores) == use_count(node.outputs[0]) == 1, "another node reads its scores")
    require(op(node) != "Tanh", "its scores are capped by a Tanh")
    require(op(node) != "Cast" or node.outputs[0] is operand(softmax), "its scores change type before they are masked")
    if op(node) in RESHAPES:
        require(keeps_matrices(node), "a Reshape of its scores is not proved to keep their rows")
    else:
        require(len(node.inputs) <= 2 or op(node) == "Where", "a Max of its scores has several bounds")
        require(len(before) == len(after) and all(map(_stays, before[:-1], after[:-1])), _UNPROVED_SIZES)
    return scaling(node)[1] if op(node) in ("Mul", "Div") else 1.0


def _stays(size: Dim, broadcast: Dim) -> bool:
    """Whether a size is the same after a broadcast, wherever that works.

    A Reshape to a size that is 0 copies another instead, and one above 1 does not broadcast with that 0.
    """
    copied = dims.atom_of(size, "or_copy")
    return size == broadcast or (copied is not None and copied.args[0] == broadcast and dims.lower(copied.args[1]) > 1)


def _reader_of_weights(softmax: Node) -> tuple[Product, bool]:
    """The MatMul with the values, and whether NaNs are made zeros on the way there."""
    weights, is_guarded = softmax.outputs[0], False
    while True:
        guard = attempt(_guard_against_nan, weights)
        reader = guard or sole_reader(weights)
        if reader is None or reader.graph is not softmax.graph:
            raise Unproved("its attention weights are used for more than mixing the values")
        if op(reader) == "MatMul" and operand(reader) is weights:
            return Product(reader, is_swapped=False), is_guarded
        swapped = sole_reader(reader.outputs[0]) if transposes_matrices(reader) else None
        if swapped is not None and op(swapped) == "MatMul" and operand(swapped, 1) is reader.outputs[0]:
            require(swapped.graph is softmax.graph, "its values are mixed in another graph")
            return Product(swapped, is_swapped=True), is_guarded
        is_cast = op(reader) == "Cast" and dtype(reader.outputs[0]) in (DataType.FLOAT, DataType.FLOAT16)
        require(guard or is_cast or keeps_matrices(reader), f"a {op(reader)} lies between its Softmax and its values")
        weights, is_guarded = reader.outputs[0], is_guarded or guard is not None


def _guard_against_nan(weights: Value) -> Node:
    """The Where of Where(IsNaN(weights), 0, weights)."""
    readers = {op(reader): reader for reader in weights.consumers()}
    require(use_count(weights) == 2 and readers.keys() == {"IsNaN", "Where"}, "they are not tested for NaN")
    where = readers["Where"]
    is_zero = is_filled_with(operand(where, 1), 0) and broadcasts_into(operand(where, 1), weights)
    require(sole_reader(readers["IsNaN"].outputs[0]) is where and is_zero, "NaNs do not become zeros")
    return where


def _batch_and_heads(leadings: list[Shape], repeats: int) -> tuple[Dim, int]:
    """Part the leading axes. Where batch and heads are merged everywhere, each head is a batch entry of its own."""
    for leading in leadings:
        for split in range(len(leading) - 1, 0, -1):
            count = dims.product(leading[split:])
            if isinstance(count, int) and count and not count % repeats:
                return dims.product(leading[:split]), count
    require(repeats == 1, "its grouped heads cannot be told from its batch")
    return dims.product(leadings[0]), 1


def _caches(key: Heads, value: Heads, leading: Shape, softmax: Node) -> tuple[Cache, Cache]:
    keys, values = cache_of(key, leading), cache_of(value, leading)
    require(shape(keys.past) == shape(values.past), "the two caches may differ in shape")
    require(keys.present.graph is values.present.graph is softmax.graph, "the cache is joined in another graph")
    return keys, values
