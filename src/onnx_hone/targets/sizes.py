"""NPU compilers need every size to be fixed."""

from __future__ import annotations

import shlex

import onnx_ir as ir

from onnx_hone.graph.declared import declared_size, declared_sizes
from onnx_hone.graph.facts import maybe_shape
from onnx_hone.graph.nodes import inputs


def free_sizes(model: ir.Model) -> str | None:
    """A sentence that names the free dimensions of the inputs and the flags that fix them, or None if none is free."""
    flags: dict[str, str] = {}
    for value in model.graph.inputs:
        if type(value.type) is not ir.TensorType or value.is_initializer():
            continue
        sizes = declared_sizes(value)
        if value.shape is None or None in sizes:
            pattern = ",".join(str(size) if isinstance(size, int) else "N" for size in sizes) or "N,..."
            flags[f"the shape of '{value.name}'"] = f"--input-shape {shlex.quote(f'{value.name}={pattern}')}"
        else:
            flags |= {f"'{size}'": f"--dim {shlex.quote(f'{size}=N')}" for size in sizes if isinstance(size, str)}
    if not flags:
        return None
    verb = "is" if len(flags) == 1 else "are"
    return f"{', '.join(flags)} {verb} free. Pass {' '.join(flags.values())}, with a size for each N"


def size_fault(node: ir.Node) -> str | None:
    """Names a tensor of the node whose size is only known when the model runs."""
    for value in (*inputs(node), *node.outputs):
        if value.name and not has_fixed_size(value):
            return f"the size of '{value.name}' is not fixed"
    return None


def has_fixed_size(value: ir.Value) -> bool:
    """Where not even the rank can be worked out, ONNX Runtime believes what the file declares."""
    if (inferred := maybe_shape(value)) is not None:
        return all(isinstance(size, int) for size in inferred)
    return value.shape is not None and all(isinstance(declared_size(size), int) for size in value.shape)
