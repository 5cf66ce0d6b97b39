"""Random graphs as a converter from TensorFlow writes them, against an optimum found by trying every assignment."""

import itertools
import math
import random
from dataclasses import dataclass

import onnx
import pytest

from tests.support import check

HEIGHT, WIDTH = 3, 5
FREE = ("Tanh", "Sigmoid", "Abs", "Add", "Concat")


@dataclass(frozen=True)
class Op:
    name: str
    inputs: tuple[int, ...]
    channels: int


def random_ops(rng):
    ops = [Op("input", (), rng.randint(2, 6)) for _ in range(rng.randint(1, 2))]
    while len(ops) < 14 and sum(op.name in FREE for op in ops) < 9:
        name = rng.choice((*FREE, "Add", "Conv", "Conv", "Conv"))
        a = rng.randrange(max(len(ops) - 4, 0), len(ops))
        b = rng.choice([i for i, op in enumerate(ops) if name != "Add" or op.channels == ops[a].channels])
        # Every operator has a scale of its own and none is repeated, so that no other rule changes the graph.
        op = {
            "Conv": Op(name, (a,), rng.choice((2, 3, 4, 9))),
            "Add": Op(name, (min(a, b), max(a, b)), ops[a].channels),
            "Concat": Op(name, (a, b), ops[a].channels + ops[b].channels),
        }.get(name, Op(name, (a,), ops[a].channels))
        if op not in ops and not any(ops[i].name == name != "Conv" for i in op.inputs):
            ops.append(op)
    read = {i for op in ops for i in op.inputs}
    return ops, [i for i, op in enumerate(ops) if op.inputs and (i not in read or rng.random() < 0.15)]


def optimum(ops, outputs):
    free = [i for i, op in enumerate(ops) if op.name in FREE]

    def moved(choice):
        channels_first = [op.name == "Conv" for op in ops]
        for i, first in zip(free, choice, strict=True):
            channels_first[i] = first
        needed = {(j, channels_first[i]) for i, op in enumerate(ops) for j in op.inputs} | {(i, False) for i in outputs}
        return sum(ops[i].channels * HEIGHT * WIDTH for i, first in needed if first != channels_first[i])

    return min(map(moved, itertools.product((False, True), repeat=len(free))))


def as_text(ops, outputs, rng, quantized):
    lines, constants = [], ["uint8 z = {128}"]

    def emit(result, expression, scale):
        if quantized:
            lines.append(f"{result}f = {expression}  {result}q = QuantizeLinear({result}f, s{scale}, z)")
            expression = f"DequantizeLinear({result}q, s{scale}, z)"
        lines.append(f"{result} = {expression}")

    for i, op in enumerate(ops):
        constants.append(f"float s{i} = {{{rng.uniform(0.02, 0.05)}}}")
        operands = ", ".join(f"v{j}" for j in op.inputs)
        if op.name == "input":
            emit(f"v{i}", f"Identity(x{i})", i)
        elif op.name == "Conv":
            sizes = (op.channels, ops[op.inputs[0]].channels, 1, 1)
            codes = ",".join(str(rng.randint(100, 156)) for _ in range(math.prod(sizes)))
            constants.append(f"uint8{list(sizes)} k{i} = {{{codes}}}")
            lines.append(f"w{i} = DequantizeLinear(k{i}, s{i}, z)")
            emit(f"t{i}", f"Transpose<perm=[0,3,1,2]>({operands})", op.inputs[0])
            emit(f"c{i}", f"Conv(t{i}, w{i})", i)
            emit(f"v{i}", f"Transpose<perm=[0,2,3,1]>(c{i})", i)
        else:
            emit(f"v{i}", f"{op.name}{'<axis=-1>' * (op.name == 'Concat')}({operands})", i)

    def declared(kind, name, i):
        return f"{kind}[1,{HEIGHT},{WIDTH},{ops[i].channels}] {name}"

    ins = [declared("float", f"x{i}", i) for i, op in enumerate(ops) if not op.inputs]
    outs = [declared(*(("uint8", f"v{i}q") if quantized and i % 2 else ("float", f"v{i}")), i) for i in outputs]
    return f"g ({', '.join(ins)}) => ({', '.join(outs)}) <{', '.join(constants)}> {{ {'  '.join(lines)} }}"


def moved_elements(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {value.name: value.type.tensor_type.shape.dim for value in (*graph.value_info, *graph.output)}
    transposed = (node.output[0] for node in graph.node if node.op_type == "Transpose")
    return sum(math.prod(dim.dim_value for dim in shapes[name]) for name in transposed)


@pytest.mark.parametrize("quantized", [False, True], ids=["float", "quantized"])
def test_the_elements_moved_are_the_fewest_possible(seed, quantized):
    rng = random.Random(seed)
    ops, outputs = random_ops(rng)
    outcome = check(as_text(ops, outputs, rng, quantized), level=1)
    assert moved_elements(outcome.model) == optimum(ops, outputs), outcome
    assert outcome.journal.exactness == "exact"
    if quantized:
        assert_only_whole_units(outcome.model.graph)


def assert_only_whole_units(graph):
    makers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        sources = [makers[name] for name in node.input if name in makers]
        readers = [other for other in graph.node if node.output[0] in other.input]
        if node.op_type == "QuantizeLinear":
            assert all(source.op_type != "DequantizeLinear" for source in sources)
        elif node.op_type != "DequantizeLinear":
            assert [source.op_type for source in sources] == ["DequantizeLinear"] * len(node.input)
            assert [reader.op_type for reader in readers] == ["QuantizeLinear"]
            assert node.op_type != "Transpose" or readers[0].input[1:] == sources[0].input[1:]
