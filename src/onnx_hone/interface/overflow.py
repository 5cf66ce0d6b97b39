"""Which int64 arithmetic would give another result in int32, as `length * 16000 / 44100` does."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.ranges import Ranges
from onnx_hone.graph.dims import LARGEST_SIZE, LARGEST_SUMMED_SIZE
from onnx_hone.graph.facts import constant, is_constant
from onnx_hone.graph.kinds import MOVEMENT, names
from onnx_hone.graph.nodes import op, subgraphs, walk

INT32, INT64 = DataType.INT32, DataType.INT64
_SUMS = names("Add Sub Sum")
# Their results may be larger than their operands.
_GROWING = _SUMS | names("""
    BitShift CumProd CumSum Einsum Gemm MatMul Mul Pow PRelu ReduceL1 ReduceL2 ReduceProd ReduceSum ReduceSumSquare Size
""")
_SCATTERS = names("ScatterElements ScatterND")
# The low 32 bits of their results follow from those of their operands.
_WRAPPING = names("Add Mul Neg Sub")
# The second input of these is an index or a shape, so the model runs only where it fits.
_INDEXED = _SCATTERS | names("Expand Gather GatherElements GatherND Reshape Split Tile")


class _Need(enum.IntEnum):
    """What the readers of a value need of it."""

    FITTING = 0  # Only the elements that fit in int32 count.
    LOW_BITS = 1  # It may wrap round on the way to such elements.
    ALL_BITS = 2


class Overflows:
    """The model's int64 inputs and outputs are taken to fit in int32, as `--int32` says. All else must be proved."""

    def __init__(self, model: ir.Model) -> None:
        self._graph, nodes = model.graph, list(walk(model.graph))
        self._owners = {body: node for node in nodes for body in subgraphs(node)}
        given: dict[Value, tuple[float, float]]
        given = {value: (-(2**31), 2**31 - 1) for value in model.graph.inputs if value.dtype == INT64}
        self._ranges = Ranges(given)
        shapes = (node.outputs[0] for node in nodes if op(node) == "Shape")
        free = [value for value in shapes if self._ranges.of(value).high >= LARGEST_SIZE]
        self._summed_ranges = Ranges(given | dict.fromkeys(free, (0, LARGEST_SUMMED_SIZE)))
        self.large = self._find_large(nodes)
        self._needs: dict[Value, _Need] = {}
        for node in reversed(nodes):
            self._needs.update((value, self._need_of(value)) for value in node.outputs)

    def must_stay_wide(self, node: Node) -> bool:
        """Whether it makes a value that may not fit, and a reader could tell."""
        harmless = _Need.LOW_BITS if op(node) in _WRAPPING or _only_moves(node) else _Need.FITTING
        return any(value in self.large and self._needs[value] > harmless for value in node.outputs) or any(
            self.must_read_wide(node, index) for index in range(len(node.inputs)) if op(node) != "Slice"
        )

    def must_read_wide(self, node: Node, index: int) -> bool:
        return node.inputs[index] in self.large and self._need_at(node, index) == _Need.ALL_BITS

    def _find_large(self, nodes: list[Node]) -> set[Value]:
        """The values that may lie beyond int32: where numbers grow, and all that they reach."""
        large: set[Value] = set()
        pending = [value for node in nodes if _may_grow(node) for value in node.outputs]
        while pending:
            value = pending.pop()
            if value not in large and value.dtype in (INT64, None) and not self._fits(value):
                large.add(value)
                pending.extend(self._reached_by(value))
        return large

    def _fits(self, value: Value) -> bool:
        ranges = self._summed_ranges if op(value.producer()) in _SUMS else self._ranges
        return ranges.of(value).fits(INT32)

    def _reached_by(self, value: Value) -> Iterator[Value]:
        readers = [reader for reader, index in value.uses() if not _is_index(reader, index)]
        if value.is_graph_output() and value.graph in self._owners:
            readers.append(self._owners[value.graph])
        for reader in readers:
            yield from () if op(reader) == "Shape" else reader.outputs
            yield from (inner for body in subgraphs(reader) for inner in body.inputs)

    def _need_of(self, value: Value) -> _Need:
        if value.is_graph_output() and value.graph is not self._graph:
            return _Need.ALL_BITS
        return max((self._need_at(*use) for use in value.uses()), default=_Need.FITTING)

    def _need_at(self, reader: Node, index: int) -> _Need:
        name, later = op(reader), [self._needs.get(value, _Need.ALL_BITS) for value in reader.outputs]
        if name in ("ConstantOfShape", "Shape", "Size") or (index == 1 and name in _INDEXED):
            return _Need.FITTING
        if name == "Cast" and reader.outputs[0].dtype == INT32:
            return _Need.LOW_BITS
        if name in _WRAPPING:
            return max(_Need.LOW_BITS, *later)
        return max(later) if _only_moves(reader) and not _is_index(reader, index) else _Need.ALL_BITS


def _may_grow(node: Node) -> bool:
    if node.domain or op(node) == "BitCast":  # An encoder or a local function may return any number.
        return True
    if op(node) in ("Clip", "Max", "Min"):
        return node.outputs[0].dtype == INT64 and _lifts_beyond_int32(node)
    if op(node) in _SCATTERS:
        return "reduction" in node.attributes
    if op(node) in ("Cast", "CastLike"):
        return node.inputs[0] is not None and node.inputs[0].dtype != INT64
    return op(node) in _GROWING


def _lifts_beyond_int32(clamp: Node) -> bool:
    """Whether a constant lower bound lies above int32, or an upper one below, and so becomes the result."""
    sides = (0, 1, -1) if op(clamp) == "Clip" else itertools.repeat(1 if op(clamp) == "Max" else -1)
    bounds = ((constant(x), side) for x, side in zip(clamp.inputs, sides, strict=False) if is_constant(x))
    return any(((side > 0) & (bound > INT32.max) | (side < 0) & (bound < INT32.min)).any() for bound, side in bounds)


def _only_moves(node: Node) -> bool:
    if op(node) == "Cast":
        return all(value is not None and value.dtype == INT64 for value in (*node.inputs, *node.outputs))
    return op(node) in MOVEMENT or op(node) in ("Concat", "Where")


def _is_index(reader: Node, index: int) -> bool:
    """Whether this input says which elements to take, so that none of it reaches the result."""
    return index > 0 and op(reader) in MOVEMENT
