"""Speed and accuracy in ONNX Runtime on this CPU, on one thread and with all of the runtime's optimizations on.

python -m benchmarks.cpu [int8] [float] [--only NAME ...]

`int8` sets `--target ort-cpu --precision int8` beside other quantizers, and draws docs/cpu.png if it ran on all models.
`float` checks that no float result is slower than its input, as it is and after ONNX Runtime's dynamic quantization.
"""

from __future__ import annotations

import argparse
import random
import statistics
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import peers, precision, samples, zoo
from benchmarks.tables import print_table

OUTPUTS = zoo.CACHE.parent / "outputs" / "cpu"
CHART = Path(__file__).parents[1] / "docs" / "cpu.png"
SECONDS, LEAST_TURNS = 1.0, 10  # For each file.
OURS = {"int8": [], "--min-db 25": ["--min-db", "25"]}
TARGETS = ("generic", "ort-cpu")
OTHER_LENGTHS = {"minilm": (16, 128, 512)}  # Of the models whose number of tokens is free.


class Point(NamedTuple):
    speedup: float
    decibels: float

    def __str__(self) -> str:
        return f"{self.speedup:.2f}x, {self.decibels:.1f} dB"


def speedups(baseline: Path, files: Mapping[str, Path], inputs: samples.Inputs) -> dict[str, float]:
    """The median ratio of turns in shuffled order. The clock is the thread's, so other processes count little."""
    runners = {title: samples.runner(path, optimized=True) for title, path in {"": baseline, **files}.items()}
    times: dict[str, list[float]] = {title: [] for title in runners}
    deadline, dice = time.thread_time() + SECONDS * len(runners), random.Random(0)
    while len(times[""]) <= LEAST_TURNS or time.thread_time() < deadline:
        for title in dice.sample(list(runners), len(runners)):
            start = time.thread_time()
            runners[title](inputs)
            times[title].append(time.thread_time() - start)
    return {title: float(np.median(np.divide(times[""], times[title])[1:])) for title in files}


def made(name: str, title: str, *flags: str | Path) -> precision.Made:
    OUTPUTS.mkdir(parents=True, exist_ok=True)
    return precision.optimize(zoo.path(name), OUTPUTS / f"{name}_{title.strip('-').replace(' ', '_')}.onnx", *flags)


def int8(names: list[str]) -> Iterator[list[str]]:
    """The float model is timed against itself too, which shows the noise."""
    titles = [*OURS, *peers.FOR_CPU]
    yield ["model", *titles, "over the fastest peer", "float again", "CPU s"]
    points: dict[str, dict[str, Point]] = {}
    leads = []
    for name in names:
        flags = ["--target", "ort-cpu", "--precision", "int8", "--sample", samples.folder(name, "calibration")]
        ours = {title: made(name, title, *flags, *goal) for title, goal in OURS.items()}
        theirs = {peer: peers.result(peer, name) for peer in peers.FOR_CPU}
        files = {title: result.path for title, result in (ours | theirs).items()}
        scores = {title: samples.decibels(name, samples.runner(files[title], optimized=True)) for title in ours}
        scores |= {peer: result.decibels for peer, result in theirs.items()}
        speeds = speedups(zoo.path(name), files | {"again": zoo.path(name)}, samples.load(name, "unseen")[0])
        found = points[name] = {title: Point(speeds[title], scores[title]) for title in titles}
        plain, fastest = found["int8"], max(found[peer] for peer in theirs)
        leads.append(Point(plain.speedup / fastest.speedup, plain.decibels - fastest.decibels))
        effort = f"{ours['int8'].cpu_seconds:.0f}"
        yield [name, *map(str, found.values()), str(leads[-1]), f"{speeds['again']:.2f}x", effort]
    means = [mean([found[title] for found in points.values()]) for title in titles]
    yield ["mean", *map(str, means), str(mean(leads)), "", ""]
    if names == zoo.TRAINED:
        draw_chart(points)


def mean(points: list[Point]) -> Point:
    speeds, scores = zip(*points, strict=True)
    return Point(statistics.geometric_mean(speeds), statistics.fmean(scores))


def draw_chart(points: Mapping[str, Mapping[str, Point]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.2), layout="constrained")
    for axes, (name, found) in zip(figure.subplots(1, len(points), sharey=True), points.items(), strict=True):
        axes.axvline(1, color="#9aa0a6", linestyle=":")
        for marker, (title, point) in zip("o+s^D", found.items(), strict=True):
            label, color = (f"onnx-hone {title}", "#1b8a6b") if title in OURS else (title, "#6b7075")
            axes.scatter(*point, s=160 if marker == "+" else 45, marker=marker, color=color, label=label)
        axes.set(title=name, xlabel="times as fast as float", xlim=(0, 1.15 * max(1, max(found.values()).speedup)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set(ylabel="dB on unseen samples", ylim=(0, None))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(CHART, dpi=100)


def floats(names: list[str]) -> Iterator[list[str]]:
    yield ["model", *TARGETS, *(f"{target}, then quantize_dynamic" for target in TARGETS)]
    for name in names:
        plain = {target: made(name, target, "--target", target).path for target in TARGETS}
        quantized = {target: path.with_suffix(".dynamic.onnx") for target, path in plain.items()}
        for target in TARGETS:
            peers.FOR_CPU["ort_dynamic"](name, plain[target], quantized[target])
        trials = {name: samples.load(name, "unseen")[0]}
        for length in OTHER_LENGTHS.get(name, ()):
            trials[f"{name}, {length} tokens"] = {key: np.resize(ids, (1, length)) for key, ids in trials[name].items()}
        for title, inputs in trials.items():
            before = speedups(zoo.path(name), plain, inputs)
            after = speedups(peers.result("ort_dynamic", name).path, quantized, inputs)
            yield [title, *(f"{speedup:.2f}x" for speedup in (*before.values(), *after.values()))]


TABLES = {"int8": int8, "float": floats}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE")
    parser.add_argument("--only", nargs="+", default=zoo.TRAINED, metavar="NAME")
    arguments = parser.parse_args()
    for title in arguments.tables:
        print_table(TABLES[title](arguments.only))


if __name__ == "__main__":
    main()
