"""`--inline-functions`: put the bodies of a model's local functions in the place of their calls."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.graph.avoided import is_avoided
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.kinds import RESHAPES, names
from onnx_hone.graph.nodes import all_nodes, op, values, walk
from onnx_hone.graph.schemas import signature
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.wording import plural

# What rules often take out once they see the inputs.
_OFTEN_REMOVED = RESHAPES | names("Cast CastLike Constant Dropout Expand Identity If Shape Size Transpose")


@graph_pass("inline_functions", "avoid", exactness=EXACT)
def inline_functions(g: Editor) -> None:
    """Local functions are inlined. `--avoid` needs that if it has work to do, since no rule sees through a call."""
    model, count = g.model, len(g.model.functions)
    flag = "--inline-functions" if g.options.inline_functions else "--avoid"
    if count and (g.options.inline_functions or any(is_avoided(node, g.options.avoid) for node in all_nodes(model))):
        inline(g, flag)
        g.journal.changes.append(f"{flag}: inlined {plural(count, 'local function')}.")


def inline(g: Editor, flag: str) -> None:
    from onnx_ir.passes.common import InlinePass

    model, domains = g.model, {function.domain for function in g.model.functions.values()}
    for function in model.functions.values():
        _prepare(function, g, flag)
    try:
        InlinePass()(model)
    except (ValueError, ir.passes.PassError, ir.passes.PreconditionError) as error:
        raise HoneError(f"{flag}: the local functions cannot be inlined: {error.__cause__ or error}") from error
    model.functions.clear()  # Those that nothing calls.
    _drop_unused_domains(model, domains)
    for node in walk(model.graph):
        node.version = model.opset_imports.get(node.domain)
    infer_model(model)


@graph_pass("avoid", exactness=None)
def drop_avoided_domains(g: Editor) -> None:
    """A back end may refuse a model for importing a domain, even if no node has it."""
    _drop_unused_domains(g.model, g.options.avoid)


def _drop_unused_domains(model: ir.Model, domains: Collection[str]) -> None:
    used = {node.domain for node in all_nodes(model)}
    for domain in set(domains) - used - {function.domain for function in model.functions.values()} - {""}:
        model.opset_imports.pop(domain, None)


def _prepare(function: ir.Function, g: Editor, flag: str) -> None:
    """The inliner needs equal opsets and outputs that are distinct results. It overlooks the names in subgraphs."""
    for domain, own in function.opset_imports.items():
        wanted = function.opset_imports[domain] = g.model.opset_imports.setdefault(domain, own)
        for node in (node for node in walk(function) if node.domain == domain and wanted != own):
            old, new = (signature(node.op_type, version, domain) for version in (own, wanted))
            if (old and old.since) != (new and new.since):
                raise HoneError(
                    f"{flag}: the function {function.name} has opset {own} and the model {wanted}, "
                    f"in which its {op(node)} is another operator"
                )
    for index, result in enumerate(function.outputs):
        if result.producer() is None or function.outputs.index(result) < index:
            function.append(copy := ir.node("Identity", [result]))
            function.outputs[index] = copy.outputs[0]
    for value in values(function.graph):
        if value.name:
            value.name = g.value_names.fresh(f"{function.name}_{value.name}")


@graph_pass(exactness=None)
def suggest_inlining(g: Editor) -> None:
    """Say so if calls of local functions hide from the rules what they would fold or remove."""
    functions = g.model.functions
    if not functions or not g.options.level:
        return
    nodes = [node for node in walk(g.model.graph) if node.op_identifier() in functions]

    def would_gain(call: ir.Node) -> bool:
        body = walk(functions[call.op_identifier()])
        has_removable = any(op(node) in _OFTEN_REMOVED or node.op_identifier() in functions for node in body)
        return has_removable or any(map(is_constant, call.inputs))

    if count := sum(map(would_gain, nodes)):
        calls = "1 call of a local function" if count == 1 else f"{count} calls of local functions"
        g.journal.hints.append(f"--inline-functions would let the rules reach into {calls}.")
