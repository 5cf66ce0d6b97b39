"""The one class that edits graphs. An edit is made, shown to the guards, and then kept or undone."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Mapping

import onnx_ir as ir
from onnx_ir import Graph, Node, Value

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph import edges
from onnx_hone.graph.facts import SMALL_BYTES, byte_size, constant, is_constant, is_float
from onnx_hone.graph.initializers import register_constants
from onnx_hone.graph.names import node_names, value_names
from onnx_hone.graph.nodes import inputs, label, op, walk
from onnx_hone.graph.order import sort
from onnx_hone.options import Options
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.edit import Draft, Edit
from onnx_hone.rewrite.guards import TargetGuard, UnitGuard, divides_by_constant_zero
from onnx_hone.rewrite.journal import Journal, Rewrite
from onnx_hone.rewrite.naming import name_nodes, name_values
from onnx_hone.rewrite.rounding import RoundingGuard
from onnx_hone.rewrite.rule import ROUNDING, Answer, Rule

_MANY_NODES = 10_000
# The opsets from which Identity takes more than tensors.
_FIRST_IDENTITY: dict[type, int] = {ir.SequenceType: 14, ir.OptionalType: 16}


class Editor(Builder):
    def __init__(self, model: ir.Model, options: Options, journal: Journal) -> None:
        """The model must have fresh facts, and has them again after `settle`."""
        super().__init__(model, options, journal)
        self._value_names = value_names(model)
        self._node_names = node_names(model)
        self._target = TargetGuard(options)
        self._is_settled = True
        self._nodes: list[Node] | None = None
        self._units = UnitGuard([])

    def begin_sweep(self) -> list[Node]:
        """All nodes in the order to visit them, with fresh facts."""
        erased = len(self.erased)
        self.settle()
        if self._nodes is None:
            self._nodes = list(walk(self.model.graph))
            self._rounding, self._units = RoundingGuard(self.model, self._nodes), UnitGuard(self._nodes)
        self._memos.clear()
        if erased > _MANY_NODES:  # A node and its outputs are a cycle, and the command collects none by itself.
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
        register_constants(self.model.graph, self._value_names)
        try:
            sort(self.model.graph)
        except ValueError as error:
            own = {rewrite.rule.name for rewrite in self.journal.rewrites if rewrite.rule in self.options.rules}
            suspects = f" Suspect {' or '.join(sorted(own))}" if own else ""
            raise HoneError(f"a rule made a value depend on itself.{suspects}") from error
        infer_model(self.model)
        self._is_settled, self._nodes = True, None

    def attempt(self, rule: Rule, node: Node) -> Edit | None:
        """Ask the rule about the node, and make its edit if the guards allow."""
        self._visited = node
        try:
            answer = rule.function(node, self)
            replaced = None if answer is None else _pairs(node, answer)
        except Unproved:
            replaced = None
        except BaseException:
            self._discard_drafts()
            raise
        if replaced is not None:
            edit = self._apply(node, replaced)
            if edit is not None and self._is_allowed(rule, edit):
                self.journal.rewrites.append(Rewrite(rule, label(node), op(node)))
                self._keep(node, edit)
                return edit
            if edit is not None:
                self._undo(edit)
        if self._drafts:
            self._discard_drafts()
        return None

    def _discard_drafts(self) -> None:
        for node in walk(draft.node for draft in self._drafts):
            edges.detach(node)
        self._drafts.clear()

    def _apply(self, node: Node, replaced: dict[Value, Value]) -> Edit | None:
        edit = Edit(replaced)
        drafted = set(walk(draft.node for draft in self._drafts))
        carriers = self._output_carriers(node, replaced)
        if carriers is None:
            return None
        drafted.update(draft.node for draft in self._drafts)
        for old, new in replaced.items():
            for reader, index in old.uses():
                if reader not in drafted:  # A rule may wrap the value that it replaces.
                    edges.set_input(reader, index, new)
                    edit.moved_uses.append((reader, index, old))
            if old in carriers:
                graph = old.graph
                assert graph is not None
                for _ in range(graph.outputs.count(old)):
                    index = graph.outputs.index(old)
                    graph.outputs[index] = carriers[old]
                    edit.moved_outputs.append((graph, index, old))
        self._erase_unread([node, *(old.producer() for old in replaced), *(d.node for d in self._drafts)], edit)
        edit.born = [draft.node for draft in self._drafts if draft.node not in edit.dead]
        edit.touched += [*replaced, *replaced.values(), *(value for born in edit.born for value in inputs(born))]
        if edit.moved_uses or edit.moved_outputs or node in edit.dead:
            return edit
        self._undo(edit)
        return None

    def _output_carriers(self, node: Node, replaced: dict[Value, Value]) -> dict[Value, Value] | None:
        """For each replaced graph output, a value that can take its name. None if the edit would gain nothing."""
        carriers: dict[Value, Value] = {}
        for old, new in replaced.items():
            if not old.is_graph_output():
                continue
            producer = new.producer()
            is_local = producer is not None and (producer.graph or node.graph) is old.graph
            if is_local and not new.is_graph_output() and new not in carriers.values():
                carriers[old] = new
            elif op(old.producer()) == "Constant" or old.graph is not node.graph or old.producer() is None:
                return None
            elif new.const_value is not None and self._fits_constant_node(new):
                tensor = new.const_value if new.name is None else ir.tensor(constant(new), new.dtype)
                carriers[old] = self._carrier("Constant", [], [ir.AttrTensor("value", tensor)])
            elif _is_carrier(old.producer(), new):
                return None
            elif self.opset >= _FIRST_IDENTITY.get(type(old.type or new.type), 0):
                carriers[old] = self._carrier("Identity", [new], [])
            else:
                return None
        return carriers

    def _fits_constant_node(self, value: Value) -> bool:
        """Before opset 9 it holds only floats."""
        is_cheap = is_constant(value) and (value.name is None or byte_size(value) <= SMALL_BYTES)
        return is_cheap and (self.opset >= 9 or is_float(value))

    def _carrier(self, op_type: str, operands: list[Value], attributes: list[ir.Attr]) -> Value:
        node = Node("", op_type, operands, attributes, version=self.opset or None)
        self._drafts.append(Draft(node))
        return node.outputs[0]

    def _erase_unread(self, candidates: Iterable[Node | None], edit: Edit) -> None:
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node is None or node in edit.dead or not node.outputs or any(map(edges.use_count, node.outputs)):
                continue
            for gone in walk([node]):
                if gone not in edit.dead and gone not in self.erased:
                    edit.dead[gone] = None
                    edges.detach(gone)
                    edit.touched.extend(inputs(gone))
                    pending.extend(value.producer() for value in inputs(gone))

    def _is_allowed(self, rule: Rule, edit: Edit) -> bool:
        if rule.exactness == ROUNDING and not self._rounding.allows_edit(edit):
            return False
        if not self._target.allows(rule, edit.born, edit.dead):
            return False
        if any(map(divides_by_constant_zero, (*edit.born, *edit.readers))):
            return False
        if not self._units.is_active:
            return True
        nearby = {node for node in self._units.affected(edit.readers, edit.touched) if node not in edit.dead}
        if rule.keeps_units and not self._units.allows(nearby, edit.born, edit.dead):
            return False
        self._units.note(nearby.union(edit.born))
        return True

    def _undo(self, edit: Edit) -> None:
        for node in edit.dead:
            edges.attach(node)
        for graph, index, old in edit.moved_outputs:
            graph.outputs[index] = old
        for reader, index, old in reversed(edit.moved_uses):
            edges.set_input(reader, index, old)

    def _keep(self, node: Node, edit: Edit) -> None:
        self._is_settled = False
        self.erased.update(edit.dead)
        name_values(node, edit, self._drafts, self._value_names)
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


def _is_carrier(node: Node | None, new: Value) -> bool:
    """Whether it is already an Identity of this value, or of a constant that this one copies."""
    if node is None or op(node) != "Identity":
        return False
    return node.inputs[0] is new or (is_constant(node.inputs[0]) and is_constant(new))


def _pairs(node: Node, answer: Answer) -> dict[Value, Value] | None:
    """The values to replace. None if the answer leaves out an output that is read."""
    if isinstance(answer, Mapping):
        pairs = {old: new for old, new in answer.items() if old is not new}
    else:
        news = [answer] if isinstance(answer, Value) else list(answer)
        news += [None] * (len(node.outputs) - len(news))
        needed = [(old, new) for old, new in zip(node.outputs, news, strict=True) if edges.use_count(old)]
        if any(new is None for _, new in needed):
            return None
        pairs = {old: new for old, new in needed if new is not None and old is not new}
    for old, new in pairs.items():
        if not isinstance(old, Value) or not isinstance(new, Value):
            raise TypeError(f"it would replace a {type(old).__name__} by a {type(new).__name__}, not values by values")
        if old.type and new.type and old.type != new.type:
            raise TypeError(f"it would replace '{old.name}', which is {old.type}, by a value that is {new.type}")
    return pairs
