"""Learn the types and ranks of outputs from runs of the model, where inference does not know them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Value

from onnx_hone.io.publish import scratch_folder
from onnx_hone.options import Options
from onnx_hone.running.inputs import rounds
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors, cpu_backend
from onnx_hone.running.samples import Samples
from onnx_hone.running.subject import Subject

_MOST_SAMPLES = 3


def declare_as_run(outputs: Iterable[Value], model: ir.Model, options: Options) -> None:
    """A rank is declared only if all runs agree on it."""
    runs = list(_runs(model, options))
    for value in outputs:
        arrays = [result for run in runs if isinstance(result := run.get(value.name or ""), np.ndarray)]
        if arrays and value.type is None:
            value.type = ir.TensorType(DataType.from_numpy(arrays[0].dtype))
        if len({array.ndim for array in arrays}) == 1:
            value.shape = ir.Shape([None] * arrays[0].ndim)


def _runs(model: ir.Model, options: Options) -> Iterator[Tensors]:
    """On samples, or else on the first inputs of each made-up round that work."""
    # Other flags may have made inputs constant, and the samples then lack them.
    samples = Samples(() if options.input_values else options.samples, model)[:_MOST_SAMPLES]
    with (
        scratch_folder() as folder,
        contextlib.closing(Runner(cpu_backend(options.custom_ops))) as runner,
        contextlib.suppress(Breakdown),
    ):
        subject = Subject(model, None, folder)
        for candidates in [[sample] for sample in samples] or rounds(model, {}):
            for trial in candidates:
                try:
                    yield subject.run(runner, trial)
                    break
                except Breakdown:
                    raise
                except RunError:
                    continue
