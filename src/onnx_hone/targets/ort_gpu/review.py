"""Say what is left that will be slow on a GPU."""

from __future__ import annotations

from collections import Counter, defaultdict

from onnx_ir import Node

from onnx_hone.errors import Unproved, attempt
from onnx_hone.graph.nodes import label, op, walk
from onnx_hone.rewrite.editor import Editor
from onnx_hone.rewrite.passes import graph_pass
from onnx_hone.rules.attention import recognition
from onnx_hone.targets.ort_gpu.kernels import CUDA, DIRECTML, DIRECTML_NEWEST_OPSET, moves_data
from onnx_hone.targets.placement import is_known_at_load


@graph_pass(exactness=None)
def warn_of_unfused_attention(g: Editor) -> None:
    by_reason = defaultdict(list)
    for node in walk(g.model.graph):
        if op(node) == "Softmax" and attempt(recognition.scores_of, node) is not None:
            by_reason[_obstacle(node)].append(node)
    for reason, nodes in by_reason.items():
        others = f" and {len(nodes) - 1} more" if len(nodes) > 1 else ""
        g.journal.warn(f"The attention at '{label(nodes[0])}'{others} is not fused: {reason}.")


@graph_pass(exactness=None)
def warn_of_cpu_nodes(g: Editor) -> None:
    running = [node for node in walk(g.model.graph) if moves_data(node)]
    for provider in (CUDA, DIRECTML):
        refused = ((provider.refusal(node), node) for node in running)
        counts = Counter(what for what, node in refused if what and not is_known_at_load(node.outputs[0]))
        if counts:
            listed = ", ".join(f"{count} {what}" for what, count in counts.most_common())
            g.journal.warn(f"{provider.name} has no kernel for {listed}. Each runs on the CPU, with a copy both ways.")
    if g.opset > DIRECTML_NEWEST_OPSET:
        newest = DIRECTML_NEWEST_OPSET
        g.journal.warn(f"Most of DirectML's kernels end at opset {newest}. For DirectML, pass --opset {newest}.")


def _obstacle(softmax: Node) -> str:
    try:
        recognition.attention_around(softmax)
    except Unproved as declined:
        return str(declined) or "its shapes are not known"
    return "--why fuse_attention gives the reason"
