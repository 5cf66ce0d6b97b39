"""Refuse a model or samples that cannot be quantized, and say what to do."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import is_float
from onnx_hone.graph.nodes import DQ, Q, inputs, label, op, walk
from onnx_hone.precision.study import ONE_IN, Study
from onnx_hone.rewrite.editor import Editor
from onnx_hone.running.samples import Samples

_ON_CODES = ("QLinear", "QGemm", "DynamicQuantize", "ConvInteger", "MatMulInteger", "MatMulNBits", Q, DQ)
_ENOUGH_SAMPLES = 8


def copy_of(model: ir.Model) -> ir.Model:
    """With fresh facts. It shares the weights."""
    copy = model.clone()
    infer_model(copy)
    return copy


def require_unquantized_model(g: Editor) -> None:
    flag = f"--precision {g.options.precision}"
    for node in walk(g.model.graph):
        if node.op_type.startswith(_ON_CODES):
            raise HoneError(
                f"{flag}: the model is quantized already (node '{label(node)}' is a {op(node)}). "
                "Give the float model that it was made from, or leave out --precision"
            )


def require_float32_model(g: Editor) -> None:
    require_unquantized_model(g)
    flag = f"--precision {g.options.precision}"
    kinds = {value.dtype for node in g.model.graph for value in inputs(node) if is_float(value)}
    if kinds and DataType.FLOAT not in kinds:
        raise HoneError(f"{flag}: only float32 is quantized, and this model has none. Run --precision float32 first")
    if unfit := next((value for value in g.model.graph.inputs if value.dtype == DataType.BFLOAT16), None):
        raise HoneError(
            f"{flag} cannot feed samples to the bfloat16 input '{unfit.name}'. Run --precision float32 first"
        )


def open_study(g: Editor) -> Study:
    """Of the model as it is now. Every sample is read once, so that a bad one is found before the long work."""
    options, model = g.options, copy_of(g.model)
    flag = f"--precision {options.precision}"
    if not options.samples:
        raise HoneError(f"{flag} needs real inputs to find each tensor's range. Pass --sample FOLDER, with 32 or more")
    samples = Samples(options.samples, model, g.journal.fixed_inputs, g.journal.batch_axes)
    g.journal.progress("Checking the samples")
    for index, sample in enumerate(samples):
        for name, array in sample.items():
            # Minus infinity is how an input masks attention.
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and not (array < np.inf).all():
                raise HoneError(
                    f"{samples.label(index)}: array '{name}' holds NaN or infinity. Mend it or leave it out"
                )
    if len(samples) < ONE_IN:
        if options.min_db is not None:
            raise HoneError(f"--min-db is judged on one sample in {ONE_IN}, so {flag} needs {ONE_IN} or more with it")
        g.journal.warn(
            f"With fewer than {ONE_IN} samples none is held out, so the figures are too good, and other inputs may "
            "exceed the ranges. Pass 32 or more."
        )
    elif len(samples) < _ENOUGH_SAMPLES:
        g.journal.warn(f"{len(samples)} samples are few: other inputs may exceed the ranges. Pass 32 or more.")
    return Study(model, samples, samples.label, options, g.journal)
