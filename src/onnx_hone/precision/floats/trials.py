"""The inputs on which a precision is studied: the user's samples, or else made-up ones."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping

import onnx_ir as ir

from onnx_hone.errors import HoneError
from onnx_hone.graph.facts import Array
from onnx_hone.io.publish import scratch_folder
from onnx_hone.precision.intake import copy_of, open_study
from onnx_hone.precision.study import Study
from onnx_hone.rewrite.editor import Editor
from onnx_hone.running.inputs import rounds
from onnx_hone.running.runner import Breakdown, RunError, Runner, Tensors, cpu_backend
from onnx_hone.running.subject import Subject

_MakeUp = Callable[[ir.Model, Mapping[str, Array]], Iterator[Iterator[Tensors]]]


def study_of(g: Editor, must_run: bool = False, make_up: _MakeUp = rounds) -> Study | None:
    """None if there are no samples and the model runs on nothing that can be made up, unless it must."""
    if g.options.samples:
        return open_study(g)
    model, failures = copy_of(g.model), list[RunError]()
    if made_up := list(_inputs_that_run(model, g, make_up, failures)):
        return Study(model, made_up, lambda index: f"made-up input {index + 1}", g.options, g.journal)
    if must_run:
        raise HoneError(
            f"--precision {g.options.precision} needs a model that runs. Pass --sample FOLDER, since this one fails on "
            f"made-up inputs: {failures[0]}"
        )
    if g.options.min_db is not None:
        raise HoneError("--min-db: the model runs on no input that could be made up. Pass --sample FOLDER")
    return None


def _inputs_that_run(model: ir.Model, g: Editor, make_up: _MakeUp, failures: list[RunError]) -> Iterator[Tensors]:
    g.journal.progress("Making up inputs")
    with scratch_folder() as folder, contextlib.closing(Runner(cpu_backend(g.options.custom_ops))) as runner:
        subject = Subject(model, None, folder)

        def runs(trial: Tensors) -> bool:
            try:
                subject.run(runner, trial)
            except Breakdown:
                raise
            except RunError as error:
                failures.append(error)
                return False
            return True

        try:
            for candidates in make_up(model, g.journal.fixed_inputs):
                yield from itertools.islice(filter(runs, candidates), 1)
        except Breakdown as error:
            failures.append(error)
