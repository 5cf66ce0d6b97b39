"""Ask the description, the compiler and the emulator about each model, as it is and as `optimize` leaves it."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import itertools
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks import zoo
from benchmarks.probe import layers  # noqa: F401 - It fills the table.
from benchmarks.probe.sketch import Sketch, run_on_cpu
from benchmarks.probe.tensors import OPERATORS
from onnx_hone import pipeline
from onnx_hone.analysis.shapes.infer import infer_model
from onnx_hone.io.load import load
from onnx_hone.io.save import to_proto
from onnx_hone.options import Options
from onnx_hone.rewrite.journal import Journal
from onnx_hone.running.compare import least_decibels
from onnx_hone.running.runner import RunError, Runner, Tensors
from onnx_hone.targets.placement import predict
from onnx_hone.targets.qnn_htp import TARGET
from onnx_hone.targets.qnn_htp.limits import WRONG
from onnx_hone.targets.qnn_htp.refusals import reason_for

WHOLE, UNKNOWN, SPLIT, FAILS = "whole", "unknown", "split", "fails"
RIGHT_DB = 20
_MOST_DRAWS = 200
_PATIENCE_SECONDS = 20  # On some forms the compiler never ends, and takes ever more memory.


@dataclass
class Case:
    name: str
    notes: list[str]
    model: onnx.ModelProto
    inputs: Tensors
    expected: Tensors


@dataclass
class Answer:
    model: onnx.ModelProto
    predicted: str
    reason: str | None
    # Whether the description says that the emulator gets a node of it wrong.
    is_warned_of: bool
    compiled: str
    # Of the emulator against the CPU, and of the CPU against the model as it was drawn.
    emulated_db: float | None
    kept_db: float

    @property
    def is_falsely_whole(self) -> bool:
        return self.predicted == WHOLE != self.compiled

    @property
    def is_falsely_split(self) -> bool:
        return self.predicted == SPLIT and self.compiled == WHOLE

    @property
    def is_wrong(self) -> bool:
        return self.emulated_db is not None and self.emulated_db < RIGHT_DB

    @property
    def is_silently_wrong(self) -> bool:
        return self.is_wrong and self.predicted == WHOLE and not self.is_warned_of

    @property
    def is_spoiled(self) -> bool:
        return self.kept_db < RIGHT_DB


def names(first: int, count: int, operators: list[str] | None = None) -> list[str]:
    """`count` models of each operator, and a multiple of that of those with many forms."""
    chosen = sorted(operators or OPERATORS)
    return [f"{op}:{n}" for op in chosen for n in range(first * OPERATORS[op][1], (first + count) * OPERATORS[op][1])]


def draw(name: str) -> Case | None:
    """The first draw under this name that is valid and that ONNX Runtime's CPU runs."""
    op = name.partition(":")[0]
    for attempt in range(_MOST_DRAWS):
        sketch = Sketch(f"{name}:{attempt}")
        try:
            OPERATORS[op][0](sketch, op)
            model = sketch.finish()
            onnx.checker.check_model(model, full_check=True)
            if sketch.inputs:
                return Case(name, sketch.notes, model, sketch.inputs, _results(model, sketch.inputs))
        except Exception:  # Types, opsets and attributes are drawn blindly.
            continue
    return None


def _results(model: onnx.ModelProto, inputs: Tensors) -> Tensors:
    return dict(zip((output.name for output in model.graph.output), run_on_cpu(model, inputs), strict=True))


class Prober:
    """One compiler process serves all models, and its answers are kept on disk."""

    def __init__(self, options: Options, scratch: Path) -> None:
        assert TARGET.backend is not None
        backend = dataclasses.replace(TARGET.backend(options), load_seconds=_PATIENCE_SECONDS)
        self.options, self.runner, self._scratch = options, Runner(backend), scratch
        release = importlib.metadata.version("onnxruntime-qnn")
        self._cache = zoo.CACHE.parent / "probe" / f"{release}-{self.runner.backend.settings['soc_model']}"
        self._cache.mkdir(parents=True, exist_ok=True)
        self._serial = itertools.count()

    def ask(self, case: Case) -> tuple[Answer, Answer]:
        """The answers for the model as it is, and optimized."""
        before = self._answer(case, case.model)
        model, journal = load(case.model).model, Journal()
        pipeline.run(model, self.options, journal)
        assert not journal.failures, (case.name, journal.failures)
        is_changed = any(step.author.group != "sharing" for step in journal.rewrites)
        return before, self._answer(case, to_proto(model)) if is_changed else before

    def _answer(self, case: Case, proto: onnx.ModelProto) -> Answer:
        model = load(proto).model
        infer_model(model)
        placed = predict(model, TARGET, self.options)
        assert placed is not None
        predicted = SPLIT if placed.cpu_nodes else UNKNOWN if placed.doubts else WHOLE
        reason = next((node.reason for node in (*placed.cpu_nodes, *placed.doubts)), None)
        compiled, emulated = self._compiled(proto, case.inputs)
        if compiled == SPLIT and predicted == WHOLE and not placed.partitions:  # Nothing is left to compute.
            predicted = SPLIT
        on_cpu = case.expected if proto is case.model else _results(proto, case.inputs)
        emulated_db = None if emulated is None else least_decibels([on_cpu], [emulated])
        is_warned_of = any(reason_for(WRONG, node, self.options) for node in model.graph)
        kept_db = least_decibels([case.expected], [on_cpu])
        return Answer(proto, predicted, reason, is_warned_of, compiled, emulated_db, kept_db)

    def _compiled(self, proto: onnx.ModelProto, inputs: Tensors) -> tuple[str, Tensors | None]:
        data = proto.SerializeToString()
        kept = self._cache / hashlib.sha256(data + b"".join(map(np.ndarray.tobytes, inputs.values()))).hexdigest()
        if not kept.exists():
            path = self._scratch / f"{next(self._serial)}.onnx"
            path.write_bytes(data)
            try:
                is_whole = [on_npu for on_npu, _ in self.runner.call(path, "parts", seconds=1)] == [True]
                answer = (WHOLE, self.runner.run(path, inputs, 0.2)) if is_whole else (SPLIT, None)
            except RunError:
                answer = (FAILS, None)
            kept.write_bytes(pickle.dumps(answer))
        return pickle.loads(kept.read_bytes())
