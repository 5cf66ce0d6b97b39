"""The passes of `--precision int8` for ONNX Runtime's CPU, in order."""

from __future__ import annotations

from onnx_hone.graph.nodes import op
from onnx_hone.precision.cpu.choose import quantize
from onnx_hone.precision.equalize import Resolution, equalize
from onnx_hone.precision.floats.trials import study_of
from onnx_hone.precision.intake import require_float32_model
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.observing.types import learn_types
from onnx_hone.precision.recipe import Recipe
from onnx_hone.precision.scheme import Scheme
from onnx_hone.precision.static import prepare
from onnx_hone.precision.study import Study
from onnx_hone.precision.summary import measure_result
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import Pass, graph_pass
from onnx_hone.rewrite.rule import EXACT, LOSSY
from onnx_hone.running.inputs import varied

_OF_CONVS = Resolution(weights=127, activations=127, behind_mul=None, may_add_muls=False)


def cpu_quantization(scheme: Scheme, apply_rules_again: Pass) -> Recipe:
    study: Study

    @graph_pass("precision", exactness=EXACT)
    def prepare_to_quantize(g: Editor) -> None:
        """The model and the samples are checked, and the opset is raised to one that has the types."""
        nonlocal study
        require_float32_model(g)
        found = study_of(g, must_run=True, make_up=varied)
        assert found is not None
        study = found
        learn_types(g, study)
        prepare.raise_opset(g, scheme)

    @graph_pass("samples", exactness=LOSSY)
    def equalize_channels(g: Editor) -> None:
        """A factor for each channel moves from a Conv's input into its weight."""
        matrices = {node for node in g.model.graph if op(node) in ("Gemm", "MatMul")}
        equalize(g, study, _OF_CONVS, kept_in_float(g, study.model) | matrices)

    @graph_pass(exactness=LOSSY, keeps_units=False)
    def quantize_operators(g: Editor) -> None:
        """Each product becomes static or dynamic int8 where that is worth its noise, and tables become int8."""
        quantize(g, study, scheme)

    @graph_pass(exactness=None)
    def measure_accuracy(g: Editor) -> None:
        measure_result(g, study)
        if not g.options.samples:
            has_convs = any(op(node) == "Conv" for node in g.model.graph)
            convs = " Convs stay in float, since their ranges must come from real inputs." if has_convs else ""
            g.journal.warn(
                f"The accuracy is for made-up inputs, and is often lower on real ones.{convs} Pass --sample FOLDER."
            )

    steps = [*prepare.float_passes(scheme, apply_rules_again), equalize_channels, quantize_operators]
    return Recipe(before_rules=[prepare_to_quantize], after_rules=steps, at_end=[measure_accuracy])
