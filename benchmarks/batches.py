"""Fix each model at batch 1, set the batch free with --batch, and compare three rows with three runs of the original.

python -m benchmarks.batches [NAME ...]
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np

import onnx_hone
from benchmarks import samples, zoo
from onnx_hone.running.compare import least_decibels

ROWS = 3
MODELS = [*zoo.FLOAT, *zoo.QUANTIZED, *zoo.OTHER_EXPORTERS, *zoo.OTHER_FAMILIES, *zoo.SMALL_FAMILIES]


def outcome(name: str, scratch: Path) -> str:
    rows = [zoo.inputs(name, seed) for seed in range(ROWS)]
    sizes = {key: array.shape for key, array in rows[0].items()}
    try:
        result = onnx_hone.optimize(zoo.path(name), input_shapes=sizes, batch="n", verify=False)
    except onnx_hone.HoneError as error:
        return f"refused: {str(error).partition('--batch n: ')[2]}"
    result.save(scratch / "model.onnx")
    ins, outs = (
        {end["name"]: end["shape"].index("n") for end in result.report["output"][side] if "n" in (end["shape"] or ())}
        for side in ("inputs", "outputs")
    )
    rows = [rows[0] | {key: row[key] for key in ins} for row in rows]
    names = [end["name"] for end in result.report["output"]["outputs"]]
    alone = [dict(zip(names, found, strict=True)) for found in map(samples.runner(zoo.path(name)), rows)]
    together = dict(zip(names, samples.runner(scratch / "model.onnx")(joined(rows, ins)), strict=True))
    return f"{least_decibels([joined(alone, outs)], [together]):.0f} dB"


def joined(rows: list[dict[str, np.ndarray]], axes: dict[str, int]) -> dict[str, np.ndarray]:
    return rows[0] | {name: np.concatenate([row[name] for row in rows], axis) for name, axis in axes.items()}


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {wanted} | {outcome(wanted, Path(folder))} |", flush=True)
