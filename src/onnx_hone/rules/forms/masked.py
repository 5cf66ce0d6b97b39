"""`x[mask]` and `y[mask] = ...`, which exporters write with the positions that a NonZero finds."""

from __future__ import annotations

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import fill, made_by, producer
from onnx_hone.errors import attempt, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim
from onnx_hone.graph.facts import constant, dtype, is_constant, is_float, rank, shape
from onnx_hone.graph.kinds import BROADCASTING, ELEMENTWISE, RESHAPES
from onnx_hone.graph.nodes import attribute, axis_of, op, operand, permutation, windows
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.reshaping import dynamic_reshape

_LONGEST_FORMULA = 64


@rule("NonZero", "ScatterND", "GatherND", exactness=EXACT, keeps_units=False)
def masked_assignment_to_where(node: Node, g: Builder) -> Replacement:
    """y[mask] = ..., exported as a ScatterND at the positions of a NonZero, becomes a Where."""
    scatters = [reader for reader in _readers_of_positions(node) if op(reader) == "ScatterND"]
    require(scatters, "no ScatterND assigns at the positions of the NonZero")
    scatter = node if op(node) == "ScatterND" else scatters[0]
    require(attribute(scatter, "reduction", "none") == "none", "the ScatterND has a reduction")
    x, updates, mask = operand(scatter), operand(scatter, 2), _mask_of(operand(scatter, 1))
    _require_fit(mask, x)
    updates = attempt(_before_cut, updates) or updates
    mask, updates = attempt(_by_rows, mask, updates, x) or (mask, updates)
    chosen = _as_booleans(mask, g)
    everywhere = attempt(_Everywhere(mask, shape(operand(scatter, 1))[0], rank(x) - rank(mask), g).of, updates)
    if everywhere is None:
        everywhere = _spread(updates, chosen, x, g)
    if rank(x) > rank(mask):
        chosen = g.Unsqueeze(chosen, axes=list(range(rank(mask), rank(x))))
    if dtype(x) == DataType.BOOL:  # ONNX Runtime has no Where for them.
        return {scatter.outputs[0]: g.Or(g.And(chosen, everywhere), g.And(g.Not(chosen), x))}
    return {scatter.outputs[0]: g.Where(chosen, everywhere, x)}


@rule("NonZero", "GatherND", exactness=EXACT, keeps_units=False)
def masked_read_to_compress(node: Node, g: Builder) -> Replacement:
    """x[mask], exported as a Gather or GatherND at the positions of a NonZero, becomes a Compress."""
    gathers = [reader for reader in _readers_of_positions(node) if op(reader) in ("Gather", "GatherND")]
    require(gathers, "no Gather or GatherND reads at the positions of the NonZero")
    gather = node if op(node) == "GatherND" else gathers[0]
    x = operand(gather)
    if op(gather) == "Gather":
        mask, axis = operand(node), axis_of(gather)
        require(rank(operand(gather, 1)) == 1, "the Gather's indices are not a list")
        require(shape(mask) == (shape(x)[axis],), "the mask is not proved to be as long as the gathered axis")
        return {gather.outputs[0]: g.Compress(x, _as_booleans(mask, g), axis=axis)}
    require(not attribute(gather, "batch_dims", 0), "the GatherND has batch_dims")
    mask = _mask_of(operand(gather, 1))
    _require_fit(mask, x)
    return {gather.outputs[0]: g.Compress(_rows(x, rank(mask), g), _flat(_as_booleans(mask, g), g), axis=0)}


@rule("NonZero", exactness=EXACT, keeps_units=False)
def count_to_sum(node: Node, g: Builder) -> Replacement:
    """The Shape of a NonZero's result is computed by summing the mask."""
    readers = [reader for reader in node.outputs[0].consumers() if op(reader) == "Shape" and reader.graph is node.graph]
    require(readers, "no Shape counts its positions")
    mask, start, end = operand(node), attribute(readers[0], "start", 0), attribute(readers[0], "end", 2)
    require(rank(mask), "the mask is a scalar")
    count = g.ReduceSum(g.Cast(_flat(_as_booleans(mask, g), g), to=DataType.INT64))
    sizes = [g.constant([rank(mask)], count), count][start:end]
    require(sizes, "the Shape is empty")
    return {readers[0].outputs[0]: g.Concat(*sizes, axis=0)}


def _readers_of_positions(node: Node) -> list[Node]:
    """The nodes of this graph whose indices come from the NonZero that this node is, or takes its indices from."""
    is_source = op(node) == "NonZero"
    require(is_source or attempt(_mask_of, operand(node, 1)), "its indices are not the positions of a NonZero")
    pending, found = [node.outputs[0] if is_source else operand(node, 1)], []
    while pending:
        for reader, index in pending.pop().uses():
            if index == 0 and (op(reader) == "Transpose" or op(reader) in RESHAPES):
                pending.append(reader.outputs[0])
            elif index == 1 and reader.graph is node.graph:
                found.append(reader)
    return found


def _mask_of(positions: Value) -> Value:
    """The tensor of whose nonzero elements this holds the positions, one to a row."""
    turned = producer(positions, "Transpose", *RESHAPES)
    found = producer(operand(turned), "NonZero")
    mask = operand(found)
    if op(turned) == "Transpose":
        require(permutation(turned) == (1, 0), "the positions of the NonZero are not turned into rows")
    else:
        require(shape(positions) == (shape(found.outputs[0])[1], 1), "the positions of the NonZero are reshaped")
    require(rank(mask) == shape(positions)[1], "the mask is a scalar, or its positions are reshaped")
    return mask


def _before_cut(updates: Value) -> Value:
    """Exporters cut the updates down to the number of positions, and no form reads further than that."""
    cut = producer(updates, "Slice")
    (axis, (start, _, step)), *others = windows(cut).items()
    require(not others and (axis, start, step) == (0, 0, 1), "it does not keep the first rows")
    return operand(cut)


def _by_rows(mask: Value, updates: Value, x: Value) -> tuple[Value, Value]:
    """The mask of rows and their updates, which exporters expand and flatten to those of single elements."""
    column = operand(producer(mask, "Expand"))
    of_rows, rows = (operand(producer(value, *RESHAPES)) for value in (column, updates))
    _require_fit(of_rows, x)
    row = shape(x)[rank(of_rows) :]
    require(rank(mask) == rank(x) and shape(column) == (*shape(of_rows), *[1] * len(row)), "it does not mask rows")
    require(rank(of_rows) and rank(rows) and shape(rows)[1:] == row, "the updates are not rows")
    require(all(dims.lower(length) > 0 for length in row), "a row may be empty")
    return of_rows, rows


def _require_fit(mask: Value, x: Value) -> None:
    require(shape(x)[: rank(mask)] == shape(mask), "the mask is not proved to have the sizes of the tensor")


def _as_booleans(mask: Value, g: Builder) -> Value:
    return mask if dtype(mask) == DataType.BOOL else g.Cast(mask, to=DataType.BOOL)


def _flat(x: Value, g: Builder) -> Value:
    return _rows(x, rank(x), g)


def _rows(x: Value, count: int, g: Builder) -> Value:
    """With its first axes merged."""
    return dynamic_reshape(g, x, (dims.product(shape(x)[:count]), *shape(x)[count:]), [x])


def _spread(updates: Value, mask: Value, x: Value, g: Builder) -> Value:
    """The updates at their places: the nth true element gets the nth row. A spare row serves those before the first."""
    spare = g.Slice(_rows(x, rank(mask), g), starts=[0], ends=[1], axes=[0])
    counts = g.CumSum(g.Cast(_flat(mask, g), to=DataType.INT64), axis=0)
    return dynamic_reshape(g, g.Gather(g.Concat(spare, updates, axis=0), counts, axis=0), shape(x), [x])


class _Everywhere:
    """Computes for all positions what a formula computes for the `count` masked ones, which have `row_rank` axes."""

    def __init__(self, mask: Value, count: Dim, row_rank: int, g: Builder) -> None:
        self._mask, self._count, self._row_rank, self._g = mask, count, row_rank, g
        self._done: dict[Value, Value] = {}
        self._steps = 0

    def of(self, value: Value) -> Value:
        if value not in self._done:
            self._steps += 1
            require(self._steps <= _LONGEST_FORMULA, "the updates take too many steps")
            self._done[value] = self._computed(value)
        return self._done[value]

    def _computed(self, value: Value) -> Value:
        g = self._g
        if rank(value) <= self._row_rank or (rank(value) == self._row_rank + 1 and shape(value)[0] == 1):
            require(self._count not in shape(value), "a size of the updates depends on the mask")
            return value  # It is the same for every position.
        require(rank(value) == self._row_rank + 1, "the updates change their rank")
        if made_by(value, "ConstantOfShape"):
            return g.constant(fill(value), value)
        node = producer(value, "GatherND", "Expand", *RESHAPES, *ELEMENTWISE)
        if op(node) == "GatherND":
            require(not attribute(node, "batch_dims", 0), "a GatherND has batch_dims")
            require(_mask_of(operand(node, 1)) is self._mask, "the updates are read with another mask")
            _require_fit(self._mask, operand(node))
            return operand(node)
        if op(node) == "Expand" or op(node) in RESHAPES:  # The Where broadcasts by itself.
            require(op(node) == "Expand" or shape(operand(node)) == shape(value), "the updates are rearranged")
            return self.of(operand(node))
        may_fail = op(node) == "PRelu" or dtype(operand(node)) == DataType.STRING or _may_divide_by_zero(node)
        require(not may_fail, "the formula may fail on the other elements")
        count = len(node.inputs) if op(node) in BROADCASTING else 1
        return g.like(node, *(self.of(operand(node, index)) for index in range(count)))


def _may_divide_by_zero(node: Node) -> bool:
    """The least integer over -1 traps too."""
    if op(node) not in ("Div", "Mod") or is_float(divisor := operand(node, 1)):
        return False
    return not is_constant(divisor) or bool((constant(divisor) <= 0).any())
