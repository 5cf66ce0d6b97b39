"""`--dim`, `--denotation` and `--input-shape`: give free dimensions a size."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterator, Sequence

import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.analysis.shapes.standard import fails_shape_inference
from onnx_hone.errors import HoneError
from onnx_hone.graph.declared import declared_sizes, proved_shape
from onnx_hone.graph.dims import LARGEST_SIZE
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import inputs, label, values
from onnx_hone.interface.batch.inputs import batch_axes
from onnx_hone.interface.branches import drop_impossible_branches
from onnx_hone.options import Options
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT
from onnx_hone.wording import plural

# A dimension that has a name is known by it, and any other by its value and axis.
Key = str | tuple[Value, int]


_SIZE_OPTIONS = ("dims", "denotations", "input_shapes", "batch")


@graph_pass(*_SIZE_OPTIONS, exactness=EXACT)
def fix_sizes(g: Editor) -> None:
    model, options, journal = g.model, g.options, g.journal
    valid_before = [node for node in model.graph if not fails_shape_inference(node)]
    chosen: dict[Key, tuple[int, str]] = {}
    for value, axis, size, flag in _requests(model, options):
        if not isinstance(size, numbers.Integral) or not 0 <= size <= LARGEST_SIZE:
            raise HoneError(f"{flag}: a size must be a whole number from 0 to {LARGEST_SIZE}")
        declared = declared_sizes(value)[axis]
        if isinstance(declared, int):
            if declared != size:
                fault = f"{flag} contradicts '{value.name}', whose axis {axis} has the fixed size {declared}"
                raise HoneError(f"{fault}. To change a batch size, pass --batch {size}" if axis == 0 else fault)
            continue
        if value.const_value is not None and (default := value.const_value.shape)[axis] != size:
            raise HoneError(f"{flag} contradicts '{value.name}', whose default value has the shape {default}")
        earlier, earlier_flag = chosen.setdefault(declared or (value, axis), (int(size), flag))
        if earlier != size:
            raise HoneError(f"{earlier_flag} and {flag} disagree on axis {axis} of '{value.name}'")
    if isinstance(options.batch, int):  # One that is fixed, by now, is for `change_batch`.
        free = [declared_sizes(value)[axis] or (value, axis) for value, axis in batch_axes(model)[1].items()]
        chosen = {key: (options.batch, f"--batch {options.batch}") for key in free if not isinstance(key, int)} | chosen
    if not chosen and not (options.dims or options.denotations or options.input_shapes):
        return
    for value in values(model.graph):
        for axis, declared in enumerate(declared_sizes(value)):
            if not isinstance(declared, int) and (choice := chosen.get(declared or (value, axis))):
                _set_size(value, axis, choice[0])
    infer_model(model)
    flags = " ".join(dict.fromkeys(flag for _, flag in chosen.values()))
    if node := next(filter(fails_shape_inference, valid_before), None):
        given = " and ".join(str(proved_shape(value)) for value in inputs(node) if maybe_shape(value) is not None)
        raise HoneError(f"{flags}: the {node.op_type} '{label(node)}' cannot run then, on inputs of the shapes {given}")
    journal.changes.append(f"Fixed sizes: {flags or 'none was free'}")
    _warn_of_formulas(model, [key for key in chosen if isinstance(key, str)], journal)
    if count := drop_impossible_branches(g):
        journal.changes.append(f"{plural(count, 'If node')} lost a branch that cannot run at these sizes.")


def _warn_of_formulas(model: ir.Model, fixed_names: list[str], journal: Journal) -> None:
    """A name such as "past + 1" is only a label, and exporters write it where the true size is past + tokens."""
    for value in model.graph.inputs:
        for name in (size for size in declared_sizes(value) if isinstance(size, str)):
            if not set(re.findall(r"[\w.]+", name)).isdisjoint(fixed_names):
                journal.warn(
                    f"The dimension '{name}' of input '{value.name}' stays free: its name is only a label, and may "
                    f'not be its true size. To fix it too, pass --dim "{name}=N".'
                )


def _set_size(value: Value, axis: int, size: int) -> None:
    assert value.shape is not None
    value.shape = value.shape.copy()
    value.shape[axis] = size


def _requests(model: ir.Model, options: Options) -> Iterator[tuple[Value, int, int, str]]:
    """Each axis of an input that a flag speaks of, with the size and the flag."""
    by_name = {value.name or "": value for value in model.graph.inputs}
    for name, sizes in options.input_shapes.items():
        flag = f"--input-shape {name}={','.join(map(str, sizes))}"
        _require_known(name, list(by_name), flag, "input", "inputs")
        value = by_name[name]
        value.shape = ir.Shape([None] * len(sizes)) if value.shape is None else value.shape
        if len(value.shape) != len(sizes):
            raise HoneError(f"{flag}: that input has {len(value.shape)} axes: {value.shape}")
        yield from ((value, axis, size, flag) for axis, size in enumerate(sizes))
    axes = [(value, axis) for value in by_name.values() for axis in range(len(value.shape or ()))]
    names = [size if isinstance(size := declared_sizes(value)[axis], str) else "" for value, axis in axes]
    for name, size in options.dims.items():
        flag = f"--dim {name}={size}"
        _require_known(name, names, flag, "free input dimension", "free dimensions")
        yield from ((*place, size, flag) for place, found in zip(axes, names, strict=True) if found == name)
    denotations = [((value.shape and value.shape.get_denotation(axis)) or "").upper() for value, axis in axes]
    for name, size in options.denotations.items():
        flag = f"--denotation {name}={size}"
        _require_known(name.upper(), denotations, flag, "input dimension with the denotation", "denotations")
        yield from (
            (*place, size, flag) for place, found in zip(axes, denotations, strict=True) if found == name.upper()
        )


def _require_known(name: str, known: Sequence[str], flag: str, one: str, many: str) -> None:
    if not name or name not in known:
        listed = ", ".join(filter(None, dict.fromkeys(known))) or "none"
        raise HoneError(f"{flag}: the model has no {one} '{name}'. Its {many}: {listed}")


@graph_pass(*_SIZE_OPTIONS, "input_values", exactness=None)
def narrow_outputs(g: Editor) -> None:
    """Declare the output sizes that follow from the fixed inputs."""
    for value in g.model.graph.outputs:
        proved = maybe_shape(value)
        if proved is None or (value.shape is not None and len(value.shape) != len(proved)):
            continue
        value.shape = ir.Shape([None] * len(proved)) if value.shape is None else value.shape
        for axis, size in enumerate(proved):
            if isinstance(size, int):
                _set_size(value, axis, size)
