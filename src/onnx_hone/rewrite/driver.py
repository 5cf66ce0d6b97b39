"""The worklist: visit nodes in order, and after each edit go back to the nodes around it."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter
from collections.abc import Sequence

from onnx_ir import Node, Value

from onnx_hone.analysis.shapes.infer import infer
from onnx_hone.errors import HoneError
from onnx_hone.graph.edges import sole_reader, use_count
from onnx_hone.graph.facts import facts
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import label, op
from onnx_hone.rewrite.edit import Edit
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.guards import FORMS_GROUP
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rule import ANY, Rule

_REWRITES_PER_NODE = 50
_SPARE_REWRITES = 5000


def run(g: Editor, stage: Sequence[Rule | Pass], finished: Sequence[Rule | Pass] = ()) -> None:
    """Apply the rules until none fires, then the passes, and start again if one of those edits.

    `finished` are the rules that have nothing to do on the graph as it is. A rule may look further than the neighbours
    that an edit queues, so the last sweep is one without an edit.
    """
    cap = _Cap(g.journal, len(g.begin_sweep()))
    rules, done = [rule for rule in stage if isinstance(rule, Rule)], set(map(id, finished))
    by_op, first_visit = _RulesByOp(rules), _RulesByOp([rule for rule in rules if id(rule) not in done])
    while _Sweep(g, by_op, first_visit, cap).run() or _run_passes(g, stage, cap):
        first_visit = by_op


def _run_passes(g: Editor, stage: Sequence[Rule | Pass], cap: _Cap) -> bool:
    before = g.edit_count
    for graph_pass in stage:
        if isinstance(graph_pass, Pass):
            g.run(graph_pass)
    cap.require_progress()
    return g.edit_count > before


class _Cap:
    """The number of steps beyond which rules are taken to go round in circles."""

    def __init__(self, journal: Journal, node_count: int) -> None:
        self._journal, self._steps = journal, len(journal.steps) + _SPARE_REWRITES
        self.allow_for(node_count)

    def allow_for(self, node_count: int) -> None:
        self._steps += _REWRITES_PER_NODE * node_count

    def require_progress(self) -> None:
        steps = self._journal.steps
        if len(steps) > self._steps:
            names = [name for name, _ in Counter(step.author.name for step in steps[-200:]).most_common(4)]
            raise HoneError(f"these rules undo each other without end: {', '.join(names)}. Try --skip {names[0]}")


class _RulesByOp(dict[str, list[Rule]]):
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    def __missing__(self, name: str) -> list[Rule]:
        self[name] = [rule for rule in self._rules if name in rule.ops or ANY in rule.ops]
        return self[name]


class _Sweep:
    def __init__(self, g: Editor, by_op: _RulesByOp, first_visit: _RulesByOp, cap: _Cap) -> None:
        self._g, self._by_op, self._first_visit, self._cap = g, by_op, first_visit, cap
        nodes = g.begin_sweep()
        # The earliest node always comes first, so a change of facts runs through the graph once.
        self._places = {node: (position, 0) for position, node in enumerate(nodes)}
        self._heap = [(place, node) for node, place in self._places.items() if first_visit[op(node)]]
        self._queued = {node for _, node in self._heap}
        self._near_edits: set[Node] = set()
        self._stale: set[Node] = set()
        self._serial = itertools.count(1)

    def run(self) -> bool:
        g, before = self._g, self._g.edit_count
        while self._heap and not g.journal.is_exhausted:
            _, node = heapq.heappop(self._heap)
            self._queued.remove(node)
            if node not in g.erased:
                self._visit(node)
        return g.edit_count > before

    def _visit(self, node: Node) -> None:
        if node in self._stale:
            self._renew_facts(node)
        for rule in (self._by_op if node in self._near_edits else self._first_visit)[op(node)]:
            try:
                edit = self._g.attempt(rule, node)
            except (HoneError, MemoryError):
                raise
            except Exception as error:  # The node is left as it is, which is always right.
                self._g.journal.note_failure(rule, label(node), error)
                continue
            if edit is not None:
                if rule.group == FORMS_GROUP and not CONTROL_FLOW.isdisjoint(map(op, edit.dead)):  # It is written out.
                    self._cap.allow_for(len(edit.born))
                return self._follow(node, edit)
        return None

    def _renew_facts(self, node: Node) -> None:
        self._stale.remove(node)
        if op(node) in CONTROL_FLOW:  # Its body may be out of order until the next sweep.
            return
        before = _summary(node.outputs)
        infer(node)
        if _summary(node.outputs) != before:
            for value in node.outputs:
                for reader in value.consumers():
                    self._queue(reader, stale=True)

    def _follow(self, node: Node, edit: Edit) -> None:
        self._cap.require_progress()
        for born in edit.born:
            self._places[born] = (self._places[node][0], next(self._serial))
            self._queue(born)
        stale = any(_summary([old]) != _summary([new]) for old, new in edit.replaced.items())
        for reader in edit.readers:
            self._queue(reader, stale)
        self._queue(node)
        for value in edit.touched:
            if use_count(value) == 1 and value.producer() is not None:
                self._queue(sole_reader(value))

    def _queue(self, node: Node | None, stale: bool = False) -> None:
        if node is None or node not in self._places or node in self._g.erased:
            return
        self._near_edits.add(node)
        if stale:
            self._stale.add(node)
        if node not in self._queued:
            self._queued.add(node)
            heapq.heappush(self._heap, (self._places[node], node))


def _summary(values: Sequence[Value]) -> list[object]:
    """What a reader's facts depend on."""
    known = map(facts, values)
    return [(f.shape, f.tensor is None, None if f.elements is None else f.elements.tolist()) for f in known]
