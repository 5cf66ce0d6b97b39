"""The float model and the samples, some of them held out: what a result is made from and measured against."""

from __future__ import annotations

import contextlib
import functools
import gc
import pickle
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import Array, is_float
from onnx_hone.io.publish import scratch_folder
from onnx_hone.options import Options
from onnx_hone.precision.accuracy import Accuracy
from onnx_hone.precision.masked import unmasked
from onnx_hone.precision.observing.recorder import Recorder, Recording, recorder_of
from onnx_hone.precision.observing.trace import projection
from onnx_hone.precision.outputs import Padding, Part, parts_of
from onnx_hone.rewrite.journal import Bridge, Journal
from onnx_hone.running.runner import RunError, Runner, Tensors, cpu_backend
from onnx_hone.running.subject import Subject, match_seeds

ONE_IN = 4  # So many samples give one that is held out.


def spread(indices: Sequence[int], most: int) -> list[int]:
    """At most so many, from all over, since a folder is often sorted by class."""
    count = min(most, len(indices))
    return [indices[number * len(indices) // count] for number in range(count)]


class Study:
    def __init__(
        self,
        model: ir.Model,
        samples: Sequence[Tensors],
        label: Callable[[int], str],
        options: Options,
        journal: Journal,
    ) -> None:
        """The model must not change from now on."""
        self.model, self.samples, self.label, self.options, self.journal = model, samples, label, options, journal
        self.held_out = list(range(ONE_IN - 1, len(samples), ONE_IN))
        self.calibration = [index for index in range(len(samples)) if index % ONE_IN != ONE_IN - 1]
        self.parts = parts_of(model.graph)
        self._energies: dict[Part, list[float]] = {}

    @property
    def bridges(self) -> list[Bridge]:
        """From the form of the model and its samples, which have the new batch size already, to the present one."""
        rows = self.journal.rows
        return self.journal.bridges[len(rows[0]) if rows else 0 :]

    @contextlib.contextmanager
    def running(self, index: int, what: str = "the model") -> Iterator[None]:
        try:
            yield
        except RunError as error:
            raise HoneError(f"{what} does not run on {self.label(index)}: {error}") from error

    @functools.cached_property
    def padding(self) -> Padding | None:
        if not any(node.op_type == "Softmax" for node in self.model.graph):
            return None
        for index, sample in enumerate(self.samples):
            if candidates := Padding.candidates(sample):
                with recorder_of(self.model, self.options.custom_ops) as recorder, self.running(index):
                    run = recorder.record(sample)
                    return next(
                        (found for found in candidates if found.is_seen_in(self.model.graph, run, sample)), None
                    )
        return None

    def recordings(self, model: ir.Model, indices: Sequence[int], title: str) -> Iterator[tuple[int, Recording]]:
        """Runs of the model as it is now, on these samples."""
        _ = self.padding  # Finding it takes a process of its own, which is over before the next starts.
        with recorder_of(model, self.options.custom_ops) as recorder:
            for done, index in enumerate(indices):
                self.journal.progress(f"{title}: sample {done + 1} of {len(indices)}")
                yield index, self._record(recorder, index)

    def _record(self, recorder: Recorder, index: int) -> Recording:
        sample = dict(self.samples[index])
        for bridge in self.bridges:
            if bridge.is_input and bridge.name in sample:
                sample[bridge.name] = np.asarray(bridge.to_new(sample[bridge.name]), order="C")
        with self.running(index):
            return recorder.record(sample)

    def seeds(self, graph: ir.Graph, index: int, run: Recording, rng: np.random.Generator) -> dict[Value, Array]:
        """The gradients with which a walk backwards starts. Each part has the same weight, however small its values."""
        found, sample = {}, self.samples[index]
        for value in (value for value in graph.outputs if is_float(value) and value in run):
            bridges = [bridge for bridge in self.bridges if not bridge.is_input and bridge.name == value.name]
            signal = run[value]
            for bridge in reversed(bridges):
                signal = bridge.to_old(signal)
            seed, counts = np.zeros(signal.shape, np.float32), self._counted(sample, signal) & unmasked(signal)
            whole, *parts = (part for part in self.parts if part.output == value.name)
            for part in parts or [whole]:
                piece, energies = np.where(counts, signal, 0)[part.index], self._energies.setdefault(part, [])
                energies.append(float(np.square(piece, dtype=np.float64).sum()))
                seed[part.index] = projection(piece, rng, float(np.mean(energies))) * counts[part.index]
            for bridge in bridges:
                seed = bridge.to_new(seed)
            found[value] = seed
        return found

    def _counted(self, sample: Tensors, output: Array) -> Array:
        rows = self.padding.real_rows(sample, output) if self.padding else None
        if rows is None:
            return np.ones(output.shape, bool)
        return np.broadcast_to(rows.reshape(*rows.shape, *[1] * (output.ndim - 2)), output.shape)

    def pieces(self, index: int, results: Tensors) -> dict[Part, Array]:
        """Each part of the results that is a tensor of numbers, without padding."""
        found, sample = {}, self.samples[index]
        for part in self.parts:
            output = results.get(part.output)
            if isinstance(output, np.ndarray) and output.dtype.kind in "biuf":
                rows = self.padding.real_rows(sample, output) if self.padding else None
                piece = np.asarray(output[part.index])
                found[part] = piece if rows is None else piece[rows[part.index[:2]]]
        return found

    @contextlib.contextmanager
    def judge(self) -> Iterator[Judge]:
        # A MatMulNBits rounds its input only if its weight is packed.
        backend = cpu_backend(self.options.custom_ops, packs=self.options.precision == "int4")
        with scratch_folder() as folder, contextlib.closing(Runner(backend)) as runner:
            yield Judge(self, runner, folder)


class Judge:
    """Measures models against the float one, whose results it keeps on disk."""

    def __init__(self, study: Study, runner: Runner, folder: Path) -> None:
        self._study, self._runner, self._folder = study, runner, folder
        self._reference = Subject(study.model, None, folder)

    def accuracy(self, model: ir.Model, indices: Sequence[int], title: str) -> list[Accuracy]:
        study, found = self._study, dict[Part, Accuracy]()
        self._run_reference([index for index in indices if not self._file(index).exists()])
        subject = Subject(model, None, self._folder, study.bridges).with_real_float16()
        match_seeds(self._reference, subject)
        for done, index in enumerate(indices):
            study.journal.progress(f"{title}: sample {done + 1} of {len(indices)}")
            with study.running(index, "the result"):
                actual = study.pieces(index, subject.run(self._runner, study.samples[index]))
            for part, expected in pickle.loads(self._file(index).read_bytes()).items():
                found.setdefault(part, Accuracy(part)).add(expected, actual.get(part))
        subject.discard(self._runner)
        gc.collect()  # A graph is full of cycles, and the command turns the automatic collection off.
        return list(found.values())

    def _run_reference(self, indices: Sequence[int]) -> None:
        study = self._study
        for done, index in enumerate(indices):
            study.journal.progress(f"Running the float model: sample {done + 1} of {len(indices)}")
            with study.running(index):
                results = self._reference.run(self._runner, study.samples[index])
            self._file(index).write_bytes(pickle.dumps(study.pieces(index, results)))

    def _file(self, index: int) -> Path:
        return self._folder / f"expected{index}"
