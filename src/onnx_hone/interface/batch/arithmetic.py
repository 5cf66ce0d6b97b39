"""Carry the rows of a batch through operators that broadcast, and through products."""

from __future__ import annotations

import string
from collections.abc import Sequence

from onnx_ir import Value

from onnx_hone.errors import attempt, require
from onnx_hone.graph.dims import Shape
from onnx_hone.graph.equations import written_terms
from onnx_hone.graph.facts import elements, maybe_shape
from onnx_hone.graph.kinds import BROADCASTING, UNARY
from onnx_hone.graph.nodes import attribute, op
from onnx_hone.graph.schemas import MICROSOFT
from onnx_hone.interface.batch.rows import Rows, Tensor
from onnx_hone.interface.batch.site import Site, handles

_CONTRIB_UNARY = (f"{MICROSOFT}.{name}" for name in ("Gelu", "QuickGelu", "QLinearLeakyRelu", "QLinearSigmoid"))
# The places of the inputs that broadcast, where those are not all.
_DATA = {f"{MICROSOFT}.QLinearAdd": (0, 3), f"{MICROSOFT}.QLinearMul": (0, 3), f"{MICROSOFT}.QLinearWhere": (0, 1, 4)}
_SECOND_FACTOR = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3, f"{MICROSOFT}.MatMulIntegerToFloat": 1}


@handles(*UNARY, *_CONTRIB_UNARY, "Dropout", "CastLike")
def _unary(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0, 1] if op(site.node) == "CastLike" else [0])
    return [x._replace(axis=site.input().axis) for x in site.outputs(rows_at=0)]


@handles(*BROADCASTING, *_DATA)
def _broadcasting(site: Site) -> Sequence[Tensor]:
    places = _DATA.get(op(site.node), range(len(site.inputs)))
    site.require_rows_only_in(places)
    operands, axis = _broadcast([site.input(index) for index in places], site.result.shape, site.rows)
    new = dict(zip(places, operands, strict=True))
    inputs = [new.get(index, x) for index, x in enumerate(site.inputs)]
    return site.unstacked_outputs(*inputs) if axis is None else site.outputs(*inputs, rows_at=axis)


@handles("Expand")
def _expand(site: Site) -> Sequence[Tensor]:
    site.require_rows_only_in([0])
    x, shape, rows = site.input(), site.result.shape, site.rows
    axis = _common_axis([x], shape, rows.old_batch)
    if axis is None or (shape[axis] != 1 and not _has_fixed_rank(site.input(1).value)):
        return site.unstacked_outputs(rows.stacked(x, len(shape)))
    x = _aligned(x, axis, shape, rows)
    if shape[axis] == 1:
        return site.outputs(x, rows_at=axis)
    count = elements(site.input(1).value).size
    is_kept = [int(index != axis - len(shape)) for index in range(-count, 0)]
    sizes = rows.g.Add(rows.g.Mul(site.input(1).value, rows.sizes(is_kept)), rows.sizes([1 - k for k in is_kept]))
    return site.outputs(x, Tensor(sizes, None), rows_at=axis)


def _has_fixed_rank(sizes: Value) -> bool:
    return attempt(elements, sizes) is not None


def _broadcast(operands: list[Tensor], shape: Shape, rows: Rows, core: int = 0) -> tuple[list[Tensor], int | None]:
    """Operands whose rows meet, and the result's axis, or None if they are stacked. The last `core` axes stay out."""
    axis = _common_axis(operands, shape, rows.old_batch, core)
    if axis is None:
        return [rows.stacked(x, len(shape)) if x.has_rows else x for x in operands], None
    return [_aligned(x, axis, shape, rows) for x in operands], axis


def _common_axis(operands: list[Tensor], shape: Shape, old_batch: int, core: int = 0) -> int | None:
    """An axis of the result along which no row is repeated, and no shared operand has more than one row's size."""

    def size_at(x: Tensor, axis: int) -> object:
        return x.shape[axis - len(shape)] if len(shape) - axis <= x.rank else 1

    def fits(axis: int) -> bool:
        shared_sizes = (1,) if old_batch == 1 else (1, shape[axis])
        return all(
            size_at(x, axis) == shape[axis] if x.has_rows else size_at(x, axis) in shared_sizes for x in operands
        )

    taken = [x.axis + len(shape) - x.rank for x in operands if x.axis is not None and x.rank]
    pure_first = sorted(taken, key=lambda axis: shape[axis] != old_batch)
    candidates = (*pure_first, *(axis for axis, size in enumerate(shape) if size == 1 == old_batch))
    return next((axis for axis in candidates if axis < len(shape) - core and fits(axis)), None)


def _aligned(x: Tensor, axis: int, shape: Shape, rows: Rows) -> Tensor:
    """The operand with its rows where the result has them."""
    missing = len(shape) - x.rank
    if x.axis is None:
        is_repeated = axis >= missing and x.shape[axis - missing] != 1
        if not is_repeated:
            return x
        if rows.is_batch_axis(x, axis - missing):
            return Tensor(rows.one_row(x, axis - missing), None)
        return rows.along(x, axis - missing)
    if axis < missing or not x.rank:
        return rows.unstacked(rows.stacked(x, len(shape)), axis)
    return rows.along(x, axis - missing)


@handles(*_SECOND_FACTOR)
def _matmul(site: Site) -> Sequence[Tensor]:
    second, rows = _SECOND_FACTOR[op(site.node)], site.rows
    site.require_rows_only_in([0, second])
    a, b, shape = site.input(0), site.input(second), site.result.shape

    def inputs(a: Tensor, b: Tensor) -> list[Tensor | None]:
        return [a, *site.inputs[1:second], b]

    if min(a.rank, b.rank) >= 2:
        if (a.axis, b.axis) == (a.rank - 2, None):
            return site.outputs(rows_at=len(shape) - 2)
        if (a.axis, b.axis) == (None, b.rank - 1):
            return site.outputs(rows_at=len(shape) - 1)
        (a, b), axis = _broadcast([a, b], shape, rows, core=2)
        return site.unstacked_outputs(*inputs(a, b)) if axis is None else site.outputs(*inputs(a, b), rows_at=axis)
    # A vector counts as a matrix with an axis of size 1, which the result lacks.
    rank, g = max(a.rank, b.rank, 2), rows.g
    dropped = [axis for axis, x in ((rank - 1, a), (rank, b)) if x.rank == 1]
    a, b, is_vector = rows.stacked(a, rank), rows.stacked(b, rank), b.rank == 1
    if is_vector:
        b = b._replace(value=g.Transpose(b.value, perm=[*range(rank - 1), rank, rank - 1]))
    (product,) = site.outputs(*inputs(a, b), rows_at=0)
    return [site.unstacked(g.Squeeze(product.value, axes=dropped), site.result)]


@handles("Gemm", f"{MICROSOFT}.QGemm")
def _gemm(site: Site) -> Sequence[Tensor]:
    second, third = (1, 2) if op(site.node) == "Gemm" else (3, 6)
    a, b, rows = site.input(0), site.input(second), site.rows
    require(len(a.shape) == 2, "its first operand is not a matrix. Pass --avoid Gemm in a run before this one")
    if a.has_rows and b.has_rows:
        return _gemm_of_each_row(site)
    site.require_rows_only_in([0, second, third])
    index, flag, axis = (second, "transB", 1) if b.has_rows else (0, "transA", 0)
    inputs = list(site.inputs)
    inputs[index] = rows.along(site.input(index), axis ^ attribute(site.node, flag, 0))
    if third < len(inputs) and (bias := inputs[third]) is not None:
        if bias.has_rows and bias.shape != site.result.shape:
            wide = rows.g.Expand(rows.stacked(bias, 2).value, rows.g.constant([1, *site.result.shape]))
            bias = site.unstacked(wide, site.result)
        inputs[third] = _aligned(bias, axis, site.result.shape, rows)
    return site.outputs(*inputs, rows_at=axis)


def _gemm_of_each_row(site: Site) -> Sequence[Tensor]:
    require(op(site.node) == "Gemm", "it would need another matrix for each row")
    node, rows, g = site.node, site.rows, site.rows.g

    def scaled(x: Value, name: str) -> Value:
        return x if attribute(node, name) == 1 else g.Mul(x, g.constant(attribute(node, name), x))

    a, b, *bias = (rows.stacked(x, 2).value for x in site.present)
    a, b = (
        g.Transpose(x, perm=[0, 2, 1]) if attribute(node, flag) else x for x, flag in ((a, "transA"), (b, "transB"))
    )
    product = scaled(g.MatMul(a, b), "alpha")
    return [site.unstacked(g.Add(product, scaled(bias[0], "beta")) if bias else product, site.result)]


@handles("Einsum")
def _einsum(site: Site) -> Sequence[Tensor]:
    terms, result = written_terms(site.node)
    equation = "".join((*terms, result))
    pairs = list(zip(terms, site.present, strict=True))
    if "." not in equation and all(x.rank for x in site.present):
        letter = next(term[x.axis] for term, x in pairs if x.axis is not None)
        places = ([i for i, found in enumerate(term) if found == letter] for term in terms)
        is_carried = all(at == ([x.axis] if x.has_rows else []) for at, x in zip(places, site.present, strict=True))
        sizes = {x.shape[x.axis] for x in site.present if x.axis is not None}
        if is_carried and letter in result and len(sizes) == 1:
            return site.outputs(rows_at=result.index(letter))
    new = next(letter for letter in string.ascii_lowercase if letter not in equation.lower())
    left = ",".join(new + term if x.has_rows else term for term, x in pairs)
    require(maybe_shape(site.node.outputs[0]) is not None, "the rank of its result is not known")
    stacked = (site.rows.stacked(x) if x.has_rows else x for x in site.present)
    return site.unstacked_outputs(*stacked, equation=f"{left}->{new}{result}")
