"""If and Loop."""

from __future__ import annotations

from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.match import producer
from onnx_hone.analysis.shapes.standard import fails_shape_inference
from onnx_hone.errors import attempt, require
from onnx_hone.graph.edges import use_count
from onnx_hone.graph.facts import SMALL_BYTES, byte_size, constant, fixed, is_constant, scalar, shape
from onnx_hone.graph.kinds import BROADCASTING, is_deterministic, names
from onnx_hone.graph.nodes import (
    attribute,
    ints,
    maybe_input,
    needed_nodes,
    op,
    operand,
    positive,
    subgraphs,
)
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule

# ONNX Runtime's kernels for these refuse the shapes that onnx's inference does. Others, such as Concat, take more.
_CHECK_SHAPES = (BROADCASTING - {"PRelu"}) | names("Gather Transpose")


@rule("If", exactness=EXACT)
def constant_if(node: Node, g: Builder) -> Replacement:
    """An If whose condition is constant becomes the branch that it takes."""
    then, otherwise = _branches(node)
    return g.inline(then if scalar(operand(node)) else otherwise)


@rule("If", exactness=EXACT)
def equal_branches(node: Node, g: Builder) -> Replacement:
    """An If whose branches do the same becomes one of them."""
    then, otherwise = _branches(node)
    require(len(then) == len(otherwise), "its branches differ")
    require(is_deterministic(node), "a branch may give another result at each run")
    twins: dict[Value | None, Value | None] = {}
    for a, b in zip(then, otherwise, strict=True):
        require(
            op(a) == op(b) and len(a.inputs) == len(b.inputs) and len(a.outputs) == len(b.outputs),
            "its branches differ in an operator",
        )
        require(not subgraphs(a), "a branch has a subgraph")
        require(op(a) == "Constant" or _arguments(a) == _arguments(b), "its branches differ in an attribute")
        require(
            all(twins.get(x, x) is y for x, y in zip(a.inputs, b.inputs, strict=True)),
            "its branches read different tensors",
        )
        require(op(a) != "Constant" or _same_constant(a.outputs[0], b.outputs[0]), "its branches differ in a constant")
        twins.update(zip(a.outputs, b.outputs, strict=True))
    require(
        all(twins.get(x, x) is y or _same_constant(x, y) for x, y in zip(then.outputs, otherwise.outputs, strict=True)),
        "its branches return different tensors",
    )
    return g.inline(then)


@rule("If", exactness=EXACT)
def failing_branch(node: Node, g: Builder) -> Replacement:
    """An If with a branch whose shapes never fit becomes its other branch.

    Exporters guard a Squeeze with an If. Once folding shows the size, ONNX Runtime refuses to load that branch.
    """
    working = [branch for branch in _branches(node) if not _always_fails(branch)]
    require(len(working) == 1, "neither branch is proved to fail, or both are")
    return g.inline(working[0])


@rule("If", exactness=EXACT)
def not_into_if(node: Node, g: Builder) -> Replacement:
    """If(Not(c)) -> If(c) with its branches swapped"""
    condition = operand(producer(operand(node), "Not"))
    then, otherwise = map(g.clone, _branches(node))
    return g.copy(node, condition, then_branch=otherwise, else_branch=then)


@rule("If", exactness=EXACT)
def unused_if_outputs(node: Node, g: Builder) -> Replacement:
    """An If stops computing the outputs that nothing reads."""
    used = [index for index, value in enumerate(node.outputs) if use_count(value)]
    require(0 < len(used) < len(node.outputs), "all of its outputs are read, or none")
    then, otherwise = map(g.clone, _branches(node))
    for branch in (then, otherwise):
        results = [branch.outputs[index] for index in used]
        branch.outputs.clear()
        branch.outputs.extend(results)
    outputs = g.ops("If", operand(node), count=len(used), then_branch=then, else_branch=otherwise)
    return {node.outputs[index]: value for index, value in zip(used, outputs, strict=True)}


@rule("Loop", exactness=EXACT)
def loop_never_runs(node: Node, g: Builder) -> Replacement:
    """A Loop that makes no trip is replaced by the initial values that it would carry."""
    trips, condition = maybe_input(node, 0), maybe_input(node, 1)
    never = (is_constant(trips) and scalar(trips) == 0) or (is_constant(condition) and not scalar(condition))
    carried, results = node.inputs[2:], attribute(node, "body").outputs[1:]
    require(never, "it is not proved to make no trip")
    # A Loop may take an optional and give what it holds.
    require(
        all(x and x.type == y.type for x, y in zip(carried, results, strict=False)), "a carried value changes its type"
    )
    return list(carried)


@rule("Loop", exactness=EXACT)
def loop_runs_once(node: Node, g: Builder) -> Replacement:
    """A Loop that makes exactly one trip becomes its body."""
    trips, condition = operand(node, 0), maybe_input(node, 1)
    require(scalar(trips) == 1, "its trip count is not 1")
    require(condition is None or scalar(condition), "its condition is false")
    body, carried = attribute(node, "body"), [operand(node, index) for index in range(2, len(node.inputs))]
    # ONNX Runtime gives the counter and the condition the rank that the body declares for them.
    require(
        all(not use_count(value) or (value.shape is not None and not len(value.shape)) for value in body.inputs[:2]),
        "its body does not declare the counter and the condition as scalars",
    )
    results = g.inline(body, [g.constant(0, trips), g.constant(True), *carried])[1:]
    return [*results[: len(carried)], *(g.Unsqueeze(value, axes=[0]) for value in results[len(carried) :])]


def _branches(node: Node) -> tuple[Graph, Graph]:
    return attribute(node, "then_branch"), attribute(node, "else_branch")


def _always_fails(branch: Graph) -> bool:
    """A node that no result needs does not count, since a runtime may skip it."""
    return any(
        all(map(_always_fails, _branches(node))) if op(node) == "If" else attempt(_never_fits, node)
        for node in needed_nodes(branch)
    )


def _never_fits(node: Node) -> bool:
    if op(node) == "Squeeze":
        return _squeezes_another_size(node)
    if op(node) == "MatMul":
        return len(set(fixed([*shape(operand(node, 0))[-1:], *shape(operand(node, 1))[-2:][:1]]))) > 1
    return op(node) in _CHECK_SHAPES and fails_shape_inference(node)


def _squeezes_another_size(squeeze: Node) -> bool:
    sizes = shape(operand(squeeze))
    squeezed = (sizes[positive(axis, len(sizes))] for axis in ints(squeeze, "axes", []))
    return any(isinstance(size, int) and size != 1 for size in squeezed)


def _arguments(node: Node) -> dict[str, object]:
    # A float goes by its text, in which 0.0 is not -0.0. A tensor equals only itself.
    return {name: id(a) if "TENSOR" in a.type.name else repr(a.value) for name, a in node.attributes.items()}


def _same_constant(a: Value, b: Value) -> bool:
    if not is_constant(a) or not is_constant(b) or a.dtype != b.dtype or byte_size(a) > SMALL_BYTES:
        return False
    return constant(a).shape == constant(b).shape and constant(a).tobytes() == constant(b).tobytes()
