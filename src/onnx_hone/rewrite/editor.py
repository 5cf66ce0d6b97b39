"""The one class that edits graphs, for rules and passes alike. It records each edit and keeps the facts fresh.

A replacement is made, shown to the guards, and then kept or undone. A pass that changes what a model takes or returns
also edits in place, which no guard judges.
"""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Iterable
from typing import Any

import onnx_ir as ir
from onnx_ir import DataType, Graph, Node, Value

from onnx_hone.analysis.shapes.infer import NONZERO_NAMES, infer, infer_model
from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph import edges
from onnx_hone.graph.facts import Array
from onnx_hone.graph.initializers import register_constants
from onnx_hone.graph.names import Names, node_names, value_names
from onnx_hone.graph.nodes import label, op, walk
from onnx_hone.graph.order import sort
from onnx_hone.options import Options
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.constants import array_tensor, new_constant
from onnx_hone.rewrite.edit import Edit, Notes
from onnx_hone.rewrite.guards import TargetGuard, UnitGuard, divides_by_constant_zero
from onnx_hone.rewrite.journal import Decline, Journal, Step
from onnx_hone.rewrite.naming import hand_over, name_nodes, name_values
from onnx_hone.rewrite.passes import Pass
from onnx_hone.rewrite.rounding import RoundingGuard
from onnx_hone.rewrite.rule import ROUNDING, Replacement, Rule, RuleFunction
from onnx_hone.rewrite.target import TargetDescription
from onnx_hone.rewrite.transaction import Transaction, replaced_values, undo

_MANY_NODES = 10_000
_NO_MATCH = "the nodes around it do not have the form that the rule looks for"


class Editor(Builder):
    def __init__(
        self,
        model: ir.Model,
        options: Options | None = None,
        journal: Journal | None = None,
        target: TargetDescription | None = None,
    ) -> None:
        """The model must have fresh facts."""
        super().__init__(model, options or Options(), target or TargetDescription())
        self.journal = journal or Journal()
        self._target_guard = TargetGuard(self.target, self.options)
        self._units = UnitGuard([])
        self._nodes: list[Node] | None = None  # None until the guards have seen the graph as it is.
        self._pass: Pass | None = None
        self._is_settled, self._is_edited_in_place = True, False

    @functools.cached_property
    def value_names(self) -> Names:
        return value_names(self.model)

    @functools.cached_property
    def _node_names(self) -> Names:
        return node_names(self.model)

    def run(self, graph_pass: Pass) -> None:
        """Run a pass, unless it would edit and the journal's limit is reached."""
        if graph_pass.exactness is not None and self.journal.is_exhausted:
            return
        outer, self._pass = self._pass, graph_pass
        graph_pass.function(self)
        self._pass = outer
        self.settle()
        # A flag's pass always counts as an edit: it may have set types and attributes without going through the editor.
        if graph_pass.exactness is not None and (self._is_edited_in_place or graph_pass.options):
            self.journal.steps.append(Step(graph_pass))
            self.edit_count += 1
            sort(self.model.graph)
            infer_model(self.model)
            self._is_edited_in_place, self._nodes = False, None

    def begin_sweep(self) -> list[Node]:
        """All nodes in the order to visit them, with fresh facts."""
        erased = len(self.erased)
        self.settle()
        if self._nodes is None:
            self._nodes = list(walk(self.model.graph))
            self._rounding, self._units = RoundingGuard(self.model, self._nodes), UnitGuard(self._nodes)
        self._memos.clear()
        if erased > _MANY_NODES:  # Erased nodes are reference cycles, and the command turns the collector off.
            gc.collect()
        return self._nodes

    def settle(self) -> None:
        """Do what edits put off: take erased nodes out, restore the order, register constants, renew the facts."""
        if self._is_settled:
            return
        by_graph: dict[Graph, list[Node]] = {}
        for node in self.erased:
            if node.graph is not None:
                by_graph.setdefault(node.graph, []).append(node)
        for graph, nodes in by_graph.items():
            graph.remove(nodes)
        self.erased.clear()
        register_constants(self.model.graph, self.value_names)
        try:
            sort(self.model.graph)
        except ValueError as error:
            own = {step.author.name for step in self.journal.steps if step.author in self.options.rules}
            suspects = f" Suspect {' or '.join(sorted(own))}" if own else ""
            raise HoneError(f"a rule made a value depend on itself.{suspects}") from error
        infer_model(self.model)
        self._is_settled, self._nodes = True, None

    # Replacements, which the guards judge.

    def attempt(self, rule: Rule, node: Node) -> Edit | None:
        """Ask the rule about the node, and make its edit if the guards allow."""
        return self._attempt(rule, node, rule.function)

    def rewrite(self, node: Node, build: Callable[[], Replacement], is_step: bool = True) -> bool:
        """For a pass: draft a replacement as a rule at this node would, and make the edit if the guards allow.

        An edit that makes sense only with the rest of its pass is no step of its own, so bisection never stops at it,
        and no guard judges it.
        """
        assert self._pass is not None
        if self._nodes is None:
            self.begin_sweep()
        if self.journal.is_exhausted:
            return False
        is_edited = self._attempt(self._pass, node, lambda *_: build(), is_judged=is_step) is not None
        if is_edited and not is_step:
            self.journal.steps.pop()
            self._is_edited_in_place = True
        return is_edited

    def _attempt(self, author: Rule | Pass, node: Node, function: RuleFunction, is_judged: bool = True) -> Edit | None:
        self._visited = node
        try:
            answer = function(node, self)
            if answer is not None:
                return self._replace(author, node, replaced_values(node, answer), is_judged)
        except Unproved as declined:
            if author.name in self.journal.declines:
                self._note_decline(author, node, str(declined))
        else:
            if author.name in self.journal.declines:
                self._note_decline(author, node, author.otherwise if isinstance(author, Rule) else "")
        finally:
            if self._drafts or self._notes:
                self._discard_drafts(node)
        return None

    def _note_decline(self, author: Rule | Pass, node: Node, reason: str) -> None:
        self.journal.declines[author.name][node] = Decline(label(node), op(node), reason or _NO_MATCH)

    def _replace(self, author: Rule | Pass, node: Node, replaced: dict[Value, Value], is_judged: bool) -> Edit:
        edit = Transaction(self._drafts, self.erased, self.opset).apply(node, replaced)
        if edit is None:
            raise Unproved("its replacement would change nothing")
        if is_judged and (objection := self._objection(author, edit)):
            undo(edit)
            raise Unproved(objection)
        self.journal.steps.append(Step(author, label(node), op(node)))
        self.journal.declines.get(author.name, {}).pop(node, None)
        self._keep(node, edit)
        return edit

    def _objection(self, author: Rule | Pass, edit: Edit) -> str | None:
        if author.exactness == ROUNDING and not self._rounding.allows_edit(edit):
            return "it would round a value that reaches a step, such as a Floor, where the last bit matters"
        if avoided := self._target_guard.avoided_operator(edit.born, edit.lost):
            return f"it would add {avoided}, which is avoided"
        if not self._target_guard.allows(author, edit.born, edit.lost):
            return "it would add a node that the target does not support"
        held = self.journal.held_in_float
        if held and isinstance(author, Rule) and not held.isdisjoint((self._visited, *edit.dead)):
            return "--precision has left the node in float on purpose"
        if any(map(divides_by_constant_zero, (*edit.born, *edit.readers))):
            return "it would divide integers by a constant 0, which ONNX Runtime refuses to load"
        if self._units.is_active:
            nearby = {node for node in self._units.affected(edit.readers, edit.touched) if node not in edit.dead}
            if author.keeps_units and not self._units.allows(nearby, edit.born, edit.dead):
                return "it would break a node unit, or leave more operators in float"
            self._units.note(nearby.union(edit.born))
        return None

    def _discard_drafts(self, visited: Node) -> None:
        for node in walk(draft.node for draft in self._drafts):
            edges.detach(node)
        for op_type in self._notes.wanted_ops:
            self.journal.wanted_ops[op_type].add(label(visited))
        self._drafts, self._notes = [], Notes()

    def _keep(self, node: Node, edit: Edit) -> None:
        self._is_settled = False
        self.edit_count += 1
        self.erased.update(edit.dead)
        name_values(node, edit, self._drafts, self.value_names)
        name_nodes(node, edit, self._drafts, self._node_names)
        if edit.born:
            node.prepend(edit.born)
        for born in edit.born:
            if born.version and born.domain not in self.model.opset_imports:
                self.model.opset_imports[born.domain] = born.version
        self._drafts.clear()
        self._rounding.note(edit.born)
        for old, new in edit.replaced.items():
            self._rounding.note_replacement(old, new)
        self.journal.changes += self._notes.changes
        for key, entry in self._notes.details:
            self.journal.details.setdefault(key, []).append(entry)
        for annotated, key, text in self._notes.metadata:
            annotated.metadata_props[key] = text

    # Edits in place, for passes.

    def initializer(self, array: Array, name: str) -> Value:
        """A new constant of the main graph, with a name like this one."""
        value = new_constant(array_tensor(array))
        value.name = self.value_names.fresh(name)
        self.model.graph.initializers.add(value)
        return value

    def behind(self, value: Value, op_type: str, *others: Value, domain: str = "", **attributes: Any) -> Value:
        """The output of a new node that reads the value, placed as early as it can be."""
        version = self.model.opset_imports.get(domain)
        node = ir.node(op_type, [value, *others], attributes, domain=domain, name="", version=version)
        node.outputs[0].name = self.value_names.fresh(f"{value.name}_{op_type}")
        graph, producer = value.graph, value.producer()
        assert graph is not None
        if producer is not None:
            producer.append(node)
        elif len(graph):
            graph[0].prepend(node)
        else:
            graph.append(node)
        infer(node)
        self._is_edited_in_place = True
        return node.outputs[0]

    def cast(self, value: Value, to: DataType) -> Value:
        return self.behind(value, "Cast", to=int(to))

    def insert(self, nodes: Iterable[Node], before: Node) -> None:
        before.prepend(nodes)
        self._is_edited_in_place = True

    def remove(self, node: Node) -> None:
        """Take out a node whose outputs nothing reads."""
        assert node.graph is not None
        for inner in walk([node]):
            edges.detach(inner)
        node.graph.remove(node)
        self._is_edited_in_place = True

    def set_input(self, node: Node, index: int, value: Value | None) -> None:
        edges.set_input(node, index, value)
        self._is_edited_in_place = True

    def know_nonzero(self, names: set[str]) -> None:
        """From now on the facts take these free sizes to be at least 1."""
        known = self.model.meta.get(NONZERO_NAMES, frozenset())
        if not names <= known:
            self.model.meta[NONZERO_NAMES] = known | names
            self._is_edited_in_place = True

    def take_over_readers(self, old: Value, new: Value) -> None:
        """Every node but the one that makes the new value reads it instead of the old one."""
        for reader, index in old.uses():
            if reader is not new.producer():
                self.set_input(reader, index, new)

    def take_over_output(self, old: Value, new: Value, old_name: str | None = None) -> None:
        """If the old value is an output of its graph, the new one takes its place, name and declared shape.

        The old value is then called `old_name`, or else what the new one was.
        """
        graph = old.graph
        if graph is None or not old.is_graph_output():
            return
        graph.outputs[:] = [new if value is old else value for value in graph.outputs]
        new.shape = old.shape
        if not old.is_graph_input():
            hand_over(old, new, old_name or new.name)
        self._is_edited_in_place = True
