"""Carry the rows of a batch through operators that have a batch axis of their own."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import constant, is_constant
from onnx_hone.graph.kinds import names, uses_batch_statistics
from onnx_hone.graph.nodes import attribute, maybe_input, op, positives
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.interface.batch.rows import MIXES_ROWS, Tensor
from onnx_hone.interface.batch.site import Site, handles

# These inputs hold one item of a batch after another on their first axis, and so do all outputs.
_LAYERS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(names("""
        AveragePool BatchNormalization Col2Im Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool
        GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool MaxPool QLinearConv STFT SpaceToDepth
    """), (0,)),
    **{f"ai.onnx.ml.{name}": (0,) for name in names("""
        Binarizer Imputer LinearClassifier LinearRegressor Normalizer SVMClassifier SVMRegressor Scaler TreeEnsemble
        TreeEnsembleClassifier TreeEnsembleRegressor
    """)},
    "DeformConv": (0, 2, 4),
    "GridSample": (0, 1),
    "Attention": (0, 1, 2, 3, 4, 5, 6),
    "RotaryEmbedding": (0, 1, 2, 3),
    **{f"{MICROSOFT}.{name}": (0,) for name in names("GroupNorm QLinearAveragePool QLinearGlobalAveragePool")},
    f"{MICROSOFT}.Attention": (0, 3, 5),
    f"{MICROSOFT}.GridSample": (0, 1),
    f"{MICROSOFT}.FusedConv": (0, 3),
    f"{MICROSOFT}.GroupQueryAttention": (0, 1, 2, 3, 4, 5, 9, 10),
    f"{MICROSOFT}.MultiHeadAttention": (0, 1, 2, 4, 5, 6, 7),
    f"{MICROSOFT}.RotaryEmbedding": (0, 1),
    f"{MICROSOFT}.SkipLayerNormalization": (0, 1),
    f"{MICROSOFT}.SkipSimplifiedLayerNormalization": (0, 1),
}  # fmt: skip
# Below this rank their second input has no batch axis: it is one skip for all rows, or the first position of all.
_SECOND_INPUT_BROADCASTS = {
    f"{MICROSOFT}.RotaryEmbedding": 2,
    f"{MICROSOFT}.SkipLayerNormalization": 3,
    f"{MICROSOFT}.SkipSimplifiedLayerNormalization": 3,
}


@handles(*_LAYERS)
def _layer(site: Site) -> Sequence[Tensor]:
    node, rows, places = site.node, site.rows, _LAYERS[op(site.node)]
    if op(node) == "RotaryEmbedding" and maybe_input(node, 3) is not None:  # Its tables are then for all positions.
        places = (0, 3)
    if op(node) in _SECOND_INPUT_BROADCASTS:
        places = (0,) if site.input(1).rank < min(_SECOND_INPUT_BROADCASTS[op(node)], site.input().rank) else places
    site.require_rows_only_in(places)
    require(node.domain != "ai.onnx.ml" or site.input().rank > 1, "its input is one list of features")
    require(not uses_batch_statistics(node), MIXES_ROWS)
    if op(node) in ("MaxPool", f"{MICROSOFT}.Attention"):
        require(not any(map(use_count, node.outputs[1:])), "its second output does not keep the rows apart")

    def laid_out(index: int, x: Tensor) -> Tensor:
        if op(node) == "Attention" and index == 3:  # The mask broadcasts from the right.
            if not x.has_rows and (x.rank < 4 or x.shape[0] == 1):
                return x
            x = x if x.rank == 4 else rows.unstacked(rows.stacked(x, 4))
        if index not in places:
            return x
        if x.known_shape and (first := site.input().known_shape) and _differs(x.shape[0], first[0]):
            require(not x.has_rows and x.shape[0] == 1, f"its input '{x.value.name}' is not laid out like its first")
            return x
        return rows.along(x, 0)

    return site.outputs(*(x and laid_out(index, x) for index, x in enumerate(site.inputs)), rows_at=0)


def _differs(size: Dim, items: Dim) -> bool:
    """Whether an input's first size is something other than the layer's number of items."""
    return size != items and (size == 1 or (isinstance(size, int) and isinstance(items, int)))


@handles("GRU", "LSTM", "RNN")
def _recurrent(site: Site) -> Sequence[Tensor]:
    is_batch_first = attribute(site.node, "layout", 0)
    state_axis = 0 if is_batch_first else 1
    axes = {0: state_axis, 4: 0, 5: state_axis, 6: state_axis}  # The sequence, its lengths and the first states.
    site.require_rows_only_in(axes)
    inputs = (x and site.rows.along(x, axes[i]) if i in axes else x for i, x in enumerate(site.inputs))
    return site.outputs(*inputs, rows_at=[0, 0, 0] if is_batch_first else [2, 1, 1])


@handles("Resize", "Upsample")
def _resize(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    node, rows, x = site.node, site.rows, site.input()
    require(attribute(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize", "it crops each axis")
    named = positives(attribute(node, "axes", range(x.rank)), x.rank)
    sizes, factors = maybe_input(node, "sizes"), _known_scales(node)
    # A scale of 1.5 leaves a size of 1 as it is, but not a larger one.
    scaled = [axis for axis, factor in zip(named, factors, strict=False) if factor != 1]
    resized = [axis for axis in named if x.shape[axis] != site.result.shape[axis]]
    untouched = [axis for axis in range(x.rank) if axis not in (*scaled, *resized)]
    require(untouched, MIXES_ROWS)
    axis = x.axis if x.axis in untouched else untouched[0]
    if sizes is None or axis not in named:
        return site.outputs(rows.along(x, axis), rows_at=axis)
    require(attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch", "it scales the batch with the image")
    parts = [
        size if isinstance(size, int) else rows.g.Slice(sizes, starts=[index], ends=[index + 1])
        for index, size in enumerate(site.result.shape[axis] for axis in named)
    ]
    parts[named.index(axis)] = rows.grown(parts[named.index(axis)])
    return site.outputs(rows.along(x, axis), rows_at=axis, sizes=rows.sizes(parts))


def _known_scales(node: Node) -> list[float]:
    scales = maybe_input(node, "scales")
    return constant(scales).tolist() if is_constant(scales) else attribute(node, "scales", [])
