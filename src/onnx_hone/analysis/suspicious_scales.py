"""Find scales that let a quantized model run and make it wrong."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by, producer
from onnx_hone.analysis.quantization import Quantization, is_real_constant, real_constant
from onnx_hone.analysis.ranges import Ranges
from onnx_hone.analysis.units import quantizer
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph.facts import is_float
from onnx_hone.graph.nodes import DQ, Q, inputs, label, maybe_input, op, operand, reads, walk

# A pair is too coarse for its tensor if its range is this many times wider.
_LEAST_WASTE = 8
_BIAS_TOLERANCE = 0.01
_MOST_OF_A_KIND = 5
# Floats that decide sizes and places, and are no data.
_ARGUMENTS = {"Range": ("start", "limit", "delta"), "Resize": ("scales", "roi"), "Upsample": ("scales",)}


def suspicious_scales(model: ir.Model, load_input: Callable[[], ir.Model] | None = None) -> list[str]:
    """One sentence for each fault. `load_input` gives the model that this one was made from, whose names flags take."""
    concats = _squeezing_concats(model, may_advise=load_input is None)
    if concats and load_input is not None:
        concats = _squeezing_concats(load_input(), may_advise=True) or concats
    return [
        *concats,
        *_findings(model, _unusable_scale, Q),
        *_findings(model, _quantized_argument, *_ARGUMENTS),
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


def _squeezing_concats(model: ir.Model, may_advise: bool) -> list[str]:
    ranges, concats = Ranges(), (node for node in walk(model.graph) if op(node) == "Concat")
    found = {concat: sentence for concat in concats if (sentence := attempt(_squeezing_concat, concat, ranges))}
    sentences = list(found.values())[:_MOST_OF_A_KIND]
    if may_advise and (cut := [concat for concat in found if concat.graph is model.graph]):
        names = dict.fromkeys(value.name or "" for value in _ends_before(cut, model, ranges))
        them = "it" if len(found) == 1 else "all such Concats"
        sentences[-1] += f" To end the model before {them}, pass --outputs {shlex.quote(','.join(names))}"
    return sentences


def _squeezing_concat(concat: Node, ranges: Ranges) -> str:
    joined = Quantization.of(quantizer(concat.outputs[0]))
    require(
        joined.is_per_tensor and joined.code_type.is_integer() and joined.is_increasing,
        "the Concat's Q does not make integer codes with one positive scale",
    )
    step, count = joined.scale.item(), 2**joined.code_type.bitwidth
    parts = [_best_form(value, ranges) for value in inputs(concat)]
    # A tensor of one value, such as padding, needs no more than one code.
    widths = {
        part: width for part in parts if not is_real_constant(part) and 0 < (width := ranges.of(part).width) < np.inf
    }
    require(widths, "no input has a known range")
    narrowest = min(widths, key=widths.__getitem__)
    codes = int(widths[narrowest] / step) + 1
    require(codes**2 <= count, "no input loses half of its bits")
    low, high = ranges.of(narrowest)
    return (
        f"Concat '{label(concat)}' joins its inputs under one scale of {step:.3g}, which leaves '{narrowest.name}' "
        f"({low:.3g} to {high:.3g}) only {codes} of {count} codes."
    )


def _best_form(value: Value, ranges: Ranges) -> Value:
    """The value, or what it was before its own pair if that already has the Concat's coarse scale."""
    dq = made_by(value, DQ)
    q = made_by(dq.inputs[0], Q) if dq is not None else None
    is_coarse = q is not None and _LEAST_WASTE * ranges.of(operand(q)).width < ranges.of(value).width
    return operand(q) if q is not None and is_coarse else value


def _ends_before(concats: list[Node], model: ir.Model, ranges: Ranges) -> list[Value]:
    """The tensors that flow into these nodes or into what follows them, and the outputs that none of them reaches."""
    lost: set[Value] = set()
    computed = set(model.graph.inputs)
    ends = []
    for node in model.graph:
        read = reads(node)
        if node in concats or not lost.isdisjoint(read):
            ends += [value for value in read if value in computed and value not in lost and is_float(value)]
            lost.update(node.outputs)
        elif not computed.isdisjoint(read):
            computed.update(node.outputs)
    return [*(_best_form(end, ranges) for end in ends), *(value for value in model.graph.outputs if value not in lost)]


def _unusable_scale(q: Node) -> str:
    scale = Quantization.of(q).scale.astype(float)
    bad = scale[(scale == 0) | ~np.isfinite(scale)]
    require(bad.size, "every scale is finite and other than 0")
    return f"'{operand(q).name}' is quantized with a scale of {bad[0]:g}, which loses all its values."


def _quantized_argument(node: Node) -> str:
    name = next((name for name in _ARGUMENTS[op(node)] if _is_rounded(maybe_input(node, name))), None)
    require(name, "no argument was rounded")
    return (
        f"A quantizer has rounded the '{name}' input of {node.op_type} '{label(node)}', so its result may have another "
        "size, or the model may not run. Quantize the model again and leave that input in float."
    )


def _is_rounded(argument: Value | None) -> bool:
    """Whether it comes from a DQ, and is not known to hold just whole numbers and halves."""
    if made_by(argument, DQ) is None:
        return False
    numbers = attempt(real_constant, argument)
    return numbers is None or bool((2 * numbers % 1).any())


def _misscaled_bias(node: Node) -> str:
    source, weight, bias = (Quantization.of(producer(operand(node, index), DQ)) for index in range(3))
    require(bias.code_type == DataType.INT32, "the bias is not int32")
    require(source.is_per_tensor and not weight.block_size, "the input has several scales, or the weight has blocks")
    wanted, found = source.scale.item() * weight.scale.astype(float).ravel(), bias.scale.astype(float).ravel()
    require(
        1 in (wanted.size, found.size) or wanted.size == found.size,
        "the bias and the weight have different numbers of scales",
    )
    require(not np.allclose(found, wanted, rtol=_BIAS_TOLERANCE, atol=0), "the bias has the right scale")
    return (
        f"The bias of {node.op_type} '{label(node)}' has a scale other than the input's times the weight's. "
        "An integer kernel that assumes this product adds a wrong bias."
    )
