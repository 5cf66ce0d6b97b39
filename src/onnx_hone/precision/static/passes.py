"""The passes of static quantization, in order."""

from __future__ import annotations

from onnx_ir import DataType, Node

from onnx_hone.precision.equalize import Resolution, equalize
from onnx_hone.precision.intake import open_study, require_float32_model
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.observing.types import learn_types
from onnx_hone.precision.recipe import Recipe
from onnx_hone.precision.scheme import Scheme
from onnx_hone.precision.static import masks, prepare
from onnx_hone.precision.static.choose import quantize
from onnx_hone.precision.study import Study
from onnx_hone.precision.summary import measure_result
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass, graph_pass
from onnx_hone.rewrite.rule import EXACT, LOSSY


def static_quantization(scheme: Scheme, apply_rules_again: Pass) -> Recipe:
    study: Study

    @graph_pass("precision", exactness=EXACT)
    def prepare_to_quantize(g: Editor) -> None:
        """The model and the samples are checked, and the opset is raised to one that has the types."""
        nonlocal study
        require_float32_model(g)
        study = open_study(g)
        learn_types(g, study)
        prepare.raise_opset(g, scheme)

    @graph_pass(exactness=LOSSY)
    def fit_masks_to_scores(g: Editor) -> None:
        """An attention mask gets the smallest constant that still hides the scores of the samples."""
        masks.shrink_masks(g, study)

    @graph_pass(exactness=LOSSY)
    def equalize_channels(g: Editor) -> None:
        """A factor for each channel moves from a product's input into its weight."""
        equalize(g, study, _resolution(scheme, g.options.min_db is not None), kept_in_float(g, study.model))

    @graph_pass(exactness=LOSSY, keeps_units=False)
    def quantize_operators(g: Editor) -> None:
        """Each operator gets its DQs and Qs, with ranges and codes chosen for the least noise on the samples."""
        quantize(g, study, scheme)

    @graph_pass(exactness=None)
    def measure_accuracy(g: Editor) -> None:
        measure_result(g, study)

    return Recipe(
        before_rules=[prepare_to_quantize],
        after_rules=[
            *prepare.float_passes(scheme, apply_rules_again),
            fit_masks_to_scores,
            equalize_channels,
            quantize_operators,
        ],
        at_end=[measure_accuracy],
    )


def _resolution(scheme: Scheme, may_widen: bool) -> Resolution:
    level = scheme.levels[0]
    assert level.weights is not None
    steps = level.activations and _steps(level.activations)
    is_mul_as_narrow = level.activations and scheme.takes(Node("", "Mul", []), level.activations) and not may_widen
    return Resolution(_steps(level.weights), steps, None if is_mul_as_narrow else steps)


def _steps(code_type: DataType) -> int:
    return 2 ** (code_type.bitwidth - 1) - 1
