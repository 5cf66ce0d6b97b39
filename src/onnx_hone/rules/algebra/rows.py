"""Run the operators that treat each row by itself on matrices, where a MatMul and its bias are one Gemm."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_ir import Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.errors import attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.components import connected
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.edges import sole_reader
from onnx_hone.graph.facts import is_constant, is_float, maybe_shape, rank, shape
from onnx_hone.graph.kinds import RESHAPES, UNARY
from onnx_hone.graph.nodes import attribute, axis_of, in_order, inputs, op, operand, opset, reduced_axes
from onnx_hone.graph.schemas import AXES_MAY_BE_NEGATIVE
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import ROUNDING, Replacement, rule
from onnx_hone.rules.algebra.reshaping import can_reshape, reshape

_BINARY = frozenset(("Add", "Div", "Mul", "Pow", "Sub"))
_ALONG_AN_AXIS = frozenset(("LayerNormalization", "RMSNormalization", "Split"))
_ROW_WISE = UNARY | _BINARY | _ALONG_AN_AXIS | {"MatMul", "ReduceMean"}


@rule("MatMul", "Reshape", exactness=ROUNDING, level=2)
def flatten_rows(node: Node, g: Builder) -> Replacement:
    """Linear layers and the row-wise operators between them run on matrices, if that saves nodes.

    A transformer then leaves two dimensions only for attention, by the Reshapes that split its heads anyway.
    """
    seen: set[Node] = g.memo("flatten_rows", set)
    start = node if op(node) == "MatMul" else next(iter(node.outputs[0].consumers()), node)
    require(op(start) in _ROW_WISE, "its reader does not treat each row by itself")
    require(start not in seen, "the operators around it were looked at already")
    require(rank(start.outputs[0]) > 2, "it works on matrices already")
    require(start.graph is node.graph, "its reader is in another graph")
    region = _Region(start, g)
    seen.update(region.nodes)
    require(region.saved_nodes() > 0, "matrices would save no node")
    return region.flattened()


class _Region:
    """The row-wise nodes that are connected to one of them. Their rows are the tensors of shape `[*leading, n]`."""

    def __init__(self, start: Node, g: Builder) -> None:
        self._g, self._graph, self._leading = g, start.graph, shape(start.outputs[0])[:-1]
        require(
            self._belongs(start),
            "it does not treat each row of a float tensor by itself, with constant weights and rows of a fixed length",
        )
        self.nodes, self._rows = connected(
            start, self._rows_around, lambda row: (row.producer(), *row.consumers()), self._belongs
        )
        self._read = {value for node in self.nodes for value in inputs(node)}
        self._entries = [value for value in self._rows if value.producer() not in self.nodes]
        self._exits = [exit_ for row in self._rows if row.producer() in self.nodes for exit_ in self._exits_of(row)]

    def saved_nodes(self) -> int:
        require(
            all(can_reshape(self._flat_shape(row), shape(end), self._g) for row, end in self._exits),
            "no Reshape could give a result its shape back at every size",
        )
        gemms = sum(op(node) == "MatMul" and _has_bias(node) for node in self.nodes)
        # A Reshape at the border merges with one that is there, and both go if the tensor beyond it is flat already.
        before = (made_by(row, *RESHAPES) if self._is_all_inside(row) else None for row in self._entries)
        entering = sum(
            -1 if node is None else maybe_shape(operand(node)) == self._flat_shape(node.outputs[0]) for node in before
        )
        leaving = sum(-1 if end is row else shape(end) == self._flat_shape(row) for row, end in self._exits)
        return gemms + entering + leaving

    def flattened(self) -> dict[Value, Value]:
        flat = {row: self._g.Reshape(row, shape=[-1, shape(row)[-1]]) for row in self._entries}
        for node in in_order(self.nodes):
            operands = [None if value is None else flat.get(value, value) for value in node.inputs]
            flat.update(zip(node.outputs, self._g.copy(node, *operands, **_last_axis(node)), strict=True))
        return {end: reshape(flat[row], shape(end), self._g) for row, end in self._exits}

    def _is_row(self, value: Value) -> bool:
        sizes = maybe_shape(value)
        return sizes is not None and sizes[:-1] == self._leading and isinstance(sizes[-1], int) and sizes[-1] > 0

    def _rows_around(self, node: Node) -> list[Value]:
        return [value for value in (*inputs(node), *node.outputs) if self._is_row(value)]

    def _flat_shape(self, row: Value) -> Shape:
        return dims.product(self._leading), shape(row)[-1]

    def _belongs(self, node: Node) -> bool:
        return op(node) in _ROW_WISE and node.graph is self._graph and bool(attempt(self._is_row_wise, node))

    def _is_row_wise(self, node: Node) -> bool:
        name, (first, *others) = op(node), inputs(node)
        require(
            all(is_float(value) and self._is_row(value) for value in node.outputs), "its result is not rows of floats"
        )
        if name in _BINARY:
            return all(self._is_row(value) or rank(value) <= 1 for value in (first, *others))
        require(self._is_row(first), "its input has other rows")
        if name == "MatMul":
            return is_constant(others[0]) and rank(others[0]) == 2
        require(all(rank(value) <= 1 for value in others), "an operand differs from row to row")
        if name == "ReduceMean":
            return reduced_axes(node) == [len(self._leading)] and attribute(node, "keepdims") == 1
        return name in UNARY or axis_of(node) == len(self._leading)

    def _is_all_inside(self, row: Value) -> bool:
        return not row.is_graph_output() and all(reader in self.nodes for reader in row.consumers())

    def _exits_of(self, row: Value) -> Iterator[tuple[Value, Value]]:
        """The row, paired with each value that is needed outside and has its elements: itself, or its Reshapes."""
        readers = [reader for reader in row.consumers() if reader not in self.nodes]
        if row.is_graph_output() or not all(self._can_replace(reader, row) for reader in readers):
            yield row, row
        else:
            yield from ((row, reader.outputs[0]) for reader in readers)

    def _can_replace(self, reader: Node, row: Value) -> bool:
        if op(reader) not in RESHAPES or reader.graph is not self._graph or reader.outputs[0] in self._read:
            return False
        wanted = maybe_shape(reader.outputs[0])
        return wanted is not None and can_reshape(self._flat_shape(row), wanted, self._g)


def _has_bias(matmul: Node) -> bool:
    add = sole_reader(matmul.outputs[0])
    return (
        add is not None
        and op(add) == "Add"
        and any(maybe_shape(v) == shape(matmul.outputs[0])[-1:] for v in add.inputs)
    )


def _last_axis(node: Node) -> dict[str, object]:
    if op(node) == "ReduceMean":
        return {"axes": [-1 if opset(node) >= AXES_MAY_BE_NEGATIVE else 1]}
    return {"axis": 1 if op(node) == "Split" else -1} if op(node) in _ALONG_AN_AXIS else {}
