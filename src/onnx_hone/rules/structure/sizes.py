"""Shape computations: small integer tensors whose elements are known in terms of the free dimensions."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from onnx_ir import DataType, Node, Value

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.shapes.contents import FOLLOWED
from onnx_hone.errors import Unproved, require
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import constant, dtype, facts, is_constant, maybe_shape, rank, shape
from onnx_hone.graph.nodes import inputs, op, operand
from onnx_hone.graph.schemas import SHAPE_HAS_BOUNDS
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

_COMPUTING = FOLLOWED - {"Split", "Identity"}
_LARGEST_COMPUTATION = 48
_TOTAL_LENGTH = ("com.microsoft.GroupQueryAttention", 6)


def holds_sizes(value: Value) -> bool:
    """Whether the value is a step of a shape computation."""
    return facts(value).elements is not None


@rule(*_COMPUTING, exactness=EXACT)
def earliest_size(node: Node, g: Builder) -> Replacement:
    """A size is read from the earliest tensor that has it, by the fewest nodes."""
    result = node.outputs[0]
    run = _sizes_in(result)
    require(rank(result) <= 1 and dtype(result) == DataType.INT64, "its result is not an int64 scalar or list")
    origin, is_scalar = _origin(result, run, g), rank(result) == 0
    reader = made_by(node.inputs[0], "Shape") if op(node) != "Shape" else node
    if reader is not None and reader.inputs[0] is origin:
        require(
            reader is not node and not is_scalar and g.opset >= SHAPE_HAS_BOUNDS,
            "it reads the size from the earliest tensor already",
        )
    if is_scalar:
        return g.Gather(g.Shape(origin), indices=shape(origin).index(run[0]), axis=0)
    return _read(origin, run, g)


@rule(*_COMPUTING, exactness=EXACT)
def equal_sizes(node: Node, g: Builder) -> Replacement:
    """Two shape computations with equal results become one."""
    result = node.outputs[0]
    key = _key(result)
    steps, sources = _computation(result)
    if earlier := [step for step in steps[1:] if _key(step) == key]:
        return earlier[-1]
    seen: dict[Hashable, Value] = g.memo("sizes", dict)
    twin = seen.setdefault((node.graph, key), result)
    if twin is result or not use_count(twin) or not holds_sizes(twin) or _key(twin) != key:
        seen[node.graph, key] = result
        raise Unproved("no earlier computation has the same result")
    # The twin cannot depend on this node if it needs nothing that this node does not.
    twin_steps, twin_sources = _computation(twin)
    require(result not in twin_steps and twin_sources <= sources, "the equal computation may depend on it")
    return twin


@rule(*_COMPUTING - {"Concat", "Shape"}, exactness=EXACT)
def reassemble_sizes(node: Node, g: Builder) -> Replacement:
    """A list of sizes that is picked, reordered or patched from others becomes one Concat."""
    result = node.outputs[0]
    wanted = _sizes_in(result)
    require(rank(result) == 1 and len(wanted) > 1, "its result is not a list of several sizes")
    steps, _ = _computation(result)
    singles = {_sizes_in(step)[0]: step for step in steps if shape(step) == (1,) and step.dtype == result.dtype}
    require(
        all(isinstance(size, int) or size in singles for size in wanted),
        "one of the sizes is not at hand as a list of one",
    )
    return _list_of(wanted, singles, dtype(result), g)


@rule("Shape", exactness=EXACT)
def shape_without_data(node: Node, g: Builder) -> Replacement:
    """A node that only a Shape reads is removed, if its sizes can be read from earlier tensors."""
    x, wanted = operand(node), _sizes_in(node.outputs[0])
    source = x.producer()
    require(
        source is not None and sum(map(use_count, source.outputs)) == 1,
        "its input is a graph input, or is needed for more than its shape",
    )
    origins = {size: _origin(x, (size,), g) for size in wanted if not isinstance(size, int)}
    require(x not in origins.values(), "no earlier tensor has one of the sizes")
    singles: dict[Dim, Value] = {size: _read(origin, (size,), g) for size, origin in origins.items()}
    return _list_of(wanted, singles, DataType.INT64, g)


@rule("Cast", exactness=EXACT)
def attention_length(node: Node, g: Builder) -> Replacement:
    """GroupQueryAttention reads its total length as a list of one size, which needs no Gather."""
    size, length = operand(node), node.outputs[0]
    require(
        made_by(size, "Gather", alone=True) and rank(size) == 0,
        "its input is not a scalar from a Gather that only it reads",
    )
    require(g.opset >= SHAPE_HAS_BOUNDS, "Shape has no start and end before opset 15")
    require(
        not length.is_graph_output() and all((op(reader), index) == _TOTAL_LENGTH for reader, index in length.uses()),
        "it is read as something other than the total length of a GroupQueryAttention",
    )
    run = _sizes_in(size)
    return g.like(node, _read(_origin(size, run, g), run, g))


@rule("Range", exactness=EXACT)
def scalar_range(node: Node, g: Builder) -> Replacement:
    """A Range reads scalars, as the standard asks, and not lists of one."""
    # ONNX Runtime runs such lists, but refuses the model once it knows all three values while loading. Any
    # simplification may let it know them, so the rule does not ask where they come from.
    operands = inputs(node)
    listed = [value for value in operands if len(maybe_shape(value) or ()) == 1]
    require(listed, "none of its inputs is a list")
    return g.Range(*(_only_element(value, g) if value in listed else value for value in operands))


def _only_element(value: Value, g: Builder) -> Value:
    if is_constant(value) and constant(value).size == 1:  # --avoid may leave no Squeeze to fold.
        return g.constant(constant(value).reshape(()))
    # ONNX Runtime follows a list of sizes through a Cast as int64, and then finds Range's types unequal.
    if cast := made_by(value, "Cast"):
        return g.like(cast, _only_element(operand(cast), g))
    return g.Squeeze(value, axes=[0])


def _sizes_in(value: Value) -> Shape:
    found = facts(value).elements
    if found is None or all(isinstance(size, int) for size in found.flat):
        raise Unproved("it does not compute free sizes")
    return tuple(found.flat)


def _key(value: Value) -> Hashable:
    found = facts(value).elements
    if found is None:
        raise Unproved("it is not part of a shape computation")
    return value.dtype, found.shape, tuple(found.flat)


def _computation(result: Value) -> tuple[list[Value], set[Value]]:
    """The steps that lead to a list of sizes, the last one first, and the other nodes' outputs that they read."""
    steps, sources = [result], set()
    for step in steps:
        node = step.producer()
        for value in inputs(node) if node else ():
            if holds_sizes(value) and value not in steps:
                steps.append(value)
                require(len(steps) <= _LARGEST_COMPUTATION, "the shape computation is too long")
            elif not holds_sizes(value) and value.producer() is not None and not is_constant(value):
                sources.add(value)
    return steps, sources


def _start_of(run: Shape, sizes: Shape | None) -> int | None:
    return next((at for at in range(len(sizes)) if sizes[at : at + len(run)] == run), None) if sizes else None


def _origin(value: Value, run: Shape, g: Builder) -> Value:
    """A graph input whose shape has this run of sizes, or else the earliest such tensor that the value comes from."""
    if found := g.memo("input sizes", lambda: _runs_of_inputs(g)).get(run):
        return found
    origins: dict[Value, Value | None] = g.memo(("origins", run), dict)
    path: list[Value] = []
    current: Value | None = value
    origin = None
    while current is not None:
        origin = origins.get(current)
        if current in origins and (origin is None or use_count(origin)):
            break
        path.append(current)
        origin, node = None, current.producer()
        current = next((x for x in inputs(node) if _carries(x, run)), None) if node else None
    for step in reversed(path):
        origin = origins[step] = origin or (step if _start_of(run, maybe_shape(step)) is not None else None)
    if origin is None or _start_of(run, maybe_shape(origin)) is None:
        raise Unproved("no one tensor has these sizes side by side")
    return origin


def _carries(value: Value, run: Shape) -> bool:
    known = facts(value)
    return _start_of(run, known.shape if known.elements is None else tuple(known.elements.flat)) is not None


def _runs_of_inputs(g: Builder) -> dict[Shape, Value]:
    runs: dict[Shape, Value] = {}
    for value in g.model.graph.inputs:
        sizes = maybe_shape(value) or ()
        for start, end in itertools.combinations(range(len(sizes) + 1), 2):
            runs.setdefault(sizes[start:end], value)
    return runs


def _read(tensor: Value, run: Shape, g: Builder) -> Value:
    start = _start_of(run, shape(tensor))
    assert start is not None
    if len(run) == rank(tensor):
        return g.Shape(tensor)
    if g.opset >= SHAPE_HAS_BOUNDS:
        return g.Shape(tensor, start=start, end=start + len(run))
    return g.Gather(g.Shape(tensor), indices=list(range(start, start + len(run))), axis=0)


def _list_of(wanted: Shape, singles: dict[Dim, Value], kind: DataType, g: Builder) -> Value:
    parts = [g.constant([size], kind) if isinstance(size, int) else singles[size] for size in wanted]
    return g.Concat(*parts, axis=0)
