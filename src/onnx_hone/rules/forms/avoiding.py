"""The library's forms as `--avoid` uses them: only on avoided nodes, and only if they end in none."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace

from onnx_ir import Node, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph import edges
from onnx_hone.graph.avoided import is_avoided
from onnx_hone.graph.nodes import op
from onnx_hone.rewrite.builder import Builder
from onnx_hone.rewrite.rule import EXACT, LOSSY, Replacement, Rule
from onnx_hone.rules.forms import unrolling
from onnx_hone.rules.forms.library import FORMS


def _on_avoided_nodes(form: Rule) -> Rule:
    def function(node: Node, g: Builder) -> Replacement:
        if not is_avoided(node, g.options.avoid):
            return None
        return without_avoided(form, node, g)

    return replace(form, function=function, keeps_units=False, otherwise="it is not avoided")


def without_avoided(form: Rule, node: Node, g: Builder, outer: tuple[str, ...] = ()) -> dict[Value, Value]:
    """The form's answer, in which further forms have replaced the avoided nodes. `outer` are being replaced already."""
    start, replacing = len(g.drafts), (*outer, op(node))
    found = _as_mapping(node, form.function(node, g))
    drafts = g.drafts[start:]
    if form.function.__module__ == unrolling.__name__:  # The nodes that it copies from a subgraph get their own turn.
        drafts = [draft for draft in drafts if op(draft) == "Unsqueeze"]
    for draft in drafts:
        is_read = any(edges.use_count(value) or value in found.values() for value in draft.outputs)
        if is_read and is_avoided(draft, g.options.avoid):
            others = _other_form(draft, form, g, replacing)
            for old, new in others.items():
                for reader, index in old.uses():
                    edges.set_input(reader, index, new)
            found = {old: others.get(new, new) for old, new in found.items()}
    return found


def _other_form(draft: Node, first: Rule, g: Builder, replacing: tuple[str, ...]) -> dict[Value, Value]:
    for form in FORMS if op(draft) not in replacing else ():
        if op(draft) in form.ops and (form.exactness in (EXACT, first.exactness) or first.exactness == LOSSY):
            with contextlib.suppress(Unproved):
                return without_avoided(form, draft, g, replacing)
    raise Unproved(f"its equal form needs {op(draft)}, which is avoided too")


def _as_mapping(node: Node, answer: Replacement) -> dict[Value, Value]:
    if isinstance(answer, Mapping):
        return dict(answer)
    results = [answer] if answer is None or isinstance(answer, Value) else answer
    found = {old: new for old, new in zip(node.outputs, results, strict=False) if new is not None}
    if any(edges.use_count(old) and old not in found for old in node.outputs):
        raise Unproved("another output of the node is read too")
    return found


RULES = list(map(_on_avoided_nodes, FORMS))
