"""Find scales that let a quantized model run and make it wrong."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.quantization import Quantization
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import DQ, Q, inputs, label, op, operand, walk

# A pair is too coarse for its tensor if its range is this many times wider.
_LEAST_WASTE = 8
_BIAS_TOLERANCE = 0.01
_MOST_OF_A_KIND = 5


def suspicious_scales(model: ir.Model) -> list[str]:
    """One sentence for each fault in a model."""
    ranges = Ranges()
    return [
        *_findings(model, lambda concat: _squeezing_concat(concat, model, ranges), "Concat"),
        *_findings(model, _unusable_scale, Q),
        *_findings(model, _misscaled_bias, "Conv", "ConvTranspose", "Gemm"),
    ]


def _findings(model: ir.Model, describe: Callable[[Node], str], *ops: str) -> list[str]:
    """What `describe` says of the first few nodes on which it does not give up."""
    sentences: list[str] = []
    for node in walk(model.graph):
        if op(node) in ops and len(sentences) < _MOST_OF_A_KIND:
            with contextlib.suppress(Unproved):
                sentences.append(describe(node))
    return sentences


def _squeezing_concat(concat: Node, model: ir.Model, ranges: Ranges) -> str:
    joined = Quantization.of(quantizer(concat.outputs[0]))
    require(joined.is_per_tensor and joined.code_type.is_integer() and joined.is_increasing)
    step, count = joined.scale.item(), 2**joined.code_type.bitwidth
    parts = [_best_form(value, ranges) for value in inputs(concat)]
    # A tensor of one value, such as padding, needs no more than one code.
    widths = {part: width for part in parts if not _is_stored(part) and 0 < (width := ranges.of(part).width) < np.inf}
    require(widths)
    narrowest = min(widths, key=widths.__getitem__)
    codes = int(widths[narrowest] / step) + 1
    require(codes**2 <= count)  # It has lost half of its bits.
    low, high = ranges.of(narrowest)
    sentence = (
        f"Concat '{label(concat)}' joins its inputs under one scale of {step:.3g}, which leaves '{narrowest.name}' "
        f"({low:.3g} to {high:.3g}) only {codes} of {count} codes."
    )
    if concat.graph is not model.graph:
        return sentence
    names = dict.fromkeys(value.name or "" for value in (*parts, *_outputs_apart_from(concat, model)))
    return f"{sentence} To end the model before it, pass --outputs {shlex.quote(','.join(names))}"


def _best_form(value: Value, ranges: Ranges) -> Value:
    """The value, or what it was before its own pair if that already has the Concat's coarse scale."""
    dq = made_by(value, DQ)
    q = made_by(dq.inputs[0], Q) if dq is not None else None
    is_coarse = q is not None and _LEAST_WASTE * ranges.of(operand(q)).width < ranges.of(value).width
    return operand(q) if q is not None and is_coarse else value


def _is_stored(value: Value) -> bool:
    dq = made_by(value, DQ)
    return is_constant(value if dq is None else dq.inputs[0])


def _outputs_apart_from(first: Node, model: ir.Model) -> list[Value]:
    """The graph's outputs that do not depend on the node."""
    reached = set(first.outputs)
    for node in model.graph:
        if any(not reached.isdisjoint(inner.inputs) for inner in walk([node])):
            reached.update(node.outputs)
    return [value for value in model.graph.outputs if value not in reached]


def _unusable_scale(q: Node) -> str:
    scale = Quantization.of(q).scale.astype(float)
    bad = scale[(scale == 0) | ~np.isfinite(scale)]
    require(bad.size)
    return f"'{operand(q).name}' is quantized with a scale of {bad[0]:g}, which loses all its values."


def _misscaled_bias(node: Node) -> str:
    source, weight, bias = (Quantization.of(producer(operand(node, index), DQ)) for index in range(3))
    require(bias.code_type == DataType.INT32 and source.is_per_tensor and not weight.block_size)
    wanted, found = source.scale.item() * weight.scale.astype(float).ravel(), bias.scale.astype(float).ravel()
    require(1 in (wanted.size, found.size) or wanted.size == found.size)
    require(not np.allclose(found, wanted, rtol=_BIAS_TOLERANCE, atol=0))
    return (
        f"The bias of {node.op_type} '{label(node)}' has a scale other than the input's times the weight's. "
        "An integer kernel that assumes this product adds a wrong bias."
    )
