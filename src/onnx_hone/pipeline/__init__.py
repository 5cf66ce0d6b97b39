"""The passes of a run, in order. Each runs only if one of the options that it names is set."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_hone.graph.initializers import initializers_unlisted
from onnx_hone.interface.batch import change_batch
from onnx_hone.interface.channels import change_channels
from onnx_hone.interface.declarations import declare_shapes
from onnx_hone.interface.functions import drop_avoided_domains, inline_functions, suggest_inlining
from onnx_hone.interface.initializers import freeze_initializers, suggest_freezing
from onnx_hone.interface.input_values import fix_input_values
from onnx_hone.interface.int32 import narrow_to_int32
from onnx_hone.interface.opset import convert_opset, suggest_opsets
from onnx_hone.interface.outputs import choose_outputs
from onnx_hone.interface.quantized_io import quantize_io
from onnx_hone.interface.sizes import fix_sizes, narrow_outputs
from onnx_hone.options import Options
from onnx_hone.pipeline import catalog, precisions
from onnx_hone.pipeline.stages import apply_repairs, apply_rules, apply_rules_again, fold_before_batch
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.passes import Pass
from onnx_hone.targets import find_target

# These change results on purpose, so verification applies them to the original too.
BASELINE = (choose_outputs, fix_sizes, apply_repairs)


def passes(options: Options) -> list[Pass]:
    """What follows the baseline."""
    target = find_target(options.target)
    precision = precisions.recipe(options, target)
    # Any earlier, its Transposes would come between the interface and the Qs and DQs that --quantized-io removes.
    early_channels, late_channels = ([], [change_channels]) if options.quantized_io else ([change_channels], [])
    return [
        fix_input_values,
        freeze_initializers,
        inline_functions,
        convert_opset,
        fold_before_batch,
        change_batch,
        *precision.before_rules,
        *early_channels,
        *target.before_rules,
        apply_rules,
        *target.before_precision,
        *precision.after_rules,
        apply_rules_again,
        quantize_io,
        *late_channels,
        narrow_to_int32,
        apply_rules_again,
        narrow_outputs,
        *target.after_rules,
        suggest_freezing,
        suggest_opsets,
        suggest_inlining,
        drop_avoided_domains,
        declare_shapes,
        *precision.at_end,
    ]


def run(model: ir.Model, options: Options, journal: Journal) -> None:
    """Optimize the model in place."""
    catalog.check_rule_names(options, journal)
    journal.declines = {rule.name: {} for rule in catalog.rules_named(options.why, options)}
    if options.avoid:
        from onnx_hone.pipeline import avoid

        avoid.prepare(model, options, journal)
    with initializers_unlisted(model):
        run_passes(BASELINE, model, options, journal)
        journal.baseline_steps = len(journal.steps)
        chosen = passes(options)
        if options.precision and journal.stops_before_precision:
            chosen = chosen[: chosen.index(apply_rules) + 1]
        run_passes(chosen, model, options, journal)


def make_baseline(model: ir.Model, options: Options, journal: Journal) -> None:
    """Turn the original into what the result is compared with."""
    with initializers_unlisted(model):
        run_passes(BASELINE, model, options, journal)
    journal.baseline_steps = len(journal.steps)


def run_passes(chosen: Iterable[Pass], model: ir.Model, options: Options, journal: Journal) -> None:
    target = find_target(options.target)
    for graph_pass in chosen:
        if graph_pass.is_wanted(options) and graph_pass.name not in options.skip:
            Editor(model, options, journal, target).run(graph_pass)
