"""`--channels-last` and `--channels-first`: give an input or an output the other layout."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.analysis.quantization import Quantization
from onnx_hone.errors import HoneError, attempt
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import DQ, Q, op
from onnx_hone.graph.perms import Perm, identity, inverse, permuted, to_channels_first, to_channels_last
from onnx_hone.options import Options
from onnx_hone.rewrite.constants import array_tensor
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT


@graph_pass("channels_last", "channels_first", exactness=EXACT)
def change_channels(g: Editor) -> None:
    """Put a Transpose behind each named input and in front of each named output. The rules absorb it if they can."""
    options = g.options
    if both := [name for name in options.channels_last if name in options.channels_first]:
        raise HoneError(f"--channels-last and --channels-first both name '{both[0]}'")
    for place, names in (("last", options.channels_last), ("first", options.channels_first)):
        for name in dict.fromkeys(names):
            _change(name, place, g)


def new_layout(name: str, count: int, options: Options) -> Perm:
    """What the options do to the axes of the input or output with this name and rank."""
    place = "last" if name in options.channels_last else "first" if name in options.channels_first else None
    return identity(count) if place is None or count < 3 else permutation(count, place)


def permutation(count: int, place: str) -> Perm:
    return to_channels_last(count) if place == "last" else to_channels_first(count)


def metadata_key(name: str) -> str:
    """Under which a model says where the channels of this input or output were moved to, as `verify` needs to know."""
    return f"channels.{name}"


def bridge(name: str, is_input: bool, perm: Perm) -> Bridge:
    return Bridge(name, is_input, lambda array: array.transpose(perm), lambda array: array.transpose(inverse(perm)))


def _change(name: str, place: str, g: Editor) -> None:
    value, count = _find(g.model, name, f"--channels-{place} {name}")
    perm = permutation(count, place)
    roles = [role for role, has in (("input", value.is_graph_input()), ("output", value.is_graph_output())) if has]
    changed = (_change_input if value.is_graph_input() else _change_output)(value, perm, g)
    g.journal.bridges += [bridge(name, role == "input", perm) for role in roles]
    g.model.metadata_props[metadata_key(name)] = place
    sizes = "" if changed.shape is None else f": {changed.shape}"
    g.journal.changes.append(f"The {' and '.join(roles)} '{name}' now has its channels {place}{sizes}")


def _find(model: ir.Model, name: str, flag: str) -> tuple[Value, int]:
    """The input or output of this name, and its rank."""
    known = {value.name or "": value for value in (*model.graph.outputs, *model.graph.inputs)}
    if name not in known:
        ins, outs = (
            ", ".join(v.name or "" for v in side) or "none" for side in (model.graph.inputs, model.graph.outputs)
        )
        raise HoneError(f"{flag}: the model has no input or output '{name}'. Its inputs: {ins}. Its outputs: {outs}")
    value = known[name]
    sizes = value.shape if maybe_shape(value) is None else maybe_shape(value)
    if sizes is None or type(value.type) is not ir.TensorType:
        raise HoneError(f"{flag}: '{name}' is not a tensor of known rank")
    if len(sizes) < 3:
        raise HoneError(
            f"{flag}: '{name}' has rank {len(sizes)}, and a layout needs a batch, channels and a third axis"
        )
    return value, len(sizes)


def _change_input(value: Value, perm: Perm, g: Editor) -> Value:
    if uses := value.uses():
        as_before = _transposed(value, inverse(perm), (node for node, at in uses if op(node) == DQ and not at), g)
        for node, index in uses:
            g.set_input(node, index, as_before)
    value.shape = _permuted_shape(value.shape, perm)
    if value.const_value is not None:
        value.const_value = array_tensor(value.const_value.numpy().transpose(perm))
    return value


def _change_output(value: Value, perm: Perm, g: Editor) -> Value:
    maker = value.producer()
    new = _transposed(value, perm, [maker] if op(maker) == Q else [], g)
    g.take_over_output(value, new)
    new.type, new.shape = value.type, _permuted_shape(value.shape, perm)
    return new


def _transposed(value: Value, perm: Perm, quantizers: Iterable[Node | None], g: Editor) -> Value:
    """It is a unit with the parameters of one of these nodes, if they keep every code."""
    grids = (attempt(Quantization.of, node) for node in quantizers)
    like = next((grid for grid in grids if grid and grid.is_per_tensor and grid.keeps_codes), None)
    if like is None:
        return g.behind(value, "Transpose", perm=perm)
    # Copies, as the parameters may belong to a subgraph.
    grid = g.initializer(like.scale, f"{value.name}_scale"), g.initializer(like.zero_point, f"{value.name}_zero")
    moved = g.behind(g.behind(value, DQ, *grid, domain=like.domain), "Transpose", perm=perm)
    return g.behind(moved, Q, *grid, domain=like.domain)


def _permuted_shape(declared: ir.Shape | None, perm: Perm) -> ir.Shape | None:
    if declared is None or len(declared) != len(perm):
        return None
    return ir.Shape(permuted(list(declared), perm), denotations=[declared.get_denotation(axis) for axis in perm])
