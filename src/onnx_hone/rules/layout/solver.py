"""The rules that solve the whole region around a Transpose."""

from __future__ import annotations

from collections.abc import Callable

from onnx_ir import Node

from onnx_hone.errors import require
from onnx_hone.graph.nodes import op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, ROUNDING, Replacement, rule
from onnx_hone.rewrite.target import Form
from onnx_hone.rules.layout.rebuild import Rebuild
from onnx_hone.rules.layout.region import Member, Region, Survey
from onnx_hone.rules.layout.search import Search

_RESIZES = ("Resize", "Upsample")


# Units are kept by construction, and a region may hold both them and float operators, which the guard would refuse.
@rule("Transpose", exactness=EXACT, keeps_units=False)
def choose_layouts(node: Node, g: Builder) -> Replacement:
    """The operators around a Transpose take the layouts in which the fewest elements are transposed."""
    return _solve(_region_around(node, g), g, lambda member: not member.recipe.rounds)


@rule("Transpose", exactness=ROUNDING, keeps_units=False)
def choose_layouts_of_sums(node: Node, g: Builder) -> Replacement:
    """Reductions, Softmax and Resize around a Transpose take the cheapest layouts, and so add in another order."""
    region = _region_around(node, g)
    require(any(member.recipe.rounds for member in region.members), "no operator around it adds up floats")
    # A Floor inside must hold back its own sums, and not the whole region.
    return _solve(region, g, lambda member: not member.recipe.rounds or g.may_round(member.node.outputs[0]))


def _region_around(transpose: Node, g: Builder) -> Region:
    """The second rule gets the region that the first one found, as long as nothing was edited."""
    graph = transpose.graph
    assert graph is not None
    survey = g.memo(("layout survey", graph), lambda: Survey(graph))
    return g.memo(("layout region", transpose, g.edit_count), lambda: Region(transpose, survey, g))


def _solve(region: Region, g: Builder, may_move: Callable[[Member], bool]) -> Replacement:
    require(region.members, "no operator next to it can take another layout")
    fixed = () if g.prefers(Form.RESIZE_IN_ANY_LAYOUT) else _RESIZES
    touched = Search(region, lambda m: not m.is_pinned and op(m.node) not in fixed and may_move(m)).run()
    require(touched, "no other layout of the operators around it transposes fewer elements")
    return Rebuild(region, touched, g).replacements()
