"""Calibrate, weigh each place's time against its noise, and write the result."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from onnx_hone.graph.facts import maybe_shape, static_shape
from onnx_hone.graph.kinds import CONTROL_FLOW
from onnx_hone.graph.nodes import label, op, operand
from onnx_hone.io.publish import scratch_folder
from onnx_hone.precision import summary
from onnx_hone.precision.blocks.weights import float_weights, has_weight
from onnx_hone.precision.cpu.channels import Channels
from onnx_hone.precision.cpu.forms import Form
from onnx_hone.precision.cpu.products import MOST_TERMS, Group, Products, Writer
from onnx_hone.precision.cpu.tables import Table, tables_of
from onnx_hone.precision.cpu.units import Units, convs_in_front_of_named_axes
from onnx_hone.precision.goal import Border, Choice, Problem
from onnx_hone.precision.keep_float import kept_in_float
from onnx_hone.precision.observing.calibration import Calibration
from onnx_hone.precision.observing.recorder import Recording
from onnx_hone.precision.observing.trace import Step
from onnx_hone.precision.products import Product, products_of
from onnx_hone.precision.scheme import FLOAT, Scheme
from onnx_hone.precision.search import search
from onnx_hone.precision.static.exempt import IS_A_FILTER_BANK, exemptions, filter_banks
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor

# Unasked, a decibel is bought for this share of the time, until the result has so many.
_TIME_FOR_A_DB, _ENOUGH_DB = 0.008, 36
_TIME_FOR_THE_FILE = 0.25  # Tables take no time, so having all weights in float counts as this share more.
_FEWEST_FOR_A_RANGE = 16  # Samples, below which a matrix product finds its range in each run.


def quantize(g: Editor, study: Study, scheme: Scheme) -> None:
    with scratch_folder() as folder:
        places = _Places(g, study, scheme, folder)
        g.journal.progress("Estimating what each place costs")
        problem = places.problem()
        choice = least = problem.worthwhile(_TIME_FOR_A_DB, _ENOUGH_DB)
        if g.options.min_db is not None and choice:

            def write(copy: Editor, found: Choice) -> None:
                places.write(copy, tuple(map(max, found, least)))

            searched = search(g, study, _no_narrower_than(least, problem), g.options.min_db, write)
            choice = tuple(map(max, searched, least))
        g.journal.details["precision"] = section = places.to_json(choice)
        g.journal.progress("Rounding weights")
        places.write(g, choice)
        places.units.hold_the_rest_in_float(g, choice[: len(places.units.places)])
    if all(level["name"] == "float" for level in section["levels"]):
        if choice == least:
            g.journal.warn("--precision int8 found nothing that it could make faster or smaller.")
        else:
            g.journal.warn(f"--min-db {g.options.min_db:g} leaves the whole model in float. Ask for less.")


def _no_narrower_than(least: Choice, problem: Problem) -> Problem:
    """The same problem, in which any level narrower than this choice's stands for that one."""
    levels = np.maximum(np.arange(problem.costs.shape[1]), np.array(least)[:, None])
    borders = []
    for border in problem.borders:
        pairs = np.ix_(levels[border.source], levels[border.reader])
        borders.append(Border(border.source, border.reader, border.costs[pairs], border.noises[pairs]))
    costs, noises = (np.take_along_axis(table, levels, 1) for table in (problem.costs, problem.noises))
    return Problem(costs, noises, borders)


class _Places:
    """A choice has a level for each unit's place, then for each group of matrix products, then for each table."""

    def __init__(self, g: Editor, study: Study, scheme: Scheme, folder: Path) -> None:
        graph = g.model.graph
        self._nodes, self._all_products = list(graph), products_of(graph)
        readers: defaultdict[Value, list[Product]] = defaultdict(list)
        for product in self._all_products.values():
            if op(product.node) != "Conv":
                readers[product.x].append(product)
        inputs, tables = [Channels(group) for group in readers.values()], list(tables_of(graph, self._all_products))
        watchers: dict[Node, Channels | Table] = {p.node: found for found in inputs for p in found.readers}
        watchers |= {node: table for table in tables for node in table.lookups}

        def watch(step: Step, run: Recording) -> None:
            if step.node in watchers:
                watchers[step.node].add(step, run)

        self._seen = seen = Calibration(g.model, study, folder, watch)
        self._exempt = exempt = exemptions(g.model, seen, scheme, kept_in_float(g, study.model), {})
        exempt |= {node: "its sums could overflow 32 bits" for node, p in seen.products.items() if p.depth > MOST_TERMS}
        exempt |= {node: IS_A_FILTER_BANK for node in filter_banks(graph) if node not in exempt}
        idle = (node for node, p in seen.products.items() if node not in exempt and seen.histograms[p.x].is_idle)
        exempt |= dict.fromkeys(idle, "its input is 0 on every sample, which says nothing of its range")
        exempt |= {node: _BREAKS_A_RESIZE for node in convs_in_front_of_named_axes(graph) if node not in exempt}
        if not g.options.samples:
            exempt |= {node: "its ranges need --sample" for node in graph if op(node) == "Conv" and node not in exempt}
        self.units = Units(graph, seen, scheme, exempt if g.options.samples else dict.fromkeys(graph, ""))
        is_real = bool(g.options.samples) and len(study.samples) >= _FEWEST_FOR_A_RANGE
        self._products = Products(graph, seen, inputs, exempt, is_real)
        self._tables = [table for table in tables if exempt.keys().isdisjoint(table.lookups)]

    def problem(self) -> Problem:
        units, groups = self.units.problem(), self._products.groups
        costs = [*units.costs.tolist(), *([form.time for form in group.forms] for group in groups)]
        noises = [*units.noises.tolist(), *([form.noise for form in group.forms] for group in groups)]
        time, numbers = sum(row[0] for row in costs), sum(weights for *_, weights in self._work())
        costs += [[0, _TIME_FOR_THE_FILE * time * table.numbers / numbers] for table in self._tables]
        noises += [[table.noise, 0] for table in self._tables]
        count = max(map(len, costs), default=2)

        def padded(rows: list[list[float]]) -> np.ndarray:
            return np.reshape([row + row[-1:] * (count - len(row)) for row in rows], (-1, count))

        borders = [
            Border(b.source, b.reader, *(np.pad(table, (0, count - 2), "edge") for table in (b.costs, b.noises)))
            for b in units.borders
        ]
        return Problem(padded(costs), padded(noises), borders)

    def _parts(self, choice: Choice) -> tuple[Choice, dict[Group, Form], list[Table]]:
        """The units' levels, the groups' forms and the tables that are quantized."""
        numbers = iter(choice)
        of_units = tuple(min(next(numbers), 1) for _ in self.units.places)
        forms = {group: group.forms[min(next(numbers), len(group.forms) - 1)] for group in self._products.groups}
        return of_units, forms, [table for table in self._tables if not next(numbers)]

    def write(self, g: Editor, choice: Choice) -> None:
        of_units, forms, tables = self._parts(choice)
        nodes = dict(zip(self._nodes, g.model.graph, strict=True))
        self.units.write(g, of_units)
        Writer(g, self._products, forms, nodes).write()
        for table in tables:
            table.write(g, nodes)

    def _work(self) -> Iterator[tuple[Node, float, int]]:
        """For each product and table: the multiply-adds in a run, and the stored numbers."""
        for node, product in self._all_products.items():
            yield node, self._seen.histograms[node.outputs[0]].size * product.depth, math.prod(product.shape)
        yield from ((table.lookups[0], 0, table.numbers) for table in self._tables)

    def _other_work(self) -> Iterator[tuple[Node, float, int]]:
        """The same for the other nodes with weights, such as an LSTM. Each weight is taken to meet each row once."""
        known = {*self._all_products, *(node for table in self._tables for node in table.lookups)}
        for node in (node for node in self._nodes if node not in known and has_weight(node)):
            numbers = sum(math.prod(static_shape(value)) for value in float_weights(node))
            yield node, self._rows_of(node) * numbers, numbers

    def _rows_of(self, node: Node) -> float:
        x, seen = operand(node), self._seen.histograms.get(operand(node))
        if op(node) not in _WITH_SUMS or seen is None:
            return 0
        channels = (maybe_shape(x) or (None, None))[1 if "Conv" in op(node) else -1]
        return seen.size / channels if isinstance(channels, int) and channels else 0

    def to_json(self, choice: Choice) -> dict[str, Any]:
        of_units, forms, tables = self._parts(choice)
        names = {place.node: level.name for place, level in self.units.levels(of_units).items() if level is not FLOAT}
        losses = list(self.units.losses(of_units))
        for group, form in forms.items():
            names |= {product.node: form.name for product in group.channels.readers if not form.is_float}
            node = group.channels.readers[0].node
            losses.append(summary.Loss(node, "weights", form.name, form.weight_noise))
            losses.append(summary.Loss(node, "activations", form.name, form.activation_noise))
        names |= {table.lookups[0]: "int8 tables" for table in tables}
        losses += [summary.Loss(table.lookups[0], "weights", "int8", table.noise) for table in tables]
        shares: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        others = list(self._other_work())
        for node, work, weights in (*self._work(), *others):
            shares[names.get(node, "float")] += 1, work, weights
        _, all_work, all_weights = np.maximum(sum(shares.values(), np.zeros(3)), 1)
        weighted = [node for node, *_ in (*self._work(), *others)]
        reasons = {node: _NO_FORM for node, *_ in others} | self._exempt
        left = [*weighted, *(node for node in self._nodes if op(node) in CONTROL_FLOW)]
        return {
            "levels": [
                {
                    "name": name,
                    "operators": int(count),
                    "work": round(float(work / all_work), 4),
                    "weights": round(float(weights / all_weights), 4),
                }
                for name, (count, work, weights) in sorted(shares.items(), key=lambda item: item[0] == "float")
            ],
            "costliest": summary.costliest(losses),
            "weights_share": summary.weights_share(losses),
            "in_float": [
                {"node": label(node), "op": op(node), "reason": reasons.get(node, _NO_GAIN)}
                for node in left
                if node not in names
            ],
        }


_WITH_SUMS = ("Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "RNN")
_NO_FORM = "only Convs, products with one matrix, and the rows of large tables have a form in int8"
_BREAKS_A_RESIZE = "ONNX Runtime would turn the Resize behind it to channels last, without regard to its axes"
_NO_GAIN = "int8 would gain too little for the accuracy that it costs"
