"""Keep the tensors of many runs without holding them in memory."""

from __future__ import annotations

import itertools
import pickle
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import overload

from onnx_hone.running.compare import arrays_in
from onnx_hone.running.runner import Tensors

_BYTES_IN_MEMORY = 64 << 20
_serial = itertools.count()


class Spool(Sequence[Tensors]):
    """The first runs stay in memory, and the rest wait in files of this folder."""

    def __init__(self, folder: Path, runs: Iterable[Tensors] = ()) -> None:
        self._folder, self._bytes = folder, 0
        self._runs: list[Tensors | Path] = []
        for run in runs:
            self.append(run)

    def append(self, run: Tensors) -> None:
        if self._bytes < _BYTES_IN_MEMORY:
            self._bytes += sum(array.nbytes for result in run.values() for array in arrays_in(result))
            self._runs.append(run)
            return
        path = self._folder / f"run{next(_serial)}.pickle"
        with path.open("wb") as file:
            pickle.dump(run, file, pickle.HIGHEST_PROTOCOL)
        weakref.finalize(self, path.unlink, missing_ok=True)
        self._runs.append(path)

    def __len__(self) -> int:
        return len(self._runs)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...

    @overload
    def __getitem__(self, index: slice) -> list[Tensors]: ...

    def __getitem__(self, index: int | slice) -> Tensors | list[Tensors]:
        if isinstance(index, slice):
            return [self[place] for place in range(len(self))[index]]
        run = self._runs[index]
        return pickle.loads(run.read_bytes()) if isinstance(run, Path) else run
