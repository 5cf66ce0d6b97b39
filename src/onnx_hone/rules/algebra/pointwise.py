"""Linear layers over the channels of an image become convolutions with a kernel of one pixel."""

from __future__ import annotations

from collections import Counter

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by, producer, sole_producer, with_constant
from onnx_hone.errors import Unproved, attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import dtype, is_constant, maybe_shape, rank, shape, static_shape
from onnx_hone.graph.kinds import UNARY
from onnx_hone.graph.nodes import inputs, op, operand, permutation
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.growth import is_cheap_to_change
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule

_CHANNELS_FIRST = (0, 3, 1, 2)
_MOST_NODES = 24
_ELEMENTWISE = (UNARY | {"Add", "Div", "Mul", "Pow", "Sub"}) - {"Cast"}


@rule("Transpose", exactness=ROUNDING, level=2)
def linear_to_conv(transpose: Node, g: Builder) -> Replacement:
    """Linear layers whose result is transposed to channels first become Convs, which hold their bias.

    The Transpose moves in front of them, where it must not be larger.
    """
    result = operand(transpose)
    require(permutation(transpose) == _CHANNELS_FIRST, "it does not move the channels of an image from last to first")
    require(dtype(result) == DataType.FLOAT, "it does not work on float32")
    require(all(dims.lower(size) > 0 for size in shape(result)[1:]), "the image may be empty, which a Conv refuses")
    entry, nodes = _layers_before(result)
    require(nodes[-1].graph is transpose.graph, "the layers are in another graph")
    moved = {entry: g.like(transpose, entry)}
    for node in reversed(nodes):
        if (linear := attempt(_linear, node)) is not None:
            x, weight, bias = linear
            sizes = (*static_shape(weight)[::-1], 1, 1)
            kernel = g.computed(lambda matrix: matrix.T, weight, dtype=dtype(weight), shape=sizes)
            moved[node.outputs[0]] = g.Conv(moved[x], kernel, bias, kernel_shape=[1, 1])
        else:
            moved[node.outputs[0]] = g.like(
                node, *(None if value is None else moved.get(value, value) for value in node.inputs)
            )
    return moved[result]


def _layers_before(result: Value) -> tuple[Value, list[Node]]:
    """The input of the earliest layer that is no wider than the result, and the nodes from the result back to it."""
    unread = Counter([result])  # How many readers of each value are among the nodes.
    nodes: list[Node] = []
    found = None
    while len(nodes) < _MOST_NODES:
        value = next((value for value, count in unread.items() if count == use_count(value) and _sources(value)), None)
        if value is None:
            break
        del unread[value]
        unread.update(_sources(value))
        nodes.append(producer(value, *_ELEMENTWISE))
        entry = next(iter(unread))
        is_layer = attempt(_linear, nodes[-1]) is not None
        if is_layer and len(unread) == 1 and dims.at_least(shape(result)[-1], shape(entry)[-1]):
            found = entry, list(nodes)
    if found is None:
        raise Unproved("no linear layer with a bias, whose input is no wider than the result, leads to it")
    return found


def _sources(value: Value) -> list[Value]:
    """The images that the value is made from, by a linear layer or by an elementwise node of images and scalars."""
    node = made_by(value, *_ELEMENTWISE)
    if node is None or node is not value.producer():
        return []
    if (linear := attempt(_linear, node)) is not None:
        return [linear[0]]
    images = [source for source in inputs(node) if maybe_shape(source) != ()]
    return images if all(maybe_shape(image) == shape(value) for image in images) else []


def _linear(add: Node) -> tuple[Value, Value, Value]:
    """The x, weight and bias of MatMul(x, weight) + bias."""
    require(op(add) == "Add", "the node is not an Add")
    product, bias = with_constant(add)
    matmul = sole_producer(product, "MatMul")
    x, weight = operand(matmul, 0), operand(matmul, 1)
    require(is_constant(weight) and rank(weight) == 2, "the weight is not a constant matrix")
    require(is_cheap_to_change(weight), "other nodes read the weight")
    require(all(static_shape(weight)), "the weight is empty")
    require(rank(x) == len(_CHANNELS_FIRST), "the input is not an image")
    require(shape(bias) == shape(weight)[1:], "the bias does not have one element for each channel")
    return x, weight, bias
