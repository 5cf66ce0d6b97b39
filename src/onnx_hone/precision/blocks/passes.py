"""The passes of `--precision int4`, in order."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.precision import summary
from onnx_hone.precision.blocks.choose import quantize
from onnx_hone.precision.floats.trials import study_of
from onnx_hone.precision.intake import copy_of, require_unquantized_model
from onnx_hone.precision.recipe import Recipe
from onnx_hone.precision.scheme import Blocks
from onnx_hone.precision.static.prepare import raise_opset
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT, LOSSY


def block_quantization(form: Blocks) -> Recipe:
    study: Study | None = None
    original: ir.Model

    @graph_pass("precision", exactness=EXACT)
    def prepare_for_blocks(g: Editor) -> None:
        """The model and the samples are checked, and the opset is raised to one that has the operators."""
        nonlocal study, original
        require_unquantized_model(g)
        options = g.options
        # Without any of these the model is never run, so it may be larger than memory.
        if (options.samples or options.verify or options.min_db is not None) and not g.journal.stops_before_precision:
            study = study_of(g, must_run=True)
        original = study.model if study else copy_of(g.model)
        raise_opset(g, form)

    @graph_pass(exactness=LOSSY, keeps_units=False)
    def quantize_weights(g: Editor) -> None:
        """Matrices and tables get 4-bit codes, with a scale for each block."""
        quantize(g, original, study, form)

    @graph_pass(exactness=None)
    def measure_accuracy(g: Editor) -> None:
        summary.complete(g, study)

    return Recipe(before_rules=[prepare_for_blocks], after_rules=[quantize_weights], at_end=[measure_accuracy])
