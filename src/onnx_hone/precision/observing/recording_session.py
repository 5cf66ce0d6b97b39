"""Runs a model stage by stage, and writes every tensor to a file. `running/worker.py` runs this script."""

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Session:
    def __init__(self, folder: str, script: str, stages: dict[str, list[str]], libraries: Sequence[str]) -> None:
        """`stages` gives the inputs of each model in the folder, and `script` defines the session that runs one."""
        load = runpy.run_path(script)["Session"]
        self._stages = [(load(str(Path(folder, name)), libraries), inputs) for name, inputs in stages.items()]

    def record(self, sample: dict[str, Any], path: str) -> dict[str, tuple[int, str, tuple[int, ...]]]:
        """The offset, type and shape of each tensor of numbers in the file."""
        values, index = dict(sample), {}
        with Path(path).open("wb") as file:
            for number, (session, inputs) in enumerate(self._stages):
                values |= session.run({name: values[name] for name in inputs})
                for name, array in values.items():
                    if name not in index and isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
                        index[name] = file.tell(), array.dtype.str, array.shape
                        array.tofile(file)
                needed = {name for _, later in self._stages[number + 1 :] for name in later}
                values = {name: value for name, value in values.items() if name in needed}
        return index
