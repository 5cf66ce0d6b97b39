"""Which steps run, and in which order. Each gets and leaves a model with fresh facts."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import onnx_ir as ir

from onnx_hone import catalog
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.graph.initializers import drop_unread_initializers, initializers_unlisted
from onnx_hone.graph.order import sort
from onnx_hone.graph.schemas import NEWEST_OPSET, OLDEST_OPSET
from onnx_hone.interface.channels import change_channels
from onnx_hone.interface.declarations import declare_shapes
from onnx_hone.interface.initializers import freeze_initializers, suggest_freezing
from onnx_hone.interface.input_values import fix_input_values
from onnx_hone.interface.int32 import narrow_to_int32
from onnx_hone.interface.opset import convert_opset, suggest_opsets
from onnx_hone.interface.outputs import choose_outputs
from onnx_hone.interface.quantized_io import quantize_io
from onnx_hone.interface.sizes import fix_sizes, narrow_outputs, sets_sizes
from onnx_hone.io.carried import has_training_info
from onnx_hone.options import Options
from onnx_hone.rewrite import driver
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rule import Rule
from onnx_hone.targets import find_target


def run(model: ir.Model, options: Options, journal: Journal) -> None:
    """Optimize the model in place."""
    target = find_target(options.target)
    catalog.check_rule_names(options)

    def edit(wanted: object, step: Callable[[], None]) -> None:
        if wanted:
            step()
            sort(model.graph)
            infer_model(model)

    changes_channels = options.channels_last or options.channels_first
    with initializers_unlisted(model):
        _set_the_baseline(model, options, journal)
        edit(options.input_values, lambda: fix_input_values(model, options, journal))
        edit(options.freeze_initializers, lambda: freeze_initializers(model, journal))
        edit(options.opset is not None, lambda: convert_opset(model, options.opset or 0, journal))
        edit(changes_channels and not options.quantized_io, lambda: change_channels(model, options, journal))
        if target.admit:
            target.admit(model, options, journal)

        _apply(catalog.stages(options), model, options, journal)
        if catalog.removes_dead_nodes(options) and not _obstacle(model):
            drop_unread_initializers(model.graph)

        edit(options.quantized_io, lambda: quantize_io(model, options, journal))
        # Any earlier, its Transposes would come between the interface and its Qs and DQs.
        edit(changes_channels and options.quantized_io, lambda: change_channels(model, options, journal))
        edit(options.int32, lambda: narrow_to_int32(model, journal))
        if options.quantized_io or options.int32:
            _apply(catalog.stages(options), model, options, journal)

        if sets_sizes(options) or options.input_values:
            narrow_outputs(model)
        if target.review:
            target.review(model, options, journal)
        if options.level:
            suggest_freezing(model, journal)
            suggest_opsets(model, journal)
        declare_shapes(model, journal)


def make_baseline(model: ir.Model, options: Options, journal: Journal) -> None:
    """Make only the changes that verification must see on both sides."""
    with initializers_unlisted(model):
        _set_the_baseline(model, options, journal)


def _set_the_baseline(model: ir.Model, options: Options, journal: Journal) -> None:
    if options.outputs:
        choose_outputs(model, options.outputs, journal)
    if sets_sizes(options):
        fix_sizes(model, options, journal)
    if repairs := catalog.repairs(options):
        _apply([("Repairing masks", repairs)], model, options, journal)
        journal.repairs = len(journal.rewrites)


def _apply(stages: Iterable[tuple[str, list[Rule]]], model: ir.Model, options: Options, journal: Journal) -> None:
    g = Editor(model, options, journal)
    finished: list[Rule] = []
    for title, rules in stages:
        if obstacle := _obstacle(model):
            return journal.warn(f"No rule was applied: {obstacle}.")
        journal.progress(title)
        driver.run(g, rules, finished)
        finished = rules
    return g.settle()


def _obstacle(model: ir.Model) -> str | None:
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        return f"the rules know opset {OLDEST_OPSET} and later, and this model has {opset}. Pass --opset 13"
    if opset > NEWEST_OPSET:
        return f"the installed onnx knows opsets up to {NEWEST_OPSET}, and this model has {opset}. Upgrade onnx"
    return "its training_info refers to the graph's tensors by name" if has_training_info(model) else None
