"""Compute now what does not depend on the inputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.compute.arithmetic import numpy_function
from onnx_hone.analysis.compute.movement import MOVED, data_count, mover
from onnx_hone.analysis.compute.runtime import runtime_function
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import Array, byte_size, constant, dtype, facts, is_constant, maybe_shape, static_shape
from onnx_hone.graph.kinds import CONTROL_FLOW, is_deterministic
from onnx_hone.graph.nodes import DQ, inputs, op
from onnx_hone.graph.schemas import signature_of
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.constants import new_constant
from onnx_hone.rewrite.growth import require_room_to_fold
from onnx_hone.rewrite.rule import ANY, EXACT, Replacement, rule

# A DQ's constant input is a quantized weight, which must stay one.
_NEVER_FOLDED = frozenset(("Constant", DQ, *CONTROL_FLOW))
# The size of their output depends on the data, but never exceeds a small multiple of the input's.
_BOUNDED_OUTPUT = frozenset(("Compress", "NonZero", "Unique"))
_MOST_BYTES_KEPT = 1 << 18
_LONGEST_FLOAT_RANGE = 1 << 20


@rule("Constant", exactness=EXACT)
def constant_to_initializer(node: Node, g: Builder) -> Replacement:
    """A Constant node becomes an initializer."""
    tensor = facts(node.outputs[0]).tensor
    if tensor is None or node.outputs[0].is_graph_output():
        raise Unproved("it is a graph output, or holds strings or a sparse tensor")
    return g.constants.stand_in(new_constant(tensor))


@rule(ANY, exactness=EXACT, otherwise="it is no shape computation whose result is the same at every size")
def fold_known_sizes(node: Node, g: Builder) -> Replacement:
    """A shape computation whose result is the same at every size becomes a constant."""
    known = {}
    for value in node.outputs:
        found = facts(value).elements
        if found is not None and use_count(value) and all(isinstance(element, int) for element in found.flat):
            known[value] = g.constant(found.astype(dtype(value).numpy()))
    return known or None


@rule(ANY, exactness=EXACT, otherwise="an input is not a constant, or it is a Constant, a DQ or control flow")
def fold_constants(node: Node, g: Builder) -> Replacement:
    """A node whose inputs are all constants becomes its result, unless that is random or too large."""
    operands = inputs(node)
    if not all(map(is_constant, operands)) or op(node) in _NEVER_FOLDED:
        return None
    require(signature_of(node) is not None, "it is not a standard operator")
    require(is_deterministic(node), "it may give another result at each run")
    results = [value for value in node.outputs if value.name != ""]
    require(all(dtype(value) != DataType.STRING for value in (*operands, *results)), "it works on strings")
    if not _is_bounded(node):
        require_room_to_fold(node, sum(byte_size(value) for value in results if use_count(value)), g.growth_limit)
    if op(node) in MOVED:
        return [_moved(node, index, g) if use_count(value) else None for index, value in enumerate(node.outputs)]
    if function := numpy_function(node):
        return _computed(function, operands, results[0], g)
    return _run(node, results, g)


def _run(node: Node, results: Sequence[Value], g: Builder) -> Replacement:
    """In ONNX Runtime. A large result is dropped once it is known to come out, and computed again for writing."""
    operands, function = inputs(node), runtime_function(node)
    arrays = function(*map(constant, operands))
    require(
        all(getattr(a, "dtype", None) == dtype(v).numpy() for a, v in zip(arrays, results, strict=True)),
        "ONNX Runtime gives a result of another type than was inferred",
    )
    require_room_to_fold(node, sum(array.nbytes for array in arrays), g.growth_limit)
    if len(arrays) == 1 and arrays[0].nbytes > _MOST_BYTES_KEPT:
        return g.computed(lambda *data: function(*data)[0], *operands, dtype=dtype(results[0]), shape=arrays[0].shape)
    return {value: g.constant(array) for value, array in zip(results, arrays, strict=True)}


def _is_bounded(node: Node) -> bool:
    """Whether it is safe to compute the node although its output's size is not known beforehand."""
    if op(node) == "Range" and dtype(node.outputs[0]).is_floating_point():
        start, limit, step = (float(constant(value).item()) for value in node.inputs)
        return step != 0 and math.isfinite(limit - start) and abs((limit - start) / step) < _LONGEST_FLOAT_RANGE
    return op(node) in _BOUNDED_OUTPUT and maybe_shape(node.inputs[0]) is not None


def _moved(node: Node, output: int, g: Builder) -> Value:
    move = mover(node, output)
    return _computed(lambda *data: move(list(data)), inputs(node)[: data_count(node)], node.outputs[output], g)


def _computed(function: Callable[..., Array], sources: Sequence[Value], like: Value, g: Builder) -> Value:
    return g.computed(function, *sources, dtype=dtype(like), shape=static_shape(like))
