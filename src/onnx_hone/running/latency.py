"""Time models on this machine."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnx_hone.options import StrPath
from onnx_hone.running.runner import Backend, Runner, Tensors, library_paths
from onnx_hone.running.subject import Subject

# More threads than this would land on the second threads of cores, or on a laptop's slow ones.
THREADS = min(os.cpu_count() or 1, 4)
_SECONDS, _SHORTEST_TURN = 3.0, 0.005
_FEWEST_TURNS, _MOST_TURNS = 8, 100
_MOST_PROFILED_RUNS = 20
# Two loads of one file differ by about this much, from where their weights land in memory.
_LEAST_REAL_CHANGE = 0.03


class Clock:
    """One model, loaded and warm."""

    def __init__(self, subject: Subject, trial: Tensors, runner: Runner) -> None:
        self._runner, self._file, self._patience = runner, subject.runnable, subject.patience
        self._call("warm_up", subject.feeds(trial))
        self.runs_in_a_turn = math.ceil(_SHORTEST_TURN / max(self.seconds(1), 1e-6))

    def seconds(self, runs: int) -> float:
        return self._call("seconds", runs, runs=runs)

    def seconds_by_node(self) -> dict[tuple[str, str], float]:
        return self._call("seconds_by_node", runs=_MOST_PROFILED_RUNS)

    def _call(self, method: str, *arguments: object, runs: int = 1) -> Any:
        return self._runner.call(self._file, method, *arguments, seconds=self._patience + runs)


def take_turns(subjects: Sequence[Subject], trial: Tensors, libraries: Sequence[StrPath]) -> list[list[float]]:
    """For each model, the seconds of one run in each turn. They alternate, so that a busy moment costs all alike."""
    with contextlib.ExitStack() as stack:
        clocks = [stack.enter_context(_clock(subject, trial, libraries)) for subject in subjects]
        times: dict[Clock, list[float]] = {clock: [] for clock in clocks}
        end = time.monotonic() + _SECONDS
        for turn in range(_MOST_TURNS):
            if turn >= _FEWEST_TURNS and time.monotonic() > end:
                break
            for clock in reversed(clocks) if turn % 2 else clocks:
                times[clock].append(clock.seconds(clock.runs_in_a_turn))
    return list(times.values())


def profile(subject: Subject, trial: Tensors, libraries: Sequence[StrPath]) -> dict[tuple[str, str], float]:
    """The seconds of each node that ONNX Runtime ends up running, by its name and operator."""
    with _clock(subject, trial, libraries, is_profiled=True) as clock:
        clock.seconds(min(math.ceil(_SECONDS / clock.seconds(1)), _MOST_PROFILED_RUNS))
        return clock.seconds_by_node()


def speedup(before: Sequence[float], after: Sequence[float]) -> tuple[float, bool]:
    """The median ratio of the turns, and whether it could be noise, by the median's 95% confidence interval."""
    ratios = np.sort(np.divide(before, after))
    outliers = max(math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios))) / 2) - 1, 0)
    low, high, ratio = ratios[outliers], ratios[-1 - outliers], float(np.median(ratios))
    return ratio, bool(low <= 1 <= high or abs(math.log(ratio)) < _LEAST_REAL_CHANGE)


@contextlib.contextmanager
def _clock(
    subject: Subject, trial: Tensors, libraries: Sequence[StrPath], is_profiled: bool = False
) -> Iterator[Clock]:
    settings = {"libraries": library_paths(libraries), "threads": THREADS, "is_profiled": is_profiled}
    backend = Backend("ONNX Runtime", Path(__file__).with_name("timing_session.py"), settings)
    with contextlib.closing(Runner(backend)) as runner:
        yield Clock(subject, trial, runner)
