"""Name what an edit has made. A node or value that takes another's place inherits its name and notes."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import Node, Value

from onnx_hone.graph.names import Names
from onnx_hone.rewrite.edit import Draft, Edit

_LONGEST_STEM = 120


def name_values(visited: Node, edit: Edit, drafts: Sequence[Draft], names: Names) -> None:
    inlined: set[str] = set()
    for draft in drafts:  # Inlined from a subgraph, maybe several times.
        for value in draft.node.outputs:
            if value.name:
                value.name = _hoisted(value.name, inlined, names)
    for graph, index, old in edit.moved_outputs:
        new = graph.outputs[index]
        if graph.outputs.index(new) == index:
            hand_over(old, new, names.fresh(f"{old.name}_before"))
            new.type, new.shape = old.type or new.type, old.shape
    outputs = {old for _, _, old in edit.moved_outputs}
    for old, new in edit.replaced.items():
        new.type = new.type or old.type
        if new.name is None and old.name and old not in outputs and old.producer() in edit.dead:
            hand_over(old, new, old.name)
    for draft in drafts:
        for index, value in enumerate(draft.node.outputs):
            if value.name is None and draft.node not in edit.dead:
                origin = draft.origin.outputs[index] if draft.origin else _subject(visited, edit)
                value.name = names.fresh(_derived(origin.name, draft.node))


def name_nodes(visited: Node, edit: Edit, drafts: Sequence[Draft], names: Names) -> None:
    replaced_nodes = {new.producer(): old.producer() for old, new in edit.replaced.items()}
    taken: set[Node] = set()
    inlined: set[str] = set()
    for draft in sorted(drafts, key=lambda draft: draft.origin is None):
        new, origin = draft.node, draft.origin or replaced_nodes.get(draft.node)
        if new in edit.dead:
            continue
        if new.name:
            new.name = _hoisted(new.name, inlined, names)
        elif origin is not None and origin in edit.dead and origin not in taken:
            taken.add(origin)
            new.name, new.doc_string = origin.name, origin.doc_string
            new.metadata_props.update(origin.metadata_props)
        elif new.name is None:
            new.name = names.fresh(_derived(visited.name, new)) if visited.name else ""


def hand_over(old: Value, new: Value, old_name: str | None) -> None:
    """The new value takes the old one's name and notes."""
    new.name, old.name = old.name, old_name
    new.doc_string = old.doc_string or new.doc_string
    new.metadata_props.update(old.metadata_props)


def _hoisted(name: str, seen: set[str], names: Names) -> str:
    """The name of something that leaves its subgraph. Only its first copy may keep it."""
    is_first = name not in seen
    seen.add(name)
    return names.for_outer_scope(name) if is_first else names.fresh(name)


def _subject(visited: Node, edit: Edit) -> Value:
    """A value whose name says where the edit took place."""
    return next((new for new in edit.replaced.values() if new.name and new.producer() in edit.born), visited.outputs[0])


def _derived(stem: str | None, node: Node) -> str:
    return f"{(stem or '')[:_LONGEST_STEM]}_{node.op_type}"
