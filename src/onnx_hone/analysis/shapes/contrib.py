"""The output types and shapes of ONNX Runtime's own operators, as its ContribOperators.md defines them."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import DataType, Node

from onnx_hone.analysis.shapes.handlers import HANDLERS, Sizes, shape_of, shapes_of
from onnx_hone.analysis.shapes.operators import broadcast_shapes
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import maybe_shape, shape
from onnx_hone.graph.nodes import attribute, maybe_input, positive

FLOAT, INT32 = DataType.FLOAT, DataType.INT32
# For each output: its type, or the index of an input of its type. The last entry stands for all later outputs.
CONTRIB_TYPES: dict[str, Callable[[Node], list[DataType | int | None]]] = {}


def _typed(types: list[DataType | int | None], *names: str) -> list[str]:
    """Register the output types of these operators, and give their full names."""
    full = [name if name == "SimplifiedLayerNormalization" else f"com.microsoft.{name}" for name in names]
    CONTRIB_TYPES.update(dict.fromkeys(full, lambda _: types))
    return full


@shape_of(
    *_typed([0], "Gelu", "FastGelu", "BiasGelu", "QuickGelu", "BiasAdd", "BiasSoftmax", "GroupNorm"),
    *_typed([0], "RotaryEmbedding", "MoE", "QMoE", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"),
)
def _same(node: Node) -> Sizes:
    return shape(node.inputs[0])


@shapes_of(
    *_typed([1, None], "SimplifiedLayerNormalization"),
    *_typed([0, FLOAT, FLOAT, 0], "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
)
def _normalization(node: Node) -> list[Sizes | None]:
    """The result, two statistics that only training reads, and the sum that was normalized."""
    return [shape(node.inputs[0]), None, None, shape(node.inputs[0])]


@shapes_of(*_typed([2, INT32, 2], "EmbedLayerNormalization"))
def _embedding(node: Node) -> list[Sizes]:
    embedded = (*shape(node.inputs[0]), shape(node.inputs[2])[1])
    return [embedded, embedded[:1], embedded]


@shape_of(*_typed([0], "MatMulNBits", "MatMulBnb4"))
def _packed_product(node: Node) -> Sizes:
    require(attribute(node, "transB", 1), "its weight is not transposed")
    return *shape(node.inputs[0])[:-1], attribute(node, "N")


for _name in (*_typed([0], "DynamicQuantizeMatMul"), *_typed([2], "MatMulIntegerToFloat")):
    HANDLERS[_name] = HANDLERS["MatMul"]


@shape_of(*_typed([0], "FusedMatMul"))
def _fused_product(node: Node) -> Sizes:
    a, b = shape(node.inputs[0]), shape(node.inputs[1])
    require(
        min(len(a), len(b)) >= 2 and not attribute(node, "transBatchA", 0) and not attribute(node, "transBatchB", 0),
        "it transposes batch axes, or an operand is a vector",
    )
    rows, columns = a[-1 if attribute(node, "transA", 0) else -2], b[-2 if attribute(node, "transB", 0) else -1]
    return *broadcast_shapes(a[:-2], b[:-2]), rows, columns


@shape_of(*_typed([2], "GatherBlockQuantized"))
def _packed_gather(node: Node) -> Sizes:
    table: list[Dim] = list(shape(node.inputs[0]))
    axis = positive(attribute(node, "gather_axis", 0), len(table))
    if node.inputs[0] is not None and node.inputs[0].dtype == DataType.UINT8:  # Each byte holds several codes.
        table[-1] *= 8 // attribute(node, "bits", 4)
    return *table[:axis], *shape(node.inputs[1]), *table[axis + 1 :]


def _cache(node: Node, past: int, batch: Dim, heads: Dim | None) -> Sizes:
    """The length is left open, since the past and the present may share one buffer."""
    before = maybe_shape(maybe_input(node, past))
    return batch, heads, None, before[3] if before is not None and len(before) == 4 else None


@shapes_of(*_typed([0, 3, 4, 0], "GroupQueryAttention"))
def _group_query_attention(node: Node) -> list[Sizes]:
    query, heads, kv_heads = shape(node.inputs[0]), attribute(node, "num_heads"), attribute(node, "kv_num_heads")
    require(len(query) == 3, "its query does not have 3 axes")
    require(min(heads, kv_heads) > 0, "it has no heads")
    is_packed = maybe_input(node, 1) is None
    hidden = dims.floor_divide(query[2], heads + 2 * kv_heads) * heads if is_packed else query[2]
    return [(*query[:2], hidden), *(_cache(node, past, query[0], kv_heads) for past in (3, 4))]


@shapes_of(*_typed([0], "MultiHeadAttention"))
def _multi_head_attention(node: Node) -> list[Sizes]:
    query, heads = shape(node.inputs[0]), attribute(node, "num_heads")
    hidden: Dim | None = None
    if len(query) == 5:  # Query, key and value in one.
        hidden = query[2] * query[4]
    elif maybe_input(node, 2) is None:
        hidden = query[2]
    elif (value := maybe_shape(node.inputs[2])) is not None:
        hidden = value[2] if len(value) == 3 else value[1] * value[3]
    caches = [list(_cache(node, past, query[0], heads)) for past in (6, 7)]
    key, before = maybe_shape(maybe_input(node, 1)) or (), maybe_shape(maybe_input(node, 6)) or ()
    if (len(key), len(before)) == (3, 4) and maybe_input(node, 8) is None:  # No buffer is shared.
        caches[0][2] = caches[1][2] = before[2] + key[1]
    return [(*query[:2], hidden), *caches]


@shapes_of(*_typed([0], "Attention"), *_typed([2], "QAttention"))
def _attention(node: Node) -> list[Sizes]:
    sizes = attribute(node, "qkv_hidden_sizes", None)
    return [(*shape(node.inputs[0])[:2], sizes[2] if sizes else dims.floor_divide(shape(node.inputs[1])[1], 3))]


@shape_of(*_typed([0], "QLinearAdd", "QLinearMul"))
def _quantized_broadcast(node: Node) -> Sizes:
    return broadcast_shapes(shape(node.inputs[0]), shape(node.inputs[3]))


@shape_of(*_typed([1], "QLinearWhere"))
def _quantized_where(node: Node) -> Sizes:
    return broadcast_shapes(*(shape(node.inputs[index]) for index in (0, 1, 4)))


@shape_of(*_typed([1], "QLinearConcat"))
def _quantized_concat(node: Node) -> Sizes:
    parts = [shape(value) for value in node.inputs[2::3]]
    axis = positive(attribute(node, "axis"), len(parts[0]))
    return *parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :]


@shape_of(*_typed([0], "QLinearGlobalAveragePool", "QLinearAveragePool"))
def _quantized_pool(node: Node) -> Sizes:
    x = shape(node.inputs[0])
    spatial = [1 if node.op_type == "QLinearGlobalAveragePool" else None] * (len(x) - 2)
    return (x[0], *spatial, x[-1]) if attribute(node, "channels_last", 0) else (*x[:2], *spatial)


CONTRIB_TYPES["com.microsoft.QLinearConv"] = lambda _: [7]
CONTRIB_TYPES["com.microsoft.QGemm"] = lambda node: [FLOAT if maybe_input(node, 8) is None else 8]


@shape_of("com.microsoft.QGemm")
def _quantized_gemm(node: Node) -> Sizes:
    a, b = shape(node.inputs[0]), shape(node.inputs[3])
    return a[1 if attribute(node, "transA", 0) else 0], b[0 if attribute(node, "transB", 0) else 1]
