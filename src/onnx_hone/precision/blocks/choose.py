"""Give each weight its number of bits, write the result, and say what was done."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import Unproved
from onnx_hone.graph.facts import dtype, static_shape
from onnx_hone.graph.nodes import label, op, walk
from onnx_hone.io.publish import scratch_folder
from onnx_hone.precision import summary
from onnx_hone.precision.blocks.coding import Coded, Coder
from onnx_hone.precision.blocks.usage import Usage
from onnx_hone.precision.blocks.weights import BLOCK, Weight, find_weights, float_weights
from onnx_hone.precision.blocks.write import write_blocks
from onnx_hone.precision.floats.plan import multiply_adds
from onnx_hone.precision.goal import Choice, Problem
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.scheme import Blocks
from onnx_hone.precision.search import search
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor

_BITS = (4, 8)  # After these, `--min-db` widens to float.
# A table with less than this share of all weights, such as one of positions, gains little from 4 bits and loses much.
_SMALL_TABLE = 0.02


def quantize(g: Editor, original: ir.Model, study: Study | None, form: Blocks) -> None:
    nodes, goal, usage = list(g.begin_sweep()), g.options.min_db, Usage()
    weights, reasons = find_weights(g.model.graph, form, kept_in_float(g, original))
    coder, total = Coder(form, usage, bool(g.options.samples)), sum(weight.size for weight in weights)
    coded: dict[Weight, Coded] = {}
    with scratch_folder() as folder:
        if study is not None and weights and (g.options.samples or goal is not None):
            usage.observe(g.model, weights, study, folder)
        for done, weight in enumerate(weights):
            g.journal.progress(f"Rounding weight {done + 1} of {len(weights)}")
            is_small_table = not weight.products and weight.size < _SMALL_TABLE * total
            try:
                coded[weight] = coder.coded(weight, 8 if is_small_table else 4)
            except Unproved as obstacle:
                reasons |= dict.fromkeys(weight.readers, str(obstacle))
        if study is not None and goal is not None and coded:
            widened = _meet_goal(g, study, coded, coder, form, goal)
            left = (node for weight in coded if weight not in widened for node in weight.readers)
            reasons, coded = reasons | dict.fromkeys(left, "--min-db needs it"), widened
    # Writing takes the nodes apart.
    work = {node: multiply_adds(node, {}) for node in nodes}
    numbers = {node: {value: math.prod(static_shape(value)) for value in float_weights(node)} for node in nodes}
    reasons |= write_blocks(g, coded, nodes, form)
    levels = {node: f"int{codes.bits}" for weight, codes in coded.items() for node in weight.readers}
    levels |= dict.fromkeys(reasons, "float")
    losses = [summary.Loss(w.readers[0], "weights", levels[w.readers[0]], codes.noise) for w, codes in coded.items()]
    g.journal.details["precision"] = {
        "levels": _shares(levels, work, numbers),
        "costliest": summary.costliest(losses),
        "weights_share": summary.weights_share(losses),
        "in_float": [{"node": label(node), "op": op(node), "reason": reason} for node, reason in reasons.items()],
    }
    if count := len(levels) - len(reasons):
        g.journal.changes.append(f"--precision int4: {count:,} nodes read their weights in blocks of {BLOCK}.")
    elif goal is None:
        hint = " --inline-functions opens the model's functions." if g.model.functions else ""
        g.journal.warn(f"--precision int4 found nothing to quantize.{hint}")


def _meet_goal(
    g: Editor, study: Study, narrowest: Mapping[Weight, Coded], coder: Coder, form: Blocks, goal: float
) -> dict[Weight, Coded]:
    """The cost is the size. A weight that stays in float is left out."""
    nodes, costs, noises = list(walk(g.model.graph)), [], []
    for weight, codes in narrowest.items():
        of_float = dtype(weight.stored).bitwidth
        widths = [max(bits, codes.bits) for bits in _BITS]
        costs.append([*(weight.size * (bits + of_float / BLOCK) for bits in widths), weight.size * of_float])
        noises.append([*(codes.noise / 4 ** (bits - codes.bits) for bits in widths), 0])

    def chosen(choice: Choice) -> dict[Weight, Coded]:
        pairs = (pair for pair in zip(narrowest, choice, strict=True) if pair[1] < len(_BITS))
        return {weight: coder.coded(weight, max(_BITS[level], narrowest[weight].bits)) for weight, level in pairs}

    def write(copy: Editor, choice: Choice) -> None:
        write_blocks(copy, chosen(choice), nodes, form)

    return chosen(search(g, study, Problem(np.array(costs), np.array(noises), ()), goal, write))


def _shares(
    levels: Mapping[Node, str], work: Mapping[Node, int], numbers: Mapping[Node, Mapping[Value, int]]
) -> list[dict[str, Any]]:
    """Among the nodes that have weights."""
    groups = {name: [node for node in levels if levels[node] == name] for name in ("int4", "int8", "float")}
    works = {name: sum(work[node] for node in nodes) for name, nodes in groups.items()}
    stored = {name: {pair for node in nodes for pair in numbers[node].items()} for name, nodes in groups.items()}
    sizes = {name: sum(size for _, size in pairs) for name, pairs in stored.items()}
    return [
        {
            "name": name,
            "operators": len(nodes),
            "work": round(works[name] / (sum(works.values()) or 1), 4),
            "weights": round(sizes[name] / (sum(sizes.values()) or 1), 4),
        }
        for name, nodes in groups.items()
        if nodes
    ]
