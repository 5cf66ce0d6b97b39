"""All tensors of one run. They go through a file, since together they can be many times the size of the model."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.errors import attempt
from onnx_hone.graph.facts import Array, byte_size, constant, is_constant, maybe_shape, static_shape
from onnx_hone.graph.nodes import inputs, walk
from onnx_hone.io.publish import scratch_folder
from onnx_hone.io.save import Storage, write
from onnx_hone.options import StrPath
from onnx_hone.running.runner import Backend, Runner, Tensors, cpu_backend

_STAGE_BYTES = 96 << 20
_BYTES_OF_FREE_SIZE = 2 << 20  # A guess, for a tensor whose size depends on the sample.
_MOST_SECONDS = 1800


class Recording:
    def __init__(
        self,
        file: Path,
        index: dict[str, tuple[int, str, tuple[int, ...]]],
        constant_of: Callable[[Value | None], Array],
    ) -> None:
        self._index, self._constant_of = index, constant_of
        self._read = functools.lru_cache(maxsize=2)(functools.partial(_read, file))
        self.widens_float16 = False

    def __contains__(self, value: Value | None) -> bool:
        return value is not None and (is_constant(value) or value.name in self._index)

    def __getitem__(self, value: Value | None) -> Array:
        """It must not be written to."""
        if value is None or is_constant(value):
            array = self._constant_of(value)
        else:
            array = self._read(*self._index[value.name or ""])
        return array.astype(np.float32) if self.widens_float16 and array.dtype == np.float16 else array

    def shape(self, value: Value | None) -> tuple[int, ...]:
        if value is None or is_constant(value):
            return static_shape(value)
        return self._index[value.name or ""][2]


def _read(file: Path, offset: int, kind: str, shape: tuple[int, ...]) -> Array:
    return np.fromfile(file, kind, int(np.prod(shape)), offset=offset).reshape(shape)


class Recorder:
    def __init__(self, model: ir.Model, folder: Path, libraries: Sequence[StrPath]) -> None:
        self.model, self._folder, stages = model, folder, {}
        for number, nodes in enumerate(_stages(model.graph)):
            stage = _model_of(nodes, model)
            write(stage, folder / f"stage{number}.onnx", Storage(external=True))
            stages[f"stage{number}.onnx"] = [value.name for value in stage.graph.inputs]
        self._constant_of = functools.cache(constant)  # Else each run would read or compute each weight again.
        cpu = cpu_backend(libraries)
        settings = {"script": str(cpu.script), "stages": stages, "libraries": cpu.settings["libraries"]}
        self.runner = Runner(
            Backend(cpu.name, Path(__file__).with_name("recording_session.py"), settings, unloads=True)
        )

    def record(self, sample: Tensors) -> Recording:
        """It is valid until the next call. Raises RunError."""
        defaults = {v.name: v.const_value.numpy() for v in self.model.graph.inputs if v.const_value is not None}
        file = self._folder / "tensors"
        index = self.runner.call(self._folder, "record", defaults | sample, str(file), seconds=_MOST_SECONDS)
        return Recording(file, index, self._constant_of)

    def forget_weights(self) -> None:
        self._constant_of.cache_clear()


@contextlib.contextmanager
def recorder_of(model: ir.Model, libraries: Sequence[StrPath]) -> Iterator[Recorder]:
    with scratch_folder() as folder:
        recorder = Recorder(model, folder, libraries)
        with contextlib.closing(recorder.runner):
            yield recorder
        recorder.forget_weights()


def _stages(graph: ir.Graph) -> Iterator[list[Node]]:
    """Runs of nodes whose results fit in memory. None ends while a value of unknown type has readers to come."""
    position = {node: index for index, top in enumerate(graph) for node in walk([top])}
    stage: list[Node] = []
    size = earliest_end = 0
    for node in graph:
        stage.append(node)
        for value in node.outputs:
            size += attempt(byte_size, value) or _BYTES_OF_FREE_SIZE
            if value.type is None:
                earliest_end = max(earliest_end, 0, *(position[reader] for reader in value.consumers()))
        if size > _STAGE_BYTES and position[node] >= earliest_end:
            yield stage
            stage, size = [], 0
    if stage:
        yield stage


def _model_of(nodes: list[Node], whole: ir.Model) -> ir.Model:
    """These nodes, with all their results as outputs."""
    made = dict.fromkeys(value for node in nodes for value in node.outputs if value.name)
    read = dict.fromkeys(value for node in walk(nodes) for value in inputs(node))
    outer = [value for value in read if value.graph is whole.graph and value not in made]
    stored = [value for value in outer if value.is_initializer() and not value.is_graph_input()]
    given = [value for value in outer if not value.is_initializer() or value.is_graph_input()]
    view = ir.GraphView(given, [*made], nodes=nodes, initializers=stored, opset_imports=whole.opset_imports, name="s")
    graph = view.clone()
    for value in (value for node in graph for value in node.outputs):
        value.shape = None
    # Without the inputs' ranks, ONNX Runtime takes the sizes that a Resize computes from them for an empty list.
    for value, sizes in zip(graph.inputs, map(maybe_shape, given), strict=True):
        value.shape = None if sizes is None else ir.Shape([None] * len(sizes))
    return ir.Model(graph, ir_version=max(whole.ir_version, 4), functions=list(whole.functions.values()))
