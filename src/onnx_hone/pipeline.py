"""Which steps run, and in which order."""

from __future__ import annotations

import onnx_ir as ir

from onnx_hone.catalog import stages
from onnx_hone.graph.schemas import NEWEST_OPSET, OLDEST_OPSET
from onnx_hone.interface.initializers import initializers_unlisted
from onnx_hone.interface.sizes import fix_sizes, narrow_outputs, sets_sizes
from onnx_hone.io.carried import has_training_info
from onnx_hone.options import Options
from onnx_hone.rewrite import driver
from onnx_hone.rewrite.journal import Journal
from onnx_hone.rewrite.rewriter import Rewriter
from onnx_hone.shapes.declare import declare_shapes
from onnx_hone.shapes.infer import infer_model
from onnx_hone.targets import find_target


def run(model: ir.Model, options: Options, journal: Journal) -> None:
    """Optimize the model in place."""
    target = find_target(options.target)
    with initializers_unlisted(model):
        fix_sizes(model, options, journal)
        if target.admit:
            infer_model(model)
            target.admit(model, options, journal)
        _rewrite(model, options, journal)
        if sets_sizes(options):
            narrow_outputs(model)
        if target.review:
            target.review(model, options, journal)
        declare_shapes(model)


def _rewrite(model: ir.Model, options: Options, journal: Journal) -> None:
    g = Rewriter(model, options, journal)
    if obstacle := _obstacle(model):
        journal.warn(f"No rule was applied: {obstacle}.")
        return
    for title, rules in stages(options):
        journal.progress(title)
        driver.run(g, rules)
    g.settle()


def _obstacle(model: ir.Model) -> str | None:
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        return f"the rules know opset {OLDEST_OPSET} and later, and this model has {opset}. Pass --opset 13"
    if opset > NEWEST_OPSET:
        return f"the installed onnx knows opsets up to {NEWEST_OPSET}, and this model has {opset}. Upgrade onnx"
    return "its training_info refers to the graph's tensors by name" if has_training_info(model) else None
