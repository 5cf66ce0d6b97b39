"""Chains of Reshapes and Transposes, as attention and window partitioning leave them.

Whatever its length, such a chain cuts memory into runs of axes and reorders those, so one Transpose does the same.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx_ir import Node

from onnx_hone.analysis.match import made_by
from onnx_hone.analysis.shapes.reshape import constant_target
from onnx_hone.errors import Unproved, require
from onnx_hone.graph import dims
from onnx_hone.graph.dims import Dim, Shape
from onnx_hone.graph.facts import rank, shape, size
from onnx_hone.graph.kinds import RESHAPES
from onnx_hone.graph.nodes import op, operand, permutation
from onnx_hone.graph.perms import Perm, inverse, permuted
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, Replacement, rule
from onnx_hone.rules.layout.links import Step, take_steps

_CHAINED = ("Transpose", *sorted(RESHAPES))
_LONGEST_CHAIN = 6


class Run(NamedTuple):
    """Neighbouring axes of the chain's input, or a factor of one, that stay together."""

    place: tuple[int, ...]  # Sorts as the runs lie in the input.
    size: Dim


@rule(*_CHAINED, exactness=EXACT)
def transpose_chain(node: Node, g: Builder) -> Replacement:
    """A chain of Reshapes and Transposes becomes at most one Transpose, with a Reshape on either side if needed."""
    chain, going = _chain_to(node, alone=False), _chain_to(node, alone=True)
    for first in range(len(chain) - 1):
        if any(op(link) == "Transpose" for link in chain[first:]):
            with contextlib.suppress(Unproved):
                steps = _fewest_steps(chain[first:])
                old, new = [op(link) for link in going[first - len(chain) :]], [name for name, _ in steps]
                gains = old.count("Transpose") - new.count("Transpose"), len(old) - len(new)
                require(min(gains) >= 0 and max(gains) > 0, "the chain is as short as it can be")
                return take_steps(g, operand(chain[first]), steps)
    raise Unproved("it does not end a chain with a Transpose that is proved to have a shorter form")


def _chain_to(node: Node, alone: bool) -> list[Node]:
    chain = [node]
    while len(chain) < _LONGEST_CHAIN and (earlier := made_by(chain[0].inputs[0], *_CHAINED, alone=alone)):
        chain.insert(0, earlier)
    return chain


def _fewest_steps(chain: Sequence[Node]) -> list[Step]:
    source, result = shape(operand(chain[0])), shape(chain[-1].outputs[0])
    runs = _runs(chain)
    if len(runs) == 1:
        return _reshape(source, result)
    highest_rank = max(len(source), *(rank(node.outputs[0]) for node in chain))
    plans = []
    for sizes, perm in _transposes(source, result, runs):
        with contextlib.suppress(Unproved):
            require(len(sizes) <= highest_rank, "the Transpose would have more axes than any tensor of the chain")
            plans.append(
                [*_reshape(source, sizes), ("Transpose", {"perm": perm}), *_reshape(permuted(sizes, perm), result)]
            )
    require(plans, "no single Transpose with constant Reshapes does the same")
    return min(plans, key=len)


def _reshape(before: Shape, after: Shape) -> list[Step]:
    if before == after:
        return []
    target = constant_target(before, after)
    require(target is not None, "no constant Reshape target gives the shape at every size")
    return [("Reshape", {"shape": target})]


def _runs(chain: Sequence[Node]) -> list[Run]:
    """The runs in the order that they have at the end."""
    total = size(operand(chain[0]))
    require(total not in (0, 1), "the tensor has at most one element")
    require(total == size(chain[-1].outputs[0]), "the chain is not proved to keep the number of elements")
    runs = [Run((), total)]
    for node in chain:
        if op(node) == "Transpose":
            by_axis = _cut(runs, shape(operand(node)))
            require(len(by_axis) == len(permutation(node)), "a perm does not fit its tensor's rank")
            runs = _joined(list(itertools.chain(*permuted(by_axis, permutation(node)))))
    return runs


def _cut(runs: Sequence[Run], sizes: Shape) -> list[list[Run]]:
    """The runs that make up each axis. One that reaches over the end of an axis is split."""
    pending, by_axis = list(reversed(runs)), []
    for missing in sizes:
        found = []
        while missing != 1:
            require(pending, "the sizes before and after a Reshape do not divide each other")
            run = pending.pop()
            if (rest := dims.exact_quotient(missing, run.size)) is None:
                if (inner := dims.exact_quotient(run.size, missing)) is None:
                    raise Unproved("the sizes before and after a Reshape do not divide each other")
                pending.append(Run((*run.place, 1), inner))
                run, rest = Run((*run.place, 0), missing), 1
            found.append(run)
            missing = rest
        by_axis.append(found)
    require(not pending, "the sizes before and after a Reshape do not divide each other")
    return by_axis


def _joined(runs: Sequence[Run]) -> list[Run]:
    """Runs that follow each other, here as in the input, are one."""
    next_place = dict(itertools.pairwise(sorted(run.place for run in runs)))
    joined = [runs[0]]
    for previous, run in itertools.pairwise(runs):
        if next_place.get(previous.place) == run.place:
            joined[-1] = Run(joined[-1].place, joined[-1].size * run.size)
        else:
            joined.append(run)
    return joined


def _transposes(source: Shape, result: Shape, runs: Sequence[Run]) -> Iterator[tuple[Shape, Perm]]:
    """Input shapes and permutations that reorder the runs: on the source's axes, on the result's, and on the runs."""
    after = tuple(run.size for run in runs)
    back = tuple(sorted(range(len(runs)), key=lambda index: runs[index].place))
    before, order = permuted(after, back), inverse(back)
    if perm := _on_axes(source, before, order, result):
        yield source, perm
    if perm := _on_axes(result, after, back, source):
        yield permuted(result, perm), inverse(perm)
    yield before, order


def _on_axes(sizes: Shape, runs: Shape, order: Perm, goal: Shape) -> Perm | None:
    """The permutation of these axes that reorders the runs, if each run is made of whole axes."""
    axes = [Run((axis,), size) for axis, size in enumerate(sizes) if size != 1]
    try:
        moved = [run.place[0] for found in permuted(_cut(axes, runs), order) for run in found]
    except Unproved:
        return None
    if len(moved) != len(axes):
        return None
    # Axes of size 1 may go anywhere: best to where the goal has them, which may save a Reshape.
    pattern = goal if len(goal) == len(sizes) and goal.count(1) == sizes.count(1) else sizes
    ones, others = (axis for axis, size in enumerate(sizes) if size == 1), iter(moved)
    return tuple(next(ones if size == 1 else others) for size in pattern)
