"""What `--precision` makes of float models for Qualcomm's NPU, beside other quantizers, scored on unseen samples.

python -m benchmarks.precision [w8a16] [int8] [emulator] [families] [--only NAME ...] [--no-peers]

Each result is made by the command, with verification, and judged by the real compiler. Memory is that of the command
and its child processes together. The models and their reports stay in the cache, under outputs/precision.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import graphs, npu, peers, samples, zoo
from benchmarks.tables import print_table
from onnx_hone.options import Options

EMULATED = {"minilm": 2, "resnet50_ts": 1}  # With the number of samples, since the emulator is slow.
WITHOUT_FLOAT16 = "QCS6490"


@dataclass(frozen=True)
class Made:
    path: Path
    report: dict[str, Any]
    cpu_seconds: float
    peak_megabytes: float

    @property
    def effort(self) -> list[str]:
        allowed = 1000 + 3 * self.report["input"]["bytes"] / 1e6
        return [f"{self.cpu_seconds:.0f}", f"{self.peak_megabytes:.0f} of {allowed:.0f}"]


def output_of(name: str, *flags: str) -> Path:
    return zoo.CACHE.parent / "outputs" / "precision" / f"{'_'.join((name, *flags)).replace('--', '')}.onnx"


def quantize(name: str, *flags: str) -> Made:
    out, folder = output_of(name, *flags), samples.folder(name, "calibration")
    out.parent.mkdir(parents=True, exist_ok=True)
    with np.load(next(folder.glob("*.npz"))) as sample:
        shapes = [f"--input-shape={key}={','.join(map(str, array.shape))}" for key, array in sample.items()]
    return optimize(zoo.path(name), out, "--target", "qnn-htp", *shapes, "--sample", folder, "--precision", *flags)


def optimize(source: Path, out: Path, *flags: str | Path) -> Made:
    command = [sys.executable, "-m", "onnx_hone", "optimize", source, out, "--json", *flags]
    before, peak = _cpu_seconds_of_children(), 0
    with out.with_suffix(".json").open("w+b") as printed:
        process = psutil.Popen(command, stdout=printed)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(part.memory_info().rss for part in (process, *process.children(recursive=True))))
            time.sleep(0.5)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        printed.seek(0)
        return Made(out, json.load(printed), _cpu_seconds_of_children() - before, peak / 1e6)


def _cpu_seconds_of_children() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def w8a16(names: list[str], others: Collection[str] = peers.FOR_NPU) -> Iterator[list[str]]:
    beside = [*others, "gain", "peers' MB"] if others else []
    yield ["model", "dB", "MB", *beside, "placement", "CPU s", "memory MB"]
    for name in names:
        made = quantize(name, "w8a16")
        figures = [samples.decibels(name, made.path), made.report["output"]["bytes"] / 1e6]
        if theirs := [peers.result(peer, name) for peer in others]:
            rivals = [result.decibels for result in theirs]
            figures += [*rivals, figures[0] - max(rivals), min(result.megabytes for result in theirs)]
        yield [name, *(f"{figure:.1f}" for figure in figures), npu.compiled(made.path), *made.effort]


def int8(names: list[str]) -> Iterator[list[str]]:
    yield ["model", "dB with --min-db 20", "weights that meet 8 bits", "placement", "CPU s", "memory MB"]
    for name in names:
        made = quantize(name, "int8", "--min-db", "20")
        share = sum(level["weights"] for level in made.report["precision"]["levels"] if level["name"] == "int8")
        yield [name, f"{samples.decibels(name, made.path):.1f}", f"{share:.0%}", npu.compiled(made.path), *made.effort]


def emulator(names: list[str]) -> Iterator[list[str]]:
    """Of the models that the two tables above have made."""
    yield ["model", "precision", "samples", "dB on the CPU", "dB on the emulator"]
    for name in (name for name in names if name in EMULATED):
        for flags in (["w8a16"], ["int8", "--min-db", "20"]):
            path, count = output_of(name, *flags), EMULATED[name]
            figures = (samples.decibels(name, run, count=count) for run in (path, npu.emulator(path)))
            yield [name, " ".join(flags), str(count), *(f"{figure:.1f}" for figure in figures)]


def families(names: list[str]) -> Iterator[list[str]]:
    yield ["model", "chip", "placement", "dB", "dB of the scores"]
    for name in names:
        for soc in (None, WITHOUT_FLOAT16):
            made = quantize(name, "w8a16", *(["--soc", soc] if soc else []))
            placement = npu.compiled(made.path, Options(target="qnn-htp", soc=soc))
            scores = f"{_decibels_of_scores(name, made.path):.1f}" if name == "detector" else ""
            yield [name, soc or "default", placement, f"{samples.decibels(name, made.path):.1f}", scores]


def _decibels_of_scores(name: str, path: Path) -> float:
    results = samples.float_results(name), map(samples.runner(path), samples.load(name, "unseen"))
    return graphs.decibels(*([np.stack([outputs[0][:, 4:] for outputs in runs])] for runs in results))


TABLES = {table.__name__: table for table in (w8a16, int8, emulator, families)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--no-peers", action="store_true", help="leave out the peers, which take half an hour once")
    arguments = parser.parse_args()
    tables = TABLES | {"w8a16": partial(w8a16, others=())} if arguments.no_peers else TABLES
    print("A placement is NPU partitions + CPU nodes.")
    for title in arguments.tables:
        names = zoo.SMALL_FAMILIES if title == "families" else zoo.TRAINED
        print_table(tables[title]([name for name in names if name in (arguments.only or names)]))


if __name__ == "__main__":
    main()
