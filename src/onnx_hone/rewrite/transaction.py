"""Put a rule's answer into the graph in a way that can be undone."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import require
from onnx_hone.graph import edges
from onnx_hone.graph.facts import SMALL_BYTES, byte_size, constant, is_constant, is_float
from onnx_hone.graph.nodes import inputs, op, walk
from onnx_hone.rewrite.edit import Draft, Edit
from onnx_hone.rewrite.rule import Answer

# The opsets from which Identity takes more than tensors.
_FIRST_IDENTITY: dict[type, int] = {ir.SequenceType: 14, ir.OptionalType: 16}


class Transaction:
    def __init__(self, drafts: list[Draft], erased: Collection[Node], opset: int) -> None:
        """A node that has to carry a graph output's name is added to the drafts."""
        self._drafts, self._erased, self._opset = drafts, erased, opset

    def apply(self, node: Node, replaced: dict[Value, Value]) -> Edit | None:
        """None if it would change nothing."""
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
        undo(edit)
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
            elif self._opset >= _FIRST_IDENTITY.get(type(old.type or new.type), 0):
                carriers[old] = self._carrier("Identity", [new], [])
            else:
                return None
        return carriers

    def _fits_constant_node(self, value: Value) -> bool:
        """Before opset 9 it holds only floats."""
        is_cheap = is_constant(value) and (value.name is None or byte_size(value) <= SMALL_BYTES)
        return is_cheap and (self._opset >= 9 or is_float(value))

    def _carrier(self, op_type: str, operands: list[Value], attributes: list[ir.Attr]) -> Value:
        node = Node("", op_type, operands, attributes, version=self._opset or None)
        self._drafts.append(Draft(node))
        return node.outputs[0]

    def _erase_unread(self, candidates: Iterable[Node | None], edit: Edit) -> None:
        pending = list(candidates)
        while pending:
            node = pending.pop()
            if node is None or node in edit.dead or not node.outputs or any(map(edges.use_count, node.outputs)):
                continue
            for gone in walk([node]):
                if gone not in edit.dead and gone not in self._erased:
                    edit.dead[gone] = None
                    edges.detach(gone)
                    edit.touched.extend(inputs(gone))
                    pending.extend(value.producer() for value in inputs(gone))


def undo(edit: Edit) -> None:
    for node in edit.dead:
        edges.attach(node)
    for graph, index, old in edit.moved_outputs:
        graph.outputs[index] = old
    for reader, index, old in reversed(edit.moved_uses):
        edges.set_input(reader, index, old)


def _is_carrier(node: Node | None, new: Value) -> bool:
    """Whether it is already an Identity of this value, or of a constant that this one copies."""
    if node is None or op(node) != "Identity":
        return False
    return node.inputs[0] is new or (is_constant(node.inputs[0]) and is_constant(new))


def replaced_values(node: Node, answer: Answer) -> dict[Value, Value]:
    """Each value that the answer replaces, with its new one."""
    if isinstance(answer, Mapping):
        pairs = {old: new for old, new in answer.items() if old is not new}
    else:
        news = [answer] if isinstance(answer, Value) else list(answer)
        news += [None] * (len(node.outputs) - len(news))
        needed = [(old, new) for old, new in zip(node.outputs, news, strict=True) if edges.use_count(old)]
        require(all(new is not None for _, new in needed), "another output of the node is read too")
        pairs = {old: new for old, new in needed if new is not None and old is not new}
    for old, new in pairs.items():
        if not isinstance(old, Value) or not isinstance(new, Value):
            raise TypeError(f"it would replace a {type(old).__name__} by a {type(new).__name__}, not values by values")
        if old.type and new.type and old.type != new.type:
            raise TypeError(f"it would replace '{old.name}', which is {old.type}, by a value that is {new.type}")
    return pairs
