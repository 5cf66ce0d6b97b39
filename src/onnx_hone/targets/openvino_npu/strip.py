"""Strip the pairs that the NPU does better without, and leave the clamps that they stood for."""

from __future__ import annotations

import contextlib

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, dtype, shape
from onnx_hone.graph.nodes import DQ, Q, inputs, op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, rule
from onnx_hone.rules.masks.passes import repaired, rewrite_masks
from onnx_hone.targets.openvino_npu.decisions import CONVERTS_KEY, DECIDING_READERS, QdqPair, converts
from onnx_hone.targets.openvino_npu.nans import least_divisor, may_prevent_nan, may_swallow_nan
from onnx_hone.targets.openvino_npu.review import overflows_float16

# Rounding a zero point shifts a range by up to half a step, in this pair and in the one that bounds its source.
_SLACK_STEPS = 1.001


@graph_pass(exactness=LOSSY, keeps_units=False)
def shrink_stripped_mask(g: Editor) -> None:
    """A huge mask constant is brought into float16's range before the 16-bit pairs that hold it are stripped."""
    rewrite_masks(g, repaired, _reads_16_bit_pair)


def _reads_16_bit_pair(softmax: Node) -> bool:
    pair = attempt(QdqPair.making, softmax.inputs[0])
    return pair is not None and pair.quantization.code_type.bitwidth == 16


@rule(*DECIDING_READERS, exactness=EXACT)
def separate_dq_reader(node: Node, g: Builder) -> Replacement:
    """An operator gets a DQ of its own where a pair is kept for some readers and stripped for others."""
    for value in inputs(node):
        with contextlib.suppress(Unproved):
            pair = QdqPair.making(value)
            if use_count(value) > node.inputs.count(value) and _needs_own_dq(pair, node, g):
                own = g.like(pair.dq)
                return g.like(node, *(own if other is value else other for other in node.inputs))
    raise Unproved("it shares no DQ with a reader for which the pair is decided otherwise")


def _needs_own_dq(pair: QdqPair, reader: Node, g: Builder) -> bool:
    """Whether the readers disagree, and this one's decision is not the default. The others keep the shared DQ."""

    def stays(for_reader: Node | None) -> bool:
        return pair.decide(for_reader, g.options.quantized_io).kept

    return stays(reader) != stays(pair.q) and g.memo(pair.dq, lambda: len(set(map(stays, pair.readers))) > 1)


@rule(DQ, exactness=LOSSY, keeps_units=False)
def strip_pair(dq: Node, g: Builder) -> Replacement:
    """A Q/DQ pair is removed unless it has 8 bits and lies at a Conv, MatMul or Add. Its clamp stays if it matters."""
    pair = QdqPair.making(dq.outputs[0])
    decisions = {reader: pair.decide(reader, g.options.quantized_io) for reader in pair.readers}
    require(
        not any(decision.kept for decision in decisions.values()),
        "the pair stays for one of its readers, as the report's Q/DQ pairs tell",
    )
    require(not may_swallow_nan(pair), "its Q may swallow a NaN, which a clamp would pass on")
    result = _clamped(pair, g)
    for reader in decisions:
        if reader is not None and op(reader) == Q and converts(dq, reader):
            g.annotate(reader, CONVERTS_KEY, pair.quantization.code_type.name.lower())
    g.report("pairs", pair.to_json(decisions))
    g.report("float16_overflows", [pair.source.name] if overflows_float16(dq) else [])
    return result


def _clamped(pair: QdqPair, g: Builder) -> Value:
    """Its source within the range of the codes, by no more operators than that takes."""
    x, quantization, slack_steps = pair.source, pair.quantization, 0 if may_prevent_nan(pair) else _SLACK_STEPS
    largest = float(dtype(x).max)
    with np.errstate(invalid="ignore"):  # The scale may be infinite.
        low, high = (np.clip(np.nan_to_num(end), -largest, largest) for end in quantization.value_range)
    known, slack = g.memo("ranges", Ranges).of(x), slack_steps * abs(quantization.scale.astype(float))
    # An end at 0 gets no slack, since a root or a logarithm may count on the sign.
    clips_low, clips_high = (
        (known.low < low - np.where(low, slack, 0)).any(),
        (known.high > high + np.where(high, slack, 0)).any(),
    )
    if known.low <= 0 and (floor := least_divisor(pair)):
        low, clips_low = np.full_like(low, floor), np.True_
    if not clips_high and not clips_low:
        return x
    if not clips_high and not low.any():
        return g.Relu(x)
    if quantization.is_per_tensor:
        return g.Clip(x, min=_rounded(low, x).item(), max=_rounded(high, x).item())
    lows, highs = (g.constant(quantization.spread(_rounded(end, x), shape(x))) for end in (low, high))
    return g.Min(g.Max(x, lows), highs)


def _rounded(bound: Array, like: Value) -> Array:
    return np.asarray(bound).astype(dtype(like).numpy())
