"""What verification is worth: break one node of a zoo model at a time, and count how often that is caught.

python -m benchmarks.mutations [--results FILE] [NAME ...]

A mutant is judged as `optimize` judges a result of rounding rules, on made-up inputs. It counts if it moves an output
on a real input by more than float32 rounding does. Models that are in the results file already are not run again.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import json
import random
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks import samples, zoo
from onnx_hone.graph.facts import is_constant, is_float
from onnx_hone.graph.nodes import label, walk
from onnx_hone.io import save
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.rewrite.rule import ROUNDING
from onnx_hone.running.compare import least_decibels
from onnx_hone.running.runner import RunError, Runner, cpu_backend
from onnx_hone.running.subject import Subject
from onnx_hone.verification.baseline import Baseline
from onnx_hone.verification.dataflow import Dataflow
from onnx_hone.verification.verdict import FAILED

_ROUNDING_DB = 100
_SWAPS = {
    "Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Max": "Min", "Min": "Max", "Relu": "Abs", "Erf": "Tanh",
    "Tanh": "Erf", "Sigmoid": "Tanh", "Sin": "Cos", "Cos": "Sin", "Sqrt": "Abs", "Exp": "Softplus", "Neg": "Abs",
    "Softmax": "LogSoftmax", "ReduceMean": "ReduceMax", "GlobalAveragePool": "GlobalMaxPool",
}  # fmt: skip
_CLAMPS = ("Relu", "LeakyRelu", "Clip")
# How many mutants each model gets: the slower it runs, the fewer.
_COUNTS = dict.fromkeys([*zoo.SMALL_FAMILIES, "silero_vad", "nmp", "minilm", "minilm_dynq"], 15)
_COUNTS |= {"minilm_q": 9, "piper": 6, "kokoro": 2, "whisper_enc_ts": 2, "whisper_enc_ts_q": 2}
_COUNTS |= {name: 3 for name in (*zoo.FLOAT, *zoo.OTHER_EXPORTERS, *zoo.QUANTIZED) if name not in _COUNTS}


@dataclass(frozen=True)
class Mutation:
    kind: str  # "swap", "constant" or "clamp"
    place: int  # Among all nodes, those of subgraphs too.
    node: str
    op: str
    operand: int = 0


def mutations(subject: Subject, seed: str) -> Iterator[Mutation]:
    """In a seeded order, with the three kinds in turn."""
    kinds: dict[str, list[Mutation]] = {"swap": [], "constant": [], "clamp": []}
    computed = Dataflow(subject.model).computed
    for place, node in enumerate(walk(subject.model.graph)):
        where = place, label(node), node.op_type
        if node.op_type in _SWAPS and is_float(node.outputs[0]) and node.outputs[0] in computed:
            kinds["swap"].append(Mutation("swap", *where))
        if node.op_type in _CLAMPS:
            kinds["clamp"].append(Mutation("clamp", *where))
        constants = (index for index, value in enumerate(node.inputs) if is_constant(value) and is_float(value))
        kinds["constant"] += [Mutation("constant", *where, index) for index in constants]
    for candidates in kinds.values():
        random.Random(seed).shuffle(candidates)
    while any(kinds.values()):
        yield from (candidates.pop() for candidates in kinds.values() if candidates)


def mutate(subject: Subject, mutation: Mutation, out: Path) -> Subject:
    """The mutant shares the data file of the original."""
    model = onnx.load(subject.written(), load_external_data=False)
    graph, index = list(_places(model.graph))[mutation.place]
    node = graph.node[index]
    if mutation.kind == "swap":
        node.op_type = _SWAPS[node.op_type]
    elif mutation.kind == "clamp":
        node.op_type = "Identity"
        del node.input[1:], node.attribute[:]
    else:
        kind = list(walk(subject.model.graph))[mutation.place].inputs[mutation.operand].dtype.numpy()
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1.05, kind), "five_percent"))
        product = onnx.helper.make_node("Mul", [node.input[mutation.operand], "five_percent"], ["mutated"])
        node.input[mutation.operand] = "mutated"
        graph.node.insert(index, product)
    out.write_bytes(model.SerializeToString())
    return Subject.of(load(out), subject.scratch)


def _places(graph: onnx.GraphProto) -> Iterator[tuple[onnx.GraphProto, int]]:
    for index, node in enumerate(graph.node):
        yield graph, index
        for attribute in node.attribute:
            yield from _places(attribute.g)


def examine(name: str, runner: Runner, folder: Path) -> list[dict]:
    """For each mutant that runs: its dB on a real input, and the verdict if it changes the result."""
    file = save.write(load(zoo.path(name)).model, folder / "original.onnx", save.Storage(external=True))[-1]
    (scratch := folder / "copies").mkdir()
    original = Subject.of(load(file), scratch)
    real = samples.load(name, "unseen")[:1] if name.removesuffix("_q") in zoo.TRAINED else [zoo.inputs(name)]
    expected = original.run_all(runner, real)
    baseline = Baseline(original, runner, Options(), {})
    tolerance, found = baseline.tolerance(ROUNDING, None), []
    for number, mutation in enumerate(mutations(original, name)):
        if len(found) == _COUNTS.get(name, 3):
            break
        mutant = mutate(original, mutation, folder / f"mutant{number}.onnx")
        with contextlib.suppress(RunError):
            decibels = least_decibels(expected, mutant.run_all(runner, real))
            status = baseline.judge(mutant, tolerance).status if decibels < _ROUNDING_DB else None
            found.append(asdict(mutation) | {"db": round(float(np.clip(decibels, -999, 999)), 1), "status": status})
        mutant.discard(runner)
        gc.collect()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(_COUNTS))
    parser.add_argument("--results", type=Path, default=zoo.CACHE.parent / "mutations.json")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    for name in (name for name in arguments.names if name not in results):
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Runner(cpu_backend())) as runner:
            results[name] = examine(name, runner, Path(folder))
        arguments.results.write_text(json.dumps(results, indent=1))
        print(name, [mutant["status"] for mutant in results[name]], flush=True)
    mutants = [{"model": name, **mutant} for name in arguments.names for mutant in results[name]]
    changing = [mutant for mutant in mutants if mutant["status"]]
    missed = [mutant for mutant in changing if mutant["status"] != FAILED]
    print(*(f"missed: {mutant}" for mutant in missed), sep="\n")
    caught = len(changing) - len(missed)
    print(f"{len(mutants)} mutants, {len(changing)} change the result, {caught} ({caught / len(changing):.1%}) caught")


if __name__ == "__main__":
    main()
