"""The matrices that can be stored in blocks, with the nodes that read them, and why the others cannot."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved, require
from onnx_hone.graph.facts import Array, constant, dtype, is_constant, is_float, maybe_shape, static_shape
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import attribute, axis_of, graphs, inputs, op, operand, permutation, walk
from onnx_hone.precision.scheme import Blocks
from onnx_hone.precision.static.exempt import DECIDES_AN_INDEX, IS_A_FILTER_BANK, deciding_indices, filter_banks

BLOCK = 32
_FEWEST_OUTPUTS = 16  # A classifier's head or a router of experts saves nothing, and decides much.
_ROTATING = ("GroupQueryAttention", "RotaryEmbedding")  # Their matrices are cosines and sines.
_PASS_A_FACTOR_ON = MOVEMENT | {"Cast", "Concat"}


@dataclass(eq=False)
class Weight:
    """A matrix of [term, output], whose blocks lie along the terms. Each row of a table is an output."""

    stored: Value
    is_transposed: bool  # Whether it is stored as [output, term].
    products: list[Node] = field(default_factory=list)
    lookups: list[Node] = field(default_factory=list)

    @property
    def readers(self) -> list[Node]:
        return [*self.products, *self.lookups]

    @property
    def shape(self) -> tuple[int, ...]:
        return static_shape(self.stored)[:: -1 if self.is_transposed else 1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> Array:
        return constant(self.stored).T if self.is_transposed else constant(self.stored)


def find_weights(graph: ir.Graph, form: Blocks, kept: Collection[Node]) -> tuple[list[Weight], dict[Node, str]]:
    """And for each other node that has a float weight, the reason. Only packed codes serve both kinds of reader."""
    found: dict[tuple[Value, bool, bool], Weight] = {}
    reasons = dict.fromkeys(filter(has_weight, walk(kept)), "--keep-float names it")
    exact = {node for scope in graphs(graph) for node in deciding_indices(scope)}
    banks = {node for scope in graphs(graph) for node in filter_banks(scope)}
    for node in filter(has_weight, walk(graph)):
        try:
            require(node not in exact, DECIDES_AN_INDEX)
            require(node not in banks, IS_A_FILTER_BANK)
            is_lookup = op(node) == "Gather"
            stored, is_transposed = _table(node) if is_lookup else _matrix(node, form)
            require(dtype(stored) in (DataType.FLOAT, DataType.FLOAT16), "its weight is neither float32 nor float16")
        except Unproved as obstacle:
            reasons.setdefault(node, str(obstacle))
        if node not in reasons:
            key = stored, is_transposed, is_lookup and not form.packs_products
            weight = found.setdefault(key, Weight(stored, is_transposed))
            (weight.lookups if is_lookup else weight.products).append(node)
    _leave_shared_tables(found.values(), reasons)
    weights = [weight for weight in found.values() if weight.readers]
    return _tied(weights) if form.packs_products else weights, reasons


def _leave_shared_tables(weights: Collection[Weight], reasons: dict[Node, str]) -> None:
    """Codes speed a product up, but only make a table smaller, which they do not if its floats stay too."""
    quantized = {node for weight in weights for node in weight.readers}

    def is_needed(value: Value) -> bool:
        others = (node for node in value.consumers() if node not in quantized and op(node) != "Shape")
        return value.is_graph_output() or any(op(node) != "Transpose" or is_needed(node.outputs[0]) for node in others)

    for weight in weights:
        if is_needed(weight.stored):
            reasons |= dict.fromkeys(weight.lookups, "its table is needed in float elsewhere")
            weight.lookups.clear()


def float_weights(node: Node) -> list[Value]:
    """The float constants with two axes or more that it computes with."""
    stored = (_behind_transpose(value)[0] for value in inputs(node) if is_float(value))
    return [value for value in stored if is_constant(value) and sum(size > 1 for size in static_shape(value)) > 1]


def has_weight(node: Node) -> bool:
    return node.op_type not in ("Shape", "Transpose", *_ROTATING) and bool(float_weights(node))


def _behind_transpose(value: Value) -> tuple[Value, bool]:
    """The rules leave the Transpose of a tied weight, since folding it would make a copy."""
    node = value.producer()
    if node is not None and op(node) == "Transpose" and is_constant(node.inputs[0]) and permutation(node) == (1, 0):
        return operand(node), True
    return value, False


def _matrix(node: Node, form: Blocks) -> tuple[Value, bool]:
    require(op(node) in ("Gemm", "MatMul"), "only MatMul, Gemm and Gather have a form with blocks")
    stored, is_transposed = _behind_transpose(operand(node, 1))
    require(is_constant(stored) and len(static_shape(stored)) == 2, "its second input is no constant matrix")
    weight = Weight(stored, is_transposed != bool(attribute(node, "transB", 0)))
    terms, outputs = weight.shape
    require(terms >= BLOCK and outputs >= _FEWEST_OUTPUTS, "its weight is too small to gain from blocks")
    if form.needs_whole_blocks:
        require(terms % BLOCK == 0, f"the target needs sums whose length is a multiple of {BLOCK}")
        require(len(maybe_shape(operand(node)) or ()) != 1, "the target does not multiply a vector by blocks")
    return stored, weight.is_transposed


def _table(gather: Node) -> tuple[Value, bool]:
    stored, is_transposed = _behind_transpose(operand(gather))
    require(len(static_shape(stored)) == 2 and axis_of(gather) == 0, "it does not look up the rows of a matrix")
    require(Weight(stored, not is_transposed).shape[0] >= BLOCK, "its rows are too short to gain from blocks")
    is_factor = any(map(_multiplies_data, _final_readers(gather.outputs[0])))
    require(not is_factor, "its rows are factors, such as the cosines of a rotary embedding")
    return stored, not is_transposed


def _final_readers(value: Value) -> Iterator[Node]:
    pending, seen = [value], {value}
    for current in pending:
        for reader in current.consumers():
            if op(reader) not in _PASS_A_FACTOR_ON:
                yield reader
            elif later := [result for result in reader.outputs if result not in seen]:
                pending += later
                seen.update(later)


def _multiplies_data(node: Node) -> bool:
    """A Mul by a number or a mask, which have no channels, only scales an embedding."""
    if op(node) != "Mul":
        return node.op_type in _ROTATING
    has_channels = all((maybe_shape(value) or (1,))[-1] != 1 for value in inputs(node))
    return has_channels and not any(map(is_constant, node.inputs)) and node.inputs[0] is not node.inputs[1]


def _tied(weights: list[Weight]) -> list[Weight]:
    """Exporters often store a tied table twice, once transposed."""
    for table in [weight for weight in weights if not weight.products]:
        alike = (other for other in weights if other.products and other.shape == table.shape)
        if (twin := next((other for other in alike if _are_equal(other, table)), None)) is not None:
            twin.lookups += table.lookups
            weights.remove(table)
    return weights


def _are_equal(first: Weight, second: Weight) -> bool:
    """They are in memory together only if they begin alike."""
    starts = {weight.read()[0].tobytes() for weight in (first, second)}
    return len(starts) == 1 and np.array_equal(first.read(), second.read())
