"""The conditions that hold for every rule, so that no rule has to check them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from onnx_ir import Node, Value

from onnx_hone.analysis.units import QdqStatus, qdq_status
from onnx_hone.graph.avoided import is_avoided
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import constant, is_constant, is_float
from onnx_hone.graph.kinds import MOVEMENT
from onnx_hone.graph.nodes import DQ, Q, inputs, op, subgraphs, walk
from onnx_hone.options import Options
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import Rule
from onnx_hone.rewrite.target import TargetDescription

FORMS_GROUP = "forms"

_StatusCounts = Counter[tuple[str, QdqStatus]]


def divides_by_constant_zero(node: Node) -> bool:
    """ONNX Runtime refuses to load such a node of integers, even one that is never run or only on empty tensors."""
    if op(node) not in ("Div", "Mod") or is_float(divisor := node.inputs[1]):
        return False
    return is_constant(divisor) and not constant(divisor).all()


class UnitGuard:
    """Knows the node units, and refuses an edit that breaks one or that leaves more operators in float.

    Back ends differ in the types that they take, so an operator that has all its DQs and Qs keeps them even if it
    is no unit by ONNX Runtime's conditions.
    """

    def __init__(self, nodes: Collection[Node]) -> None:
        self.is_active = any(op(node) in (Q, DQ) for node in nodes)
        self._statuses: dict[Node, QdqStatus | None] = {}
        if self.is_active:
            self.note(nodes)

    def affected(self, readers: Iterable[Node], touched: Iterable[Value]) -> set[Node]:
        """The nodes whose status can change when these get other inputs and those values other readers."""
        nodes = set(readers)
        for value in touched:
            producer = value.producer()
            if producer is not None:
                nodes.add(producer)
        for node in list(nodes):  # A unit reaches over a clamp, and a Q's parameters are its producer's concern.
            while op(node) in ("Relu", "Clip", Q) and sole_reader(node.inputs[0]) is node:
                node = node.inputs[0].producer()  # type: ignore[union-attr, assignment]
                if node is None or node in nodes:
                    break
                nodes.add(node)
        return nodes

    def allows(self, survivors: Collection[Node], born: Collection[Node], dead: Collection[Node]) -> bool:
        """Asked while the edit is in place."""
        for node in survivors:
            before = self._statuses.get(node)
            if before and (qdq_status(node) or QdqStatus.FLOAT) < before:
                return False
        lost = Counter((op(node), found) for node in dead if (found := self._statuses.get(node)) is not None)
        if not any(found for _, found in lost):
            return True
        made = Counter((op(node), found) for node in born if (found := qdq_status(node)) is not None)
        return all(self._is_no_worse(name, found, made, lost) for name, found in made)

    @staticmethod
    def _is_no_worse(name: str, found: QdqStatus, made: _StatusCounts, lost: _StatusCounts) -> bool:
        """Whether new operators that are no units only take the place of their like, and swallow no unit."""
        if found == QdqStatus.UNIT or name == "Identity":
            return True
        keeps_units = name in MOVEMENT or made[name, QdqStatus.UNIT] >= lost[name, QdqStatus.UNIT]
        return keeps_units and made[name, found] <= lost[name, found]

    def note(self, nodes: Iterable[Node]) -> None:
        self._statuses.update((node, qdq_status(node)) for node in nodes)


def _will_fold(node: Node) -> bool:
    """Folding makes no copy of a constant that others read."""
    operands = inputs(node)
    return all(map(is_constant, operands)) and all(use_count(value) == 1 for value in operands[:1])


class TargetGuard:
    """Refuses an edit that adds nodes which the target does not support, so that no rule undoes one of the target's.

    Nothing is exempt from `--avoid`.
    """

    def __init__(self, target: TargetDescription, options: Options) -> None:
        self._options, self._unsupported = options, target.unsupported
        self._exempt = {rule.name for rule in (*target.early_rules, *target.rules, *options.rules)}

    def avoided_operator(self, born: Collection[Node], dead: Collection[Node]) -> str | None:
        """One of which the edit adds more than it takes away. The nodes of a subgraph that goes may be copied."""
        if not (names := self._options.avoid):
            return None
        added, lost = (
            Counter((node.domain, node.op_type) for node in nodes if is_avoided(node, names))
            for nodes in (walk(born), dead)
        )
        copied = {(inner.domain, inner.op_type) for node in dead for body in subgraphs(node) for inner in walk(body)}
        return next((op_type for domain, op_type in added - lost if (domain, op_type) not in copied), None)

    def allows(self, author: Rule | Pass, born: Collection[Node], dead: Collection[Node]) -> bool:
        is_exempt = author.name in self._exempt or author.group == FORMS_GROUP or isinstance(author, Pass)
        if self._unsupported is None or is_exempt:
            return True
        added = self._count(node for node in born if not _will_fold(node))
        return not added or added <= self._count(dead)

    def _count(self, nodes: Iterable[Node]) -> int:
        assert self._unsupported is not None
        return sum(self._unsupported(node, self._options) for node in nodes)
