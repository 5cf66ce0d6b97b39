"""A model under test."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from onnx_hone.graph.facts import dtype, is_float
from onnx_hone.graph.initializers import initializers_unlisted
from onnx_hone.graph.nodes import DQ, Q, inputs, op, walk
from onnx_hone.io.load import Loaded, load
from onnx_hone.io.save import Storage, write
from onnx_hone.io.slots import weight_bytes
from onnx_hone.rewrite.journal import Bridge
from onnx_hone.running import copies
from onnx_hone.running.float16 import OVERFLOW_OUTPUT, Overflow, has_float16, round_every_tensor
from onnx_hone.running.runner import Runner, Tensors

_LEAST_SECONDS = 5
_WIDEST_FLOAT = 8
_ROUND_TO_CODES = (Q, DQ, "DynamicQuantizeLinear", "com.microsoft.DynamicQuantizeMatMul", "com.microsoft.MatMulNBits")
_serial = itertools.count()


@dataclass
class Subject:
    model: ir.Model
    file: Path | None  # Holds this very model, in a form that ONNX Runtime loads.
    scratch: Path
    bridges: Sequence[Bridge] = ()
    seeds: Sequence[int] = ()  # For the random nodes, in order.
    rounds_float16: bool = False
    # With `rounds_float16`: the first node that overflowed, in the first run in which one did.
    overflow: Overflow | None = field(default=None, init=False)
    _rounded: list[Subject] = field(default_factory=list, init=False)
    _watched: list[Overflow] = field(default_factory=list, init=False)

    @staticmethod
    def of(loaded: Loaded, scratch: Path, bridges: Sequence[Bridge] = ()) -> Subject:
        # ONNX Runtime refuses external data behind a link.
        folder = loaded.path.absolute().parent.resolve() if loaded.path else None
        is_plain = loaded.is_binary_file and all(path.parent == folder for path in loaded.data_files)
        return Subject(loaded.model, loaded.path if is_plain and not loaded.repaired else None, scratch, bridges)

    @property
    def is_quantized(self) -> bool:
        return any(op(node) in _ROUND_TO_CODES for node in walk(self.model.graph))

    def narrowest_float(self, stored_too: bool = False) -> int:
        return min(self.output_floats(stored_too).values(), default=_WIDEST_FLOAT)

    def output_floats(self, stored_too: bool = False) -> dict[str, int]:
        """For each output, the bytes of the narrowest float that is computed on the way to it.

        A weight that is only widened rounds nothing, and counts only with `stored_too`.
        """
        widths: dict[Value, int] = {}
        for top in self.model.graph:
            nodes = [node for node in walk([top]) if op(node) not in ("Constant", "Shape", "Size")]
            read = [value for node in nodes for value in inputs(node)]
            own = [*(value for node in nodes for value in node.outputs), *(read if stored_too else ())]
            found = [int(dtype(value).itemsize) for value in own if is_float(value)]
            found += [widths[value] for value in read if value in widths]
            widths |= dict.fromkeys(top.outputs, min(found, default=_WIDEST_FLOAT))
        return {value.name or "": widths.get(value, _WIDEST_FLOAT) for value in self.model.graph.outputs}

    @functools.cached_property
    def is_random(self) -> bool:
        return bool(copies.random_nodes(self.model))

    @property
    def own_file(self) -> Path | None:
        """Its file, if it runs from that and needs no altered copy."""
        return None if self._needs_copy or copies.mixed_sign_products(self.model) else self.file

    @property
    def _needs_copy(self) -> bool:
        interface = [*self.model.graph.inputs, *self.model.graph.outputs]
        return self.is_random or self.rounds_float16 or any(map(copies.has_extension_dtype, interface))

    def with_real_float16(self) -> Subject:
        """The same model, run with every float16 tensor really rounded. Its runs note the first `overflow`."""
        if self.rounds_float16 or not has_float16(self.model):
            return self
        self._rounded.append(replace(self, file=self.written(), rounds_float16=True))
        return self._rounded[-1]

    def run_all(self, runner: Runner, trials: Iterable[Tensors]) -> list[Tensors]:
        return list(self.run_each(runner, trials))

    def run_each(self, runner: Runner, trials: Iterable[Tensors]) -> Iterator[Tensors]:
        """Random operators start from their seeds, so the same trials in the same order give the same results."""
        if self.is_random:
            runner.unload()
        return (self.run(runner, trial) for trial in trials)

    def feeds(self, trial: Tensors) -> Tensors:
        """The inputs in the form that this model takes."""
        taken = {value.name for value in self.model.graph.inputs}
        feeds = {name: array for name, array in trial.items() if name in taken}
        for bridge in self.bridges:
            if bridge.is_input and bridge.name in feeds:
                feeds[bridge.name] = np.asarray(bridge.to_new(feeds[bridge.name]), order="C")
        arrays = {name: array for name, array in feeds.items() if isinstance(array, np.ndarray)}
        return feeds | {
            name: array.astype(np.float32) for name, array in arrays.items() if copies.is_extension_dtype(array.dtype)
        }

    def run(self, runner: Runner, trial: Tensors) -> Tensors:
        """Inputs and outputs have the form that they had before any flag changed it."""
        feeds = self.feeds(trial)
        seconds = self.patience + sum(getattr(data, "nbytes", 0) for data in feeds.values()) / 1e5
        outputs = runner.run(self._unsaturated if runner.backend.may_saturate else self.runnable, feeds, seconds)
        if OVERFLOW_OUTPUT in outputs and (first := int(outputs.pop(OVERFLOW_OUTPUT).item())) < len(self._watched):
            self.overflow = self.overflow or self._watched[first]
        for bridge in reversed(self.bridges):
            if not bridge.is_input and bridge.name in outputs:
                outputs[bridge.name] = np.asarray(bridge.to_old(outputs[bridge.name]))
        return outputs

    def written(self) -> Path:
        """The model's file, which is written now if there is none."""
        self.file = self.file or self._write(self.model)
        return self.file

    def altered(self, alter: Callable[[ir.Model], object]) -> Subject:
        """A copy, changed by this function."""
        model = load(self.written()).model
        with initializers_unlisted(model):
            alter(model)
        return Subject(model, None, self.scratch, self.bridges, self.seeds, self.rounds_float16)

    def discard(self, runner: Runner) -> None:
        """Free the disk space of a model that is not run again."""
        runner.unload()
        made = (one.__dict__.get(key) for one in (self, *self._rounded) for key in ("runnable", "_unsaturated"))
        for path in (self.file, *made):
            if path is not None and path.parent == self.scratch:
                for file in self.scratch.glob(f"{path.name}*"):
                    file.unlink()

    @functools.cached_property
    def patience(self) -> float:
        """Seconds for one run: many times what a slow processor needs, yet few for a tiny model that never ends."""
        return _LEAST_SECONDS + weight_bytes(self.model) / 1e5 + len(self.model.graph) / 100

    @functools.cached_property
    def runnable(self) -> Path:
        return self._write(self.altered(self._make_runnable).model) if self._needs_copy else self.written()

    @functools.cached_property
    def _unsaturated(self) -> Path:
        """So that results are what the model says, and the same on every processor."""
        if not copies.mixed_sign_products(self.model):
            return self.runnable

        def alter(model: ir.Model) -> None:
            self._make_runnable(model)
            copies.make_weights_unsigned(model)

        return self._write(self.altered(alter).model)

    def _make_runnable(self, model: ir.Model) -> None:
        copies.widen_interface(model)
        copies.set_seeds(model, self.seeds or itertools.count())
        if self.rounds_float16:
            self._watched = round_every_tensor(model)

    def _write(self, model: ir.Model) -> Path:
        return write(model, self.scratch / f"copy{next(_serial)}.onnx", Storage())[-1]


def match_seeds(first: Subject, second: Subject) -> None:
    """Give each random node of the second model the seed of its counterpart in the first, which is its position."""
    ours, theirs = copies.random_nodes(first.model), copies.random_nodes(second.model)
    seeds: dict[Node, int] = {}
    keys: list[Callable[[Node], str | None]] = [lambda node: node.name, lambda node: node.outputs[0].name, op]
    for key, node in itertools.product(keys, theirs):
        free = (i for i, other in enumerate(ours) if key(other) == key(node) and i not in seeds.values())
        if node not in seeds and key(node) and (seed := next(free, None)) is not None:
            seeds[node] = seed
    second.seeds = [seeds.get(node, len(ours) + index) for index, node in enumerate(theirs)]
