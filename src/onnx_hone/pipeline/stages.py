"""The passes that apply rules."""

from __future__ import annotations

from collections.abc import Iterable

import onnx_ir as ir

from onnx_hone.graph.initializers import drop_unread_initializers
from onnx_hone.graph.nodes import op, walk
from onnx_hone.graph.schemas import NEWEST_OPSET, OLDEST_OPSET
from onnx_hone.io.carried import has_training_info
from onnx_hone.pipeline import catalog
from onnx_hone.pipeline.catalog import Stage
from onnx_hone.rewrite import driver
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rewrite.rule import EXACT


# Each rule records its own edits, with its own class.
@graph_pass(exactness=EXACT)
def apply_rules(g: Editor) -> None:
    """The rules run stage by stage, until none has anything left to do."""
    stages = catalog.stages(g.options)
    if _run_stages(stages, g) and any(rule.name == "dead_node" for rule in stages[-1].rules):
        drop_unread_initializers(g.model.graph)
    g.journal.steps_after_rules = len(g.journal.steps)


@graph_pass(exactness=EXACT)
def apply_rules_again(g: Editor) -> None:
    """The rules run again if a pass has edited since they last did."""
    if len(g.journal.steps) > g.journal.steps_after_rules:
        apply_rules.function(g)


@graph_pass(exactness=EXACT)
def apply_repairs(g: Editor) -> None:
    """Attention masks are repaired, if a flag or the target asks for that."""
    if repairs := catalog.repairs(g.options):
        _run_stages([Stage("Repairing masks", repairs)], g)


@graph_pass("batch", exactness=EXACT)
def fold_before_batch(g: Editor) -> None:
    """Sizes and branches that are known are folded, so that the batch has only real work to pass."""
    has_masks = any(op(node) == "NonZero" for node in walk(g.model.graph))
    _run_stages(catalog.stages_before_batch(g.options, has_masks), g)


def _run_stages(stages: Iterable[Stage], g: Editor) -> bool:
    """Whether any ran."""
    finished = None
    for stage in stages:
        if obstacle := _obstacle(g.model):
            g.journal.warn(f"No rule was applied: {obstacle}.")
            break
        g.journal.progress(stage.title)
        driver.run(g, stage.rules, finished.rules if finished else ())
        finished = stage
    g.settle()
    return finished is not None


def _obstacle(model: ir.Model) -> str | None:
    opset = model.opset_imports.get("", OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        return f"the rules know opset {OLDEST_OPSET} and later, and this model has {opset}. Pass --opset 13"
    if opset > NEWEST_OPSET:
        return f"the installed onnx knows opsets up to {NEWEST_OPSET}, and this model has {opset}. Upgrade onnx"
    return "its training_info refers to the graph's tensors by name" if has_training_info(model) else None
