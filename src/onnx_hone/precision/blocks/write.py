"""Replace the readers of a weight with nodes that read its codes, in the target's form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph.facts import Array, dtype
from onnx_hone.graph.nodes import DQ, attribute, inputs, maybe_input, op, operand, walk
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.precision.blocks.coding import Coded
from onnx_hone.precision.blocks.weights import BLOCK, Weight
from onnx_hone.precision.scheme import Blocks
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rules.forms.quantized_products import gathered_blocks
from onnx_hone.rules.reshaping import gemm_operand

_ROUNDS_TO_8_BITS = 4  # As an `accuracy_level`.
_REFUSED = "the nodes that would read its codes are avoided, or have no kernel"


def write_blocks(g: Editor, coded: Mapping[Weight, Coded], graph_nodes: list[Node], form: Blocks) -> dict[Node, str]:
    """The editor's model is the one with these nodes, or a copy of it. Returns the reason for each that stays."""
    own = dict(zip(graph_nodes, walk(g.model.graph), strict=True))
    reasons: dict[Node, str] = {}

    def replacement(node: Node, build: Callable[[Node], Value]) -> Value:
        try:
            return build(own[node])
        except Unproved as obstacle:
            reasons[node] = str(obstacle)
            raise

    for weight, codes in coded.items():
        writer = _Writer(g, weight, codes, form)
        for node in weight.readers:
            build = writer.lookup if node in weight.lookups else writer.product
            if not g.rewrite(own[node], functools.partial(replacement, node, build), is_step=False):
                reasons.setdefault(node, _REFUSED)
    _hoist_dqs(g)
    return reasons


def _hoist_dqs(g: Editor) -> None:
    """Out of subgraphs: ONNX Runtime cannot load a DQ in front of a MatMul if its blocks lie in an outer graph."""
    hoisted: dict[tuple[Value, ...], Value] = {}
    for holder in list(g.model.graph):
        for dq in [node for node in walk([holder]) if op(node) == DQ and node is not holder]:
            if (operands := tuple(inputs(dq))) not in hoisted:
                copy = ir.node(DQ, operands, dq.attributes, name=dq.name, version=dq.version)
                hoisted[operands] = copy.outputs[0]
                hoisted[operands].name = g.value_names.for_outer_scope(dq.outputs[0].name or "")
                g.insert([copy], before=holder)
            g.take_over_readers(dq.outputs[0], hoisted[operands])
            g.remove(dq)


class _Writer:
    """All readers of one weight share its constants."""

    def __init__(self, g: Editor, weight: Weight, coded: Coded, form: Blocks) -> None:
        self._g, self._coded, self._form, self._type = g, coded, form, dtype(weight.stored)
        self._terms, self._outputs = weight.shape
        self._blocks, self._is_tied = -(-self._terms // BLOCK), bool(weight.products)

    @functools.cached_property
    def _packed(self) -> Value:
        sizes = self._outputs, self._blocks, BLOCK * self._coded.bits // 8
        shape = sizes if self._is_tied else (sizes[0], sizes[1] * sizes[2])
        return self._g.computed(self._coded.packed, dtype=DataType.UINT8, shape=shape)

    @functools.cached_property
    def _scales(self) -> Value:
        return self._g.computed(self._coded.scales, dtype=self._type, shape=(self._outputs, self._blocks))

    @functools.cached_property
    def _dq_operands(self) -> tuple[Value, Value]:
        g, coded, terms = self._g, self._coded, self._terms
        kind = DataType.INT4 if coded.bits == 4 else DataType.INT8
        codes = g.computed(functools.partial(_signed_codes, coded, terms), dtype=kind, shape=(terms, self._outputs))
        return codes, g.computed(lambda: coded.scales().T, dtype=self._type, shape=(self._blocks, self._outputs))

    def product(self, node: Node) -> Value:
        g, x = self._g, operand(node)
        if x.type is None:  # As behind a function. A product's operands have one type.
            x.type = ir.TensorType(self._type)
        if not self._form.packs_products:
            matrix = g.op(DQ, *self._dq_operands, axis=0, block_size=BLOCK)
            return g.like(node, x, matrix, transB=None) if op(node) == "Gemm" else g.like(node, x, matrix)
        result = g.op(
            "MatMulNBits",
            gemm_operand(g, node, 0),
            self._packed,
            self._scales,
            domain=MICROSOFT,
            K=self._terms,
            N=self._outputs,
            bits=self._coded.bits,
            block_size=BLOCK,
            accuracy_level=_ROUNDS_TO_8_BITS if self._form.rounds_inputs else None,
        )
        # DirectML takes no bias here, and the CPU fuses an Add by itself.
        result, bias = self._times(result, attribute(node, "alpha", 1)), maybe_input(node, 2)
        beta = attribute(node, "beta", 1)
        return result if bias is None or beta == 0 else g.Add(result, self._times(bias, beta))

    def _times(self, value: Value, factor: float) -> Value:
        return value if factor == 1 else self._g.Mul(value, self._g.constant(factor, value))

    def lookup(self, gather: Node) -> Value:
        g, indices, bits = self._g, operand(gather, 1), self._coded.bits
        table = (
            g.Reshape(self._packed, shape=[self._outputs, self._blocks * BLOCK * bits // 8])
            if self._is_tied
            else self._packed
        )
        if self._form.packs_tables:
            rows = g.op(
                "GatherBlockQuantized", table, indices, self._scales, domain=MICROSOFT,
                bits=bits, block_size=BLOCK, gather_axis=0, quantize_axis=1,
            )  # fmt: skip
        else:  # Gather takes no 4-bit type, and a DQ in front of it would unpack the whole table in each run.
            rows = gathered_blocks(g, table, indices, self._scales, None, bits, BLOCK)
        return g.Slice(rows, starts=[0], ends=[self._terms], axes=[-1]) if self._terms % BLOCK else rows


def _signed_codes(coded: Coded, terms: int) -> Array:
    """As [term, output]."""
    packed = coded.packed()
    raised = np.stack([packed & 15, packed >> 4], -1) if coded.bits == 4 else packed
    return (raised.reshape(len(packed), -1)[:, :terms] - np.uint8(1 << coded.bits - 1)).view(np.int8).T
