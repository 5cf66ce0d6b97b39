"""Turn the benchmark's results into the measured part of docs/performance.md, and its chart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.synthetic import SIZES
from benchmarks.tools import PEERS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- Everything below is written by `python -m benchmarks`. -->"
OURS, VERIFYING = "onnx-hone", "onnx-hone, verifying"
TOOLS, GRAPH_PEERS = [OURS, *PEERS], PEERS[:3]
LEAST_NOISE = 0.02
KINDS = ("deep", "wide", "quantized")
Goal = tuple[str, float, str, float]  # What, as measured, a comparison, and the bound.


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


class Results:
    def __init__(self, raw: dict[str, Any]) -> None:
        self.processes, self.outputs, self.scaling = (raw.get(part, {}) for part in ("processes", "outputs", "scaling"))
        self.imports, self.machine = raw.get("imports", math.nan), raw["machine"]
        self.rounds = raw["rounds"].get("processes")

    def ratios(self, measure: str, tool: str) -> list[float]:
        """The tool's time or memory over ours, for each model on which it succeeded."""
        return [
            runs[tool][measure] / runs[OURS][measure] for runs in self.processes.values() if runs[tool]["succeeded"]
        ]

    def node_shares(self, *peers: str) -> list[float]:
        """Our nodes over the fewest that one of these peers leaves in an output that runs."""
        counts = [
            (o["nodes"][OURS], [o["nodes"][p] for p in peers if p in o["decibels"]]) for o in self.outputs.values()
        ]
        return [ours / min(theirs) for ours, theirs in counts if theirs]

    def latencies(self, runtime: str, other: str, tool: str = OURS) -> list[float]:
        timings = (output[runtime] for output in self.outputs.values())
        return [found[tool] / found[other] for found in timings if other in found and tool in found]

    def growth(self, kind: str) -> float:
        return self.scaling[f"{kind} {SIZES[1]}"]["seconds"] / self.scaling[f"{kind} {SIZES[0]}"]["seconds"]


def output_goals(results: Results) -> list[Goal]:
    shares, latency = results.node_shares(*GRAPH_PEERS), results.latencies("onnxruntime", "input")
    noise = max(LEAST_NOISE, *(abs(r - 1) for r in results.latencies("onnxruntime", "input", "input again")))
    return [
        ("nodes over the best peer's, worst model", max(shares), "<=", 1),
        ("nodes over the best peer's, mean", geometric_mean(shares), "<=", 0.85),
        (f"latency over the input's, worst model (noise: {noise:.1%})", max(latency), "<=", round(1 + noise, 3)),
        ("latency over the input's, mean", geometric_mean(latency), "<", 1),
        *(
            (f"latency over {p}'s output, mean", geometric_mean(results.latencies("onnxruntime", p)), "<", 1)
            for p in PEERS
        ),
    ]


def time_goals(results: Results) -> list[Goal]:
    speed = {peer: results.ratios("seconds", peer) for peer in PEERS}
    return [
        *((f"times faster than {peer}, mean", geometric_mean(speed[peer]), ">=", 5) for peer in PEERS[:2]),
        ("times faster than onnxscript, worst model", min(speed["onnxscript"]), ">", 1),
        ("time over onnxruntime's, mean", 1 / geometric_mean(speed["onnxruntime"]), "<=", 2),
        (
            "time with verification over time without, mean",
            geometric_mean(results.ratios("seconds", VERIFYING)),
            "<=",
            2,
        ),
    ]


def size_goals(results: Results) -> list[Goal]:
    longest = [results.scaling[f"{kind} {SIZES[1]}"] for kind in KINDS]
    return [
        ("peak MB, worst model", max(runs[OURS]["peak_megabytes"] for runs in results.processes.values()), "<=", 250),
        ("peak MB, 3 GB model with 67 MB weights", results.scaling["large"]["peak_megabytes"], "<=", 300),
        (f"peak MB, {SIZES[1]:,} nodes", max(run["peak_megabytes"] for run in longest), "<=", 250),
        *((f"time for 10 times the nodes, {k}", results.growth(k), "<=", 12) for k in KINDS),
    ]


def goal_table(rows: Iterable[Goal]) -> str:
    holds = {"<=": float.__le__, "<": float.__lt__, ">=": float.__ge__, ">": float.__gt__}
    cells = [
        (what, f"{x:.3f}" if x < 2 else f"{x:.3g}", f"{sign} {goal}", "yes" if holds[sign](x, goal) else "**no**")
        for what, x, sign, goal in rows
    ]
    return table(["what", "measured", "goal", "met"], cells)


def import_floor(results: Results) -> str:
    mean = {t: geometric_mean(runs[t]["seconds"] for runs in results.processes.values()) for t in TOOLS}
    floor = results.imports
    return (
        f"\nImporting onnx and onnx-ir alone takes {floor:.2f} s here, of onnx-hone's mean of {mean[OURS]:.2f} s. "
        f"A tool that did nothing else would be {mean['onnxslim'] / floor:.1f} times faster than onnxslim and "
        f"{mean['onnxsim'] / floor:.1f} times faster than onnxsim, and take {floor / mean['onnxruntime']:.1f} times "
        f"as long as ONNX Runtime. Rounds timed: {results.rounds}.\n"
    )


def by_model(results: Results) -> str:
    def process_table(measure: str, digits: int) -> str:
        columns = [*TOOLS, VERIFYING]
        rows = (
            [name, *(f"{runs[tool][measure]:.{digits}f}" if runs[tool]["succeeded"] else "fails" for tool in columns)]
            for name, runs in results.processes.items()
        )
        return table(["model", *columns], rows)

    def output_table(part: str, columns: Sequence[str], form: str) -> str:
        rows = (
            [name, *(format(output[part][c], form) if c in output[part] else "fails" for c in columns)]
            for name, output in results.outputs.items()
        )
        return table(["model", *columns], rows).replace("| inf ", "| identical ")

    openvino = geometric_mean(results.latencies("openvino", "input") or [math.nan])
    memory = geometric_mean(results.ratios("peak_megabytes", VERIFYING))
    scaling = ((name, f"{run['seconds']:.1f}", f"{run['peak_megabytes']:.0f}") for name, run in results.scaling.items())
    sections = {
        "Nodes left": output_table("nodes", ["input", OURS, *GRAPH_PEERS], ","),
        "Signal to noise against the input, dB": output_table("decibels", TOOLS, ".0f"),
        "Latency in ONNX Runtime, ms": output_table("onnxruntime", ["input", "input again", *TOOLS], ".1f"),
        "Latency in OpenVINO, ms": output_table("openvino", ["input", OURS], ".1f")
        + f"\nIn the mean, {openvino:.3f} of the input's.\n",
        "Time, seconds": process_table("seconds", 2),
        "Peak memory, MB": process_table("peak_megabytes", 0)
        + f"\nWhen verifying, the larger of the two processes takes {memory:.1f} times as much in the mean.\n",
        "Generated models": table(["model and nodes", "seconds", "peak MB"], scaling),
    }
    return "".join(f"\n## {title}\n\n{body}" for title, body in sections.items())


def draw_chart(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = {
        "Time": {tool: geometric_mean(results.ratios("seconds", tool)) for tool in TOOLS},
        "Peak memory": {tool: geometric_mean(results.ratios("peak_megabytes", tool)) for tool in TOOLS},
        "Nodes left": {tool: 1 / geometric_mean(results.node_shares(tool)) for tool in (OURS, *GRAPH_PEERS)},
        "Latency of the result": {tool: 1 / geometric_mean(results.latencies("onnxruntime", tool)) for tool in TOOLS},
    }
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    for axes, (title, bars) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        colors = ["#1b8a6b" if tool == OURS else "#9aa0a6" for tool in bars]
        axes.bar_label(axes.barh(list(bars), list(bars.values()), color=colors), fmt="%.2f", padding=3)
        axes.set(title=title, xticks=[], xlim=(0, max(bars.values()) * 1.25))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.axes[0].invert_yaxis()
    figure.supxlabel("Relative to onnx-hone, geometric mean over the float zoo. Lower is better.", fontsize=9)
    figure.savefig(path, dpi=100)


def write_page(runs: Sequence[dict[str, Any]]) -> str:
    """Of the first run that has every part. Those under other Pythons add their times. Returns the table of goals."""
    results, *others = sorted(map(Results, runs), key=lambda found: not (found.outputs and found.scaling))
    if not (results.processes and results.outputs and results.scaling):
        return "The page is written once every part has been measured."
    page = DOCS / "performance.md"
    goals = goal_table([*output_goals(results), *time_goals(results), *size_goals(results)])
    draw_chart(results, DOCS / "performance.png")
    chart = "![Time, memory, nodes and latency beside the peers](performance.png)"
    text = f"\n\n## Goals\n\nOn {', '.join(results.machine.values())}.\n\n{chart}\n\n{goals}{import_floor(results)}"
    for other in others:
        if other.processes:
            text += f"\n### On {other.machine['python']}\n\n{goal_table(time_goals(other))}{import_floor(other)}"
    method = page.read_text(encoding="utf-8").partition(MARK)[0]
    page.write_text(method + MARK + text + by_model(results), encoding="utf-8", newline="\n")
    return goals
