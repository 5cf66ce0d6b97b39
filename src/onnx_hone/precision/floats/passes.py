"""The passes of `--precision float16` and `float32`, in order."""

from __future__ import annotations

from onnx_ir import Node

from onnx_hone.errors import HoneError, Unproved
from onnx_hone.graph.facts import is_constant
from onnx_hone.graph.nodes import Q, label, op, walk
from onnx_hone.precision import summary
from onnx_hone.precision.floats.bodies import WatchedBodies
from onnx_hone.precision.floats.convert import convert
from onnx_hone.precision.floats.extremes import Extremes
from onnx_hone.precision.floats.float32 import convert_to_float32
from onnx_hone.precision.floats.hazards import hazards
from onnx_hone.precision.floats.masks import fit_masks, level_shifted_rows
from onnx_hone.precision.floats.plan import Plan
from onnx_hone.precision.floats.rescale import rescale_products
from onnx_hone.precision.floats.slots import Slots, computes_in_float32, slots_of
from onnx_hone.precision.floats.trials import study_of
from onnx_hone.precision.floats.widening import widen
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.recipe import Recipe
from onnx_hone.precision.study import Study, spread
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import LOSSY

_MOST_OBSERVED = 48


def float_conversion(precision: str) -> Recipe:
    study: Study | None = None

    @graph_pass(exactness=None)
    def open_float_study(g: Editor) -> None:
        nonlocal study
        if precision == "float16":
            _require_float_activations(g)
        if (precision == "float16" or g.options.min_db is not None) and not g.journal.stops_before_precision:
            study = study_of(g)

    @graph_pass("precision", exactness=LOSSY, keeps_units=False)
    def convert_to_float16(g: Editor) -> None:
        """Nodes become float16, but for those that would overflow, vanish or lose too much."""
        _to_float16(g, study)

    @graph_pass(exactness=None)
    def measure_accuracy(g: Editor) -> None:
        if study is not None or precision == "float16":
            summary.complete(g, study)

    if precision == "float16":
        return Recipe(before_rules=[open_float_study], after_rules=[convert_to_float16], at_end=[measure_accuracy])
    return Recipe(before_rules=[open_float_study, convert_to_float32], at_end=[measure_accuracy])


def _require_float_activations(g: Editor) -> None:
    for node in walk(g.model.graph):
        if op(node) == Q and not is_constant(node.inputs[0]):
            raise HoneError(
                f"--precision float16: the model's activations are quantized (node '{label(node)}' is a {Q}), and "
                "Casts would part its operators from their Qs and DQs. Give the float model, or leave out --precision"
            )


def _to_float16(g: Editor, study: Study | None) -> None:
    level_shifted_rows(g)
    extremes, original = _observed(g, study), study.model if study else None
    masks = fit_masks(extremes, g)
    g.settle()
    undoing = rescale_products(extremes, kept_in_float(g, original), g)
    slots, kept = dict[Node, Slots](), dict.fromkeys(undoing, "it undoes the rescaling of a product")
    for node in filter(computes_in_float32, g.begin_sweep()):
        try:
            slots[node] = slots_of(node, g)
        except Unproved as obstacle:
            kept[node] = str(obstacle)
    named = (inner for node in kept_in_float(g, original) for inner in walk([node]) if inner in slots)
    kept = hazards(slots, extremes, masks, g) | kept | dict.fromkeys(named, "--keep-float names it")
    plan = Plan(g.model.graph, slots, kept, extremes.counts)
    losses = widen(plan, study, g) if study and (extremes.are_real or g.options.min_db is not None) else []
    chosen = plan.chosen()
    costs = {"costliest": summary.costliest(losses), "weights_share": summary.weights_share(losses)}
    g.journal.details["precision"] = plan.to_json(chosen) | costs
    casts = convert({node: slots[node] for node in chosen}, g)
    if chosen:
        g.journal.changes.append(f"--precision float16: {len(chosen):,} nodes became float16, with {casts:,} Casts")
    else:
        g.journal.warn(
            "--precision float16 found no float32 node to convert. For float64, run --precision float32 first."
        )


def _observed(g: Editor, study: Study | None) -> Extremes:
    extremes = Extremes(are_real=bool(g.options.samples))
    if not extremes.are_real:
        basis = "made-up inputs" if study else "its constants alone"
        g.journal.warn(f"What fits float16 was judged on {basis}, and real inputs may overflow. Pass --sample FOLDER.")
    if study is not None:
        bodies, indices = WatchedBodies(g.model), spread(study.calibration, _MOST_OBSERVED)
        for _, run in study.recordings(bodies.model, indices, "Finding the ranges"):
            extremes.add(g.model.graph, run)
            extremes.add_inner(bodies.ranges(run))
    return extremes
