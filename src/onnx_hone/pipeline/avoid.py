"""`--avoid`: check its names before the work, and tell afterwards which nodes remain and why."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import onnx
import onnx_ir as ir

from onnx_hone.errors import HoneError
from onnx_hone.graph.avoided import STANDARD, is_avoided
from onnx_hone.graph.nodes import all_nodes, label, op
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rules.forms.library import FORMS
from onnx_hone.wording import suggestion


def prepare(model: ir.Model, options: Options, journal: Journal) -> None:
    """Refuse a name that stands for nothing, and have the journal keep the forms' reasons."""
    if STANDARD in options.avoid:
        raise HoneError(f"--avoid {STANDARD} would leave no operator to use. Name the operators")
    known = _names([*((node.domain, node.op_type) for node in all_nodes(model)), *(key[:2] for key in model.functions)])
    known |= _names((schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history())
    if not known.issuperset(options.avoid):
        from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

        known |= _names((schema.domain, schema.name) for schema in get_all_operator_schema())
    for name in options.avoid:
        if name not in known:
            raise HoneError(
                f"--avoid {name}: neither ONNX, ONNX Runtime nor the model has such an operator or domain."
                + _suggestion(name, known)
            )
    for form in FORMS:
        journal.declines.setdefault(form.name, {})


def failures(model: ir.Model, options: Options, journal: Journal) -> list[str]:
    """One for each operator and reason, with the nodes that it holds for."""
    remaining: dict[tuple[str, str], list[str]] = {}
    for node in all_nodes(model):
        if is_avoided(node, options.avoid):
            operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            remaining.setdefault((operator, _reason(node, options, journal)), []).append(f"'{label(node)}'")
    return [
        f"--avoid is not met: {operator} remains at node{'s' * (len(labels) > 1)} {', '.join(labels)}: {reason}"
        for (operator, reason), labels in remaining.items()
    ]


def _reason(node: ir.Node, options: Options, journal: Journal) -> str:
    forms = [form for form in FORMS if op(node) in form.ops]
    if not forms:
        return "no equal form of this operator is known"
    declines = {form.name: found.reason for form in forms if (found := journal.declines[form.name].get(node))}
    if declines:
        names = {reason: name for name, reason in declines.items()}
        return "; ".join(f"{reason} ({name})" for reason, name in names.items())
    skipped = [name for name in options.skip if any(name in (form.name, form.group) for form in forms)]
    return f"--skip {skipped[0]} leaves its equal form out" if skipped else "no rule could be applied to it"


def _names(operators: Iterable[tuple[str, str]]) -> set[str]:
    return {name for domain, own in operators for name in (own, domain or STANDARD, f"{domain or STANDARD}.{own}")}


def _suggestion(name: str, known: Collection[str]) -> str:
    alike = [other for other in known if other.lower() == name.lower()]
    return f" Did you mean '{min(alike)}'?" if alike else suggestion(name, known)
