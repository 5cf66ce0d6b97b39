"""From a seed to a model and the options to optimize it with."""

import functools
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from onnx_hone.graph.kinds import names
from onnx_hone.pipeline.catalog import all_rules
from onnx_hone.rewrite.rule import LOSSY
from onnx_hone.rules.forms.library import FORMS
from tests.fuzz.examples import example
from tests.fuzz.graphs import keep, reads
from tests.fuzz.mutations import ODDS
from tests.fuzz.sketch import Sketch
from tests.fuzz.steps import FAMILIES, STEPS
from tests.fuzz.trials import trials
from tests.support import all_nodes

TARGETS = ["generic"] * 8 + ["qnn-htp", "openvino-npu"]
TYPES = [np.float32] * 8 + [np.float64, np.float16, np.float16, np.int64, np.int32, np.bool_]
SIZES = (1, 1, 2, 2, 3, 4, 4, 6, "N", "N", "M")
OFTEN_ADDED = sorted(names("Add Cast Clip Concat Gather Gemm Identity Mul Relu Reshape Slice Split Transpose Where"))

_rules = functools.cache(all_rules)
_with_forms = functools.cache(lambda: {name.rpartition(".")[2] for form in FORMS for name in form.ops})


class Case(NamedTuple):
    model: onnx.ModelProto
    options: dict

    def __str__(self):
        return f"{self.options}\n{onnx.printer.to_text(self.model)}"


def build(seed):
    dice = random.Random(seed)
    with np.errstate(all="ignore"):
        s, target = _mutated(dice) if dice.random() < 0.6 else (_grown(dice), "generic")
    s.expose_loose_ends()
    read = {name for node in s.graph.node for name in reads(node)} | {v.name for v in (*s.graph.input, *s.graph.output)}
    keep(s.graph.initializer, [tensor for tensor in s.graph.initializer if tensor.name in read])
    options = _options(s, s.pick(TARGETS) if target == "generic" else target)
    if options["target"] == "qnn-htp":
        _fix_sizes(s.model)
    return Case(s.model, options)


def _options(s, target):
    options = {"level": s.pick([1, 2, 2, 2]), "target": target, "skip": []}
    if target != "generic" and s.chance(0.6):  # What a lossy rule computes cannot be compared.
        options["skip"] += [rule.name for rule in _rules() if rule.exactness == LOSSY]
    if s.chance(0.15):  # No rule may count on another to have gone first.
        options["skip"] += [rule.name for rule in _rules() if s.chance(0.3)]
    if s.opset < 21 and s.chance(0.15):
        options["opset"] = s.between(max(s.opset + 1, 11), 21)
    if s.chance(0.3):
        present = sorted({node.op_type for node in all_nodes(s.graph)})
        removable = [name for name in present if name in _with_forms()]
        options["avoid"] = [name for name in removable if s.chance(0.7)] + [s.pick(present or OFTEN_ADDED)]
        options["avoid"] += [name for name in OFTEN_ADDED if s.chance(0.08)]
    return options


def _mutated(dice):
    model, target = example(dice)
    s = Sketch(model, dice)
    _mutate(s, s.pick([1, 1, 2, 2, 3, 5]))
    return s, target


def _grown(dice):
    opset = helper.make_opsetid("", dice.choice([9, 11, 12, 13, 13, 17, 18, 20, 21, 21, 23]))
    s = Sketch(helper.make_model(helper.make_graph([], "grown", [], []), opset_imports=[opset], ir_version=10), dice)
    s.attempt(lambda s: s.input([s.pick(SIZES) for _ in range(s.pick([1, 2, 2, 3, 3, 4, 4, 5]))], s.pick(TYPES)))
    # A few kinds of step, met again and again, make more patterns than all kinds at once.
    steps = dice.sample(STEPS, s.between(2, 6)) + s.pick([[], [], *FAMILIES])
    wanted = len(s.tensors) + s.between(2, 10)
    for _ in range(16):
        s.attempt(lambda s: s.pick(steps)(s, _recent(s)))
        if len(s.computed()) >= wanted:
            break
    s.expose_loose_ends()
    _mutate(s, s.pick([0, 0, 1, 2]))
    return s


def _recent(s):
    made = [s.tensors[node.output[0]] for node in s.graph.node if node.output[0] in s.tensors]
    return made[-1] if made and s.chance(0.75) else s.pick(s.computed())


def _mutate(s, count):
    for mutation in s.dice.choices(list(ODDS), list(ODDS.values()), k=4 * count):
        count -= s.attempt(mutation)
        if not count:
            break


def _fix_sizes(model):
    _, feeds = next(trials(model))
    for value in model.graph.input:
        if value.name in feeds:
            for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True):
                dim.dim_value = size
