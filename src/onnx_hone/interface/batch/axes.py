"""Carry the rows of a batch through operators that work along some axes, and treat the places on the others alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.facts import elements, fixed, maybe_shape, rank, shape
from onnx_hone.graph.kinds import REDUCTIONS, names
from onnx_hone.graph.nodes import (
    DQ,
    Q,
    attribute,
    ints,
    maybe_input,
    number,
    op,
    operand,
    opset,
    padding,
    positive,
    positives,
    reduced_axes,
)
from onnx_hone.graph.schemas import MICROSOFT, SOFTMAX_HAS_ONE_AXIS
from onnx_hone.interface.batch.rows import MIXES_ROWS, Tensor
from onnx_hone.interface.batch.site import Site, handles

_SOFTMAXES = names("Hardmax LogSoftmax Softmax")
_FROM_AXIS_ON = names("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
_QUANTIZED_SOFTMAX = f"{MICROSOFT}.QLinearSoftmax"
# What they give for one place along the axis depends on the others.
_MIXING = (
    REDUCTIONS | _SOFTMAXES | _FROM_AXIS_ON | names("ArgMax ArgMin CumSum LpNormalization TopK") | {_QUANTIZED_SOFTMAX}
)
_ON_THE_LAST_AXIS = [f"{MICROSOFT}.{name}" for name in ("BiasGelu", "FastGelu", "MatMulNBits")]


@handles(*_MIXING, *_ON_THE_LAST_AXIS, "Pad", "Slice", "Split", "Squeeze", "Tile", "Trilu", Q, DQ)
def _along_axes(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    node, x = site.node, site.input()
    assert x.axis is not None
    if op(node) in (Q, DQ) and maybe_shape(operand(node, 1)) in ((), (1,)):
        return site.outputs(rows_at=x.axis)
    require(not attribute(node, "block_size", 0) or op(node) not in (Q, DQ), "its scales are for one row's blocks")
    active = _active_axes(node)
    if op(node) in _FROM_AXIS_ON:
        require(all(weight.rank <= len(active) for weight in site.present[1:]), "its weights differ along other axes")
    if x.rank and x.axis not in active:
        dropped = sum(axis < x.axis for axis in active) if site.result.rank < x.rank else 0
        names_axes = {"axes": active} if op(node) == "Squeeze" and ints(node, "axes", None) is None else {}
        return site.outputs(rows_at=x.axis - dropped, **names_axes) if active or not names_axes else [x]
    # A first axis of size 1 is the batch itself. A longer one has had the batch merged into it.
    require(op(node) not in _MIXING or x.axis or not site.rows.is_batch_axis(x), MIXES_ROWS)
    if not active and (op(node) in REDUCTIONS or op(node) == "Squeeze"):
        require(op(node) in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Squeeze"), "it reduces a scalar")
        return [x]
    return site.unstacked_outputs(site.rows.stacked(x), **_one_axis_later(site, active))


def _active_axes(node: Node) -> list[int]:
    name, count = op(node), rank(operand(node))
    before = shape(operand(node))
    if name in REDUCTIONS:
        return reduced_axes(node)
    match name:
        case "Pad":
            return [axis for axis, amounts in enumerate(padding(node)) if amounts != (0, 0)]
        case "Slice":
            return _sliced_axes(node)
        case "Tile":
            return [axis for axis, repeats in enumerate(elements(operand(node, 1)).flat) if repeats != 1]
        case "Squeeze" if (axes := ints(node, "axes", None)) is not None:
            return sorted(positives(axes, count))
        case "Squeeze":
            return [axis for axis, size in enumerate(fixed(before)) if size == 1]
        case "Trilu":
            return [count - 2, count - 1]
        case _ if name in _ON_THE_LAST_AXIS:
            return [count - 1]
    axis = positive(number(node, "axis", -1), count)
    version = attribute(node, "opset") if name == _QUANTIZED_SOFTMAX else opset(node)
    is_softmax = name in _SOFTMAXES or name == _QUANTIZED_SOFTMAX
    return (
        list(range(axis, count)) if name in _FROM_AXIS_ON or (is_softmax and version < SOFTMAX_HAS_ONE_AXIS) else [axis]
    )


def _sliced_axes(node: Node) -> list[int]:
    starts = maybe_input(node, 1)
    count = len(attribute(node, "starts")) if starts is None else fixed(shape(starts))[0]
    return positives(ints(node, "axes", range(count)), rank(operand(node)))


def _one_axis_later(site: Site, active: list[int]) -> dict[str, Any]:
    """The node's arguments for an input with one more axis in front."""
    node, name = site.node, op(site.node)
    if name in REDUCTIONS or name in ("Slice", "Squeeze"):
        return {"axes": [axis + 1 for axis in active]}
    if name == "Pad":
        amounts = [(0, 0), *padding(node)]
        return {"pads": fixed([pair[side] for side in (0, 1) for pair in amounts]), "axes": None}
    if name == "Tile":
        return {"repeats": site.rows.sizes([1, site.input(1).value])}
    if name == "Trilu" or name in _ON_THE_LAST_AXIS:
        return {}
    return {"axis": active[0] + 1}


@handles("Concat", f"{MICROSOFT}.QLinearConcat")
def _concat(site: Site) -> Sequence[Tensor]:
    places = range(len(site.inputs)) if op(site.node) == "Concat" else range(2, len(site.inputs), 3)
    site.require_rows_only_in(places)
    rows, first = site.rows, next(x for x in site.present if x.has_rows)
    joined = positive(attribute(site.node, "axis"), first.rank)
    if first.axis is not None and first.axis != joined:
        axis = first.axis
        return site.outputs(
            *(x and rows.along(x, axis) if i in places else x for i, x in enumerate(site.inputs)), rows_at=axis
        )
    stacked = (x and rows.stacked(x) if index in places else x for index, x in enumerate(site.inputs))
    return site.unstacked_outputs(*stacked, axis=joined + 1)
