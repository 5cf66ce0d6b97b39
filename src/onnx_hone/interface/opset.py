"""`--opset`: convert a model to another version of the standard operators.

onnx's converter is given one node at a time. Given a whole model it drops functions and metadata, needs every weight
in memory, and does not say at which node it failed.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NoReturn

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Node

from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import proved_shape
from onnx_hone.graph.facts import MOST_ELEMENTS, facts, is_constant, maybe_shape, set_facts
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import attribute, inputs, label, maybe_input, op, operand, opset, walk
from onnx_hone.graph.protos import positional_proto
from onnx_hone.graph.schemas import (
    AXES_MAY_BE_NEGATIVE,
    GEMM_HAS_ANY_RANK,
    GROUP_NORM_SCALES_CHANNELS,
    NEWEST_OPSET,
    OLDEST_OPSET,
    first_opset_with,
    forbidden_type,
    signature,
    signature_of,
)
from onnx_hone.interface.adapters import adapt
from onnx_hone.interface.functions import inline
from onnx_hone.rewrite.constants import array_tensor
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.guards import FORMS_GROUP
from onnx_hone.rewrite.naming import hand_over
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.wording import plural

_NEEDS_NO_ADAPTER = {"Constant", *CONTROL_FLOW}


@graph_pass("opset", exactness=EXACT)
def convert_opset(g: Editor) -> None:
    assert g.options.opset is not None
    convert(g, g.options.opset, f"--opset {g.options.opset}")


def convert(g: Editor, version: int, cause: str) -> None:
    """`cause` is the flag that asks for this opset."""
    model = g.model
    if not OLDEST_OPSET <= version <= NEWEST_OPSET:
        raise HoneError(f"{cause}: choose one from {OLDEST_OPSET} to {NEWEST_OPSET}")
    before = model.opset_imports.get("", version)
    if before == version:
        _replace_by_forms(g, version, cause)
        return
    if model.functions:  # A function's body must agree with the model's opset.
        inline(g, cause)
    model.opset_imports[""] = version
    _replace_by_forms(g, version, cause)
    for node in [node for node in walk(model.graph) if not node.domain and node.version != version]:
        try:
            adapt(node, version, g)
            _convert(node, version, g)
        except HoneError as error:
            _refuse(node, cause, error)
    for node in walk(model.graph) if version < AXES_MAY_BE_NEGATIVE <= before else ():
        try:
            _count_axes_from_the_front(node)
        except HoneError as error:
            _refuse(node, cause, error)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    g.journal.changes.append(
        f"{cause.split()[0]}: converted from opset {before} to {version}, with IR version {model.ir_version}."
    )


def _replace_by_forms(g: Editor, version: int, cause: str) -> None:
    """Spell out the operators that the opset lacks, and take its own for one of ONNX Runtime's."""
    # A form may replace a reader instead, or copy a body, so it can take several rounds.
    while nodes := [node for node in g.begin_sweep() if not node.domain and _needs_form(node, version)]:
        before = g.edit_count
        reasons = {node: _try_forms(node, g) for node in nodes if node not in g.erased}
        if g.edit_count == before:
            for node in filter(signature_of, nodes):
                _refuse(node, cause, ": ".join([_lack(node, version), *reasons[node][-1:]]))
            return


def _try_forms(node: Node, g: Editor) -> list[str]:
    """The reasons of those that decline."""
    from onnx_hone.rules.forms.avoiding import without_avoided
    from onnx_hone.rules.forms.library import FORMS
    from onnx_hone.rules.forms.normalizations import standard_rms_norm

    reasons = []
    for form in FORMS if signature_of(node) else [standard_rms_norm]:
        if op(node) in form.ops:
            declines = g.journal.declines.setdefault(form.name, {})
            if g.attempt(replace(form, function=functools.partial(without_avoided, form), keeps_units=False), node):
                break
            reasons.append(declines[node].reason)
    return reasons


def _needs_form(node: Node, version: int) -> bool:
    if signature_of(node) is None:
        return op(node) == "SimplifiedLayerNormalization" and signature("RMSNormalization", version) is not None
    return signature(node.op_type, version) is None or version < _first_opset_for(node) <= opset(node)


def _first_opset_for(node: Node) -> int:
    """That of a feature which the node uses and which only a form can do without, or else 0."""
    match op(node):
        case "Gemm" if len(maybe_shape(node.inputs[0]) or ()) != 2:
            return GEMM_HAS_ANY_RANK
        case "GroupNormalization":
            return GROUP_NORM_SCALES_CHANNELS
        case "ScatterElements" | "ScatterND":
            return {"none": 0, "add": 16, "mul": 16}.get(attribute(node, "reduction", "none"), 18)
        case "Split" if (lengths := maybe_input(node, "split")) is not None and not is_constant(lengths):
            return 13
    return 0


def _count_axes_from_the_front(node: Node) -> None:
    for name in ("axis", "axes") if not node.domain else ():
        given = np.array(node.attributes[name].value if name in node.attributes else 0)
        if (given < 0).any():
            sizes = maybe_shape(node.outputs[0] if op(node) in ("OneHot", "Unsqueeze") else operand(node))
            if sizes is None:
                raise HoneError("it counts an axis from the back, which needs opset 11, and its rank is not known")
            node.attributes.add(ir.convenience.convert_attribute(name, (given + len(sizes) * (given < 0)).tolist()))


def _lack(node: Node, version: int) -> str:
    first = _first_opset_for(node) or first_opset_with(node.op_type, version)
    return f"it needs opset {first}, and cannot be spelled out in opset {version}"


def _refuse(node: Node, cause: str, reason: object) -> NoReturn:
    raise HoneError(f"{cause}: the operator {node.op_type} (node '{label(node)}') prevents it: {reason}")


def _convert(node: Node, version: int, g: Editor) -> None:
    old, new = signature_of(node), signature(node.op_type, version)
    if old is None or new is None:
        node.version = version
        return
    if new.since == old.since or op(node) in _NEEDS_NO_ADAPTER:
        if not new.attributes.keys() >= node.attributes.keys() & old.attributes.keys():
            raise HoneError("that opset lacks one of its attributes")
        node.version, converted = version, [node]
    else:
        try:
            proto = onnx.ModelProto.FromString(_converted(_alone(node).SerializeToString(), version))
        except (
            RuntimeError,
            ValueError,
            onnx.version_converter.ConvertError,
            onnx.shape_inference.InferenceError,
        ) as error:
            raise HoneError(str(error).rpartition("failed: ")[2].strip()) from error
        converted = _splice(node, _with_raw_data(proto.graph), version, g)
    for result in converted:
        if kind := forbidden_type(result):
            raise HoneError(f"that opset does not allow it on {kind.name.lower()}")
        if op(result) == "Resize" and old.since <= 10 < version:
            _keep_old_sampling(result, may_shrink=op(node) == "Resize")
        if op(result) == "Reshape" != op(node) and "allowzero" in (signature_of(result) or new).attributes:
            result.attributes.add(ir.AttrInt64("allowzero", 1))  # It restores a shape, which may have a 0 in it.


@functools.lru_cache(maxsize=256)
def _converted(model: bytes, version: int) -> bytes:
    """The converter takes milliseconds to start, and a model's layers repeat."""
    return onnx.version_converter.convert_version(onnx.ModelProto.FromString(model), version).SerializeToString()


def _alone(node: Node) -> onnx.ModelProto:
    """A model of this one node, whose inputs and outputs are named by their positions."""
    proto = positional_proto(node)
    graph = onnx.GraphProto(name="node", node=[proto])
    for name, value in zip((*proto.input, *proto.output), (*node.inputs, *node.outputs), strict=True):
        if value is None or not name:
            continue
        tensor = facts(value).tensor
        if tensor is not None and tensor.size <= MOST_ELEMENTS:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
        else:
            info = ir.serde.serialize_value(
                ir.Value(name=name, type=value.type, shape=proved_shape(value) if value.type else None)
            )
            (graph.input if name in proto.input else graph.output).append(info)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", node.version or 0)])


def _with_raw_data(graph: onnx.GraphProto) -> ir.Graph:
    """The converter lists the numbers of its constants. A second run would write them as bytes, and so differ."""
    held = [attr.t for node in graph.node for attr in node.attribute if attr.HasField("t")]
    for tensor in (*graph.initializer, *held):
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    return ir.serde.deserialize_graph(graph)


def _splice(node: Node, converted: ir.Graph, version: int, g: Editor) -> list[Node]:
    """Put the converted nodes in the place of the node."""
    graph = node.graph
    assert graph is not None
    outer = {f"in{index}": value for index, value in enumerate(node.inputs)}
    results = dict(zip(converted.outputs, (value for value in node.outputs if value.name), strict=True))
    added = [value for name, value in converted.initializers.items() if name not in outer]
    nodes = list(converted)
    converted.outputs.clear()
    converted.initializers.clear()
    converted.remove(nodes)
    for new in nodes:
        new.version, new.name = version, ""
        if op(new) == "Constant":  # As raw bytes, the form that loading gives every other tensor.
            new.attributes.add(ir.AttrTensor("value", array_tensor(attribute(new, "value").numpy())))
        for index, value in enumerate(new.inputs):
            if value is not None and value.name in outer:
                g.set_input(new, index, outer[value.name])
    for value in (*added, *(value for new in nodes for value in new.outputs if value.name and value not in results)):
        value.name = g.value_names.fresh(f"{label(node)}_converted")
    for value in added:
        value.const_value = value.const_value and array_tensor(value.const_value.numpy())
        graph.initializers.add(value)
    successor = next((new for new in nodes if new.op_type == node.op_type), nodes[-1])
    successor.name, successor.doc_string = node.name, node.doc_string
    successor.metadata_props.update(node.metadata_props)
    g.insert(nodes, before=node)
    for result, old in results.items():
        hand_over(old, result, old.name)
        result.type, result.shape = old.type, old.shape
        result.meta.update(old.meta)
        set_facts(result, facts(old))
        old.replace_all_uses_with(result, replace_graph_outputs=True)
    g.remove(node)
    return nodes


def _keep_old_sampling(resize: Node, may_shrink: bool) -> None:
    """Up to opset 10 there is no choice of coordinates, and the default of later opsets is another one."""
    resize.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
    if attribute(resize, "mode") == "nearest":
        scales = facts(inputs(resize)[-1]).tensor
        if scales is None and may_shrink:
            raise HoneError("its scales are computed, and they decide which way it rounds")
        shrinks = scales is not None and (scales.numpy() < 1).any()
        if scales is not None and shrinks and (scales.numpy() > 1).any():
            raise HoneError("it shrinks one axis and enlarges another, and later opsets round both the same way")
        resize.attributes.add(ir.AttrString("nearest_mode", "ceil" if shrinks else "floor"))


@graph_pass(exactness=None)
def suggest_opsets(g: Editor) -> None:
    """Say what a later opset would gain, for the patterns that are still there."""
    model, journal = g.model, g.journal
    if g.options.opset and any(step.author.group == FORMS_GROUP for step in journal.steps):
        return  # The user has just had them spelled out.
    left = {label(node) for node in walk(model.graph)} if journal.wanted_ops and g.options.level else set()
    for op_type, places in sorted(journal.wanted_ops.items()):
        version = first_opset_with(op_type, model.opset_imports.get("", 0))
        if version and op_type not in g.options.avoid and (count := len(places & left)):
            journal.hints.append(f"--opset {version} would turn {plural(count, 'spelled-out pattern')} into {op_type}.")
