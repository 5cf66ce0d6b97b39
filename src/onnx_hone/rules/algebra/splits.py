"""What is done to each part of a Split is done once, to the whole."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import Node, Value

from onnx_hone.analysis.match import operands_where, sole_producer, with_constant
from onnx_hone.analysis.shapes.reshape import joining_axis
from onnx_hone.errors import require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import fixed, is_constant, rank, shape
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import axis_of, op, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.algebra.numbers import joined_vectors
from onnx_hone.rules.algebra.reshaping import reshape


@rule("Split", exactness=EXACT, level=2)
def cast_before_split(split: Node, g: Builder) -> Replacement:
    """Equal Casts of all parts of a Split become one in front of it."""
    casts = _readers(split, "Cast")
    require(len({str(sorted(map(str, cast.attributes.values()))) for cast in casts}) == 1, "the Casts differ")
    return _results(casts, g.copy(split, g.like(casts[0], operand(split))))


@rule("Split", exactness=EXACT, level=2)
def bias_before_split(split: Node, g: Builder) -> Replacement:
    """The biases that are added to the parts of a Split become one in front of it."""
    lengths = _lengths_of_last_axis(split)
    biases = [_bias(part) for part in split.outputs]
    require(sum(bias is not None for bias in biases) >= max(2, len(biases) / 2), "too few parts get a bias")
    parts = g.copy(split, g.Add(operand(split), joined_vectors(biases, lengths, g)))
    olds = [
        old if bias is None else old.consumers()[0].outputs[0] for old, bias in zip(split.outputs, biases, strict=True)
    ]
    return dict(zip(olds, parts, strict=True))


@rule("Split", exactness=EXACT, level=2)
def scale_before_split(split: Node, g: Builder) -> Replacement:
    """The scales of the parts of a Split become one in front of it: constants, or constants times one number."""
    lengths, muls = _lengths_of_last_axis(split), _readers(split, "Mul")
    scales = [
        operands_where(mul, lambda value: value.producer() is not split, "from outside the Split")[1] for mul in muls
    ]
    if all(map(is_constant, scales)):
        whole = joined_vectors(scales, lengths, g)
    else:  # As behind a MatMulInteger, where the number is the scale of the dynamically quantized input.
        numbers, vectors = zip(*(with_constant(sole_producer(scale, "Mul")) for scale in scales), strict=True)
        require(
            len(set(numbers)) == 1 and rank(numbers[0]) == 0, "the computed scales are not constants times one scalar"
        )
        whole = g.Mul(numbers[0], joined_vectors(vectors, lengths, g))
    return _results(muls, g.copy(split, g.Mul(operand(split), whole)))


@rule("Split", exactness=EXACT, level=2)
def reshape_before_split(split: Node, g: Builder) -> Replacement:
    """Matching Reshapes of all parts of a Split become one in front of it."""
    x, reshapes = operand(split), _readers(split, *RESHAPES)
    shapes = [shape(node.outputs[0]) for node in reshapes]
    axis = joining_axis(shapes, dims.product(shape(x)[: axis_of(split)]))
    lengths = fixed([sizes[axis] for sizes in shapes])
    whole = reshape(x, (*shapes[0][:axis], sum(lengths), *shapes[0][axis + 1 :]), g)
    return _results(reshapes, g.ops("Split", whole, count=len(lengths), split=lengths, axis=axis))


def _readers(split: Node, *ops: str) -> list[Node]:
    """The sole reader of each part, which must be one of these operators."""
    readers = [reader for part in split.outputs if (reader := sole_reader(part)) is not None and op(reader) in ops]
    require(
        len(set(readers)) == len(split.outputs) > 1,
        "its parts are not each read by one node of the kind that the rule moves",
    )
    require(all(reader.graph is split.graph for reader in readers), "a reader is in another graph")
    require(
        all(op(r) == "Mul" or operand(r) is part for r, part in zip(readers, split.outputs, strict=True)),
        "a reader takes its part as an argument, and not as its data",
    )
    return readers


def _results(readers: Sequence[Node], parts: Sequence[Value]) -> dict[Value, Value]:
    return {reader.outputs[0]: part for reader, part in zip(readers, parts, strict=True)}


def _lengths_of_last_axis(split: Node) -> tuple[int, ...]:
    require(axis_of(split) == rank(operand(split)) - 1, "it does not cut the last axis")
    return fixed([shape(part)[-1] for part in split.outputs])


def _bias(part: Value) -> Value | None:
    add = sole_reader(part)
    if add is None or op(add) != "Add" or add.graph is not part.graph:
        return None
    return next((value for value in add.inputs if is_constant(value) and shape(value) == shape(part)[-1:]), None)
