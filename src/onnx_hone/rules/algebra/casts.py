"""Casts that change nothing, alone or in a chain."""

from __future__ import annotations

import math

from onnx_ir import DataType, Node

from onnx_hone.analysis.match import producer
from onnx_hone.errors import require
from onnx_hone.graph.facts import dtype
from onnx_hone.graph.nodes import attribute, operand
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

# With the hidden bit. Narrower floats are left out: each saturates, rounds and lacks infinity in its own way.
_SIGNIFICAND_BITS = {DataType.BFLOAT16: 8, DataType.FLOAT16: 11, DataType.FLOAT: 24, DataType.DOUBLE: 53}
_INTEGERS = frozenset(kind for kind in DataType if kind.is_integer() and kind.bitwidth >= 8)
_PLAIN = frozenset((DataType.BOOL, *_INTEGERS, *_SIGNIFICAND_BITS))


@rule("Cast", exactness=EXACT)
def same_type_cast(node: Node, g: Builder) -> Replacement:
    """A Cast to the type that its input has is removed."""
    x = operand(node)
    require(
        dtype(x) == dtype(node.outputs[0]) != DataType.FLOAT8E5M2,
        "it changes the type, or saturates the infinities of float8 E5M2",
    )
    return x


@rule("Cast", exactness=EXACT)
def cast_chain(node: Node, g: Builder) -> Replacement:
    """Two Casts become one, or none, if the first loses nothing."""
    x = operand(producer(operand(node), "Cast"))
    first, middle, last = dtype(x), dtype(operand(node)), dtype(node.outputs[0])
    require({first, middle, last} <= _PLAIN, "a type is a string, a float8 or narrower than a byte")
    require(_holds(middle, first), "the first Cast may lose something")
    if first in _INTEGERS and middle in _SIGNIFICAND_BITS and last in _INTEGERS:
        require(_holds(last, first), "an integer that is out of range wraps round, and a float does not")
    return x if first == last else g.like(node, x)


@rule("Cast", exactness=EXACT)
def idle_saturate(node: Node, g: Builder) -> Replacement:
    """A Cast to another type than float8 loses its `saturate`, which means nothing there and ONNX Runtime refuses."""
    require(not attribute(node, "saturate", 1), "it does not turn saturation off")
    require(dtype(node.outputs[0]) in _PLAIN, "it casts to a string, a float8 or less than a byte")
    return g.like(node, saturate=None)


@rule("CastLike", exactness=EXACT)
def cast_like(node: Node, g: Builder) -> Replacement:
    """A CastLike to a known type becomes a Cast."""
    settings = {name: attribute.value for name, attribute in node.attributes.items()}
    return g.Cast(operand(node), to=int(dtype(operand(node, 1))), **settings)


def _holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of the narrow type is one of the wide type."""
    if narrow == DataType.BOOL or wide == DataType.BOOL:
        return narrow == DataType.BOOL
    if narrow in _SIGNIFICAND_BITS:
        return wide == narrow or (wide in _SIGNIFICAND_BITS and wide.bitwidth > narrow.bitwidth)
    if wide in _SIGNIFICAND_BITS:
        return math.log2(narrow.max) <= _SIGNIFICAND_BITS[wide]
    return bool(wide.min <= narrow.min and narrow.max <= wide.max)
