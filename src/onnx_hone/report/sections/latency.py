"""How long a run takes, and where that time goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Latency, Report, Timing
from onnx_hone.report.words import shape_text
from onnx_hone.wording import plural

_SLOWEST_SHOWN = 15


def latency_section(
    times: Sequence[Sequence[float]],
    compared: tuple[float, bool] | None,
    nodes: Mapping[tuple[str, str], float],
    inputs: Mapping[str, Any],
    threads: int,
) -> Latency:
    """Times are in seconds. `compared` is the speed-up, and whether it could be noise."""
    slowest_first = sorted(nodes.items(), key=lambda item: -item[1])
    return {
        "threads": threads,
        "turns": len(times[0]),
        "inputs": {name: list(getattr(data, "shape", ())) for name, data in inputs.items()},
        "before": _timing(times[0]),
        "after": _timing(times[1]) if compared else None,
        "speedup": round(compared[0], 3) if compared else None,
        "is_noise": compared[1] if compared else None,
        "nodes": [{"node": name, "op": op, "ms": seconds * 1e3} for (name, op), seconds in slowest_first],
    }


def _timing(seconds: Sequence[float]) -> Timing:
    low, median, high = (np.quantile(seconds, [0.25, 0.5, 0.75]) * 1e3).tolist()
    return {"ms": median, "low_ms": low, "high_ms": high}


def slowdown_warning(found: Latency) -> str | None:
    if found["speedup"] is None or found["speedup"] >= 1 or found["is_noise"]:
        return None
    return f"On this machine's CPU the second model is slower: it takes {1 / found['speedup']:.2f} times as long."


def summary(found: Latency) -> str:
    """For the last line."""
    if found["speedup"] is None:
        return f"{_milliseconds(found['before']['ms'])} a run"
    if found["is_noise"]:
        return "no change in speed beyond noise"
    return (
        f"{found['speedup']:.2f} times as fast" if found["speedup"] > 1 else f"{1 / found['speedup']:.2f} times as slow"
    )


def show(report: Report) -> Iterator[Section]:
    if not (found := report.get("latency")):
        return
    shapes = [f"{name} {shape_text(sizes)}" for name, sizes in found["inputs"].items()]
    lines = [
        f"In ONNX Runtime on this machine's CPU, with {plural(found['threads'], 'thread')}: {summary(found)}",
        f"{plural(found['turns'], 'turn')} on {', '.join(shapes[:3]) or 'no input'}{', ...' if shapes[3:] else ''}",
    ]
    titles = {"optimize": ("Before", "After"), "verify": ("First", "Second")}.get(report["command"], ("The model", ""))
    rows = [
        Row(
            [title, _milliseconds(t["ms"]), f"{_milliseconds(t['low_ms'])} to {_milliseconds(t['high_ms'])}"],
            bar=t["ms"],
        )
        for title, t in zip(titles, (found["before"], found["after"]), strict=True)
        if t is not None
    ]
    yield Section("Latency", lines, ["", ">Median", ">Middle half of the turns"], rows)
    yield from _profile(found)


def _profile(found: Latency) -> Iterator[Section]:
    total, counts = sum(node["ms"] for node in found["nodes"]) or 1, Counter(node["op"] for node in found["nodes"])
    by_op = {name: sum(node["ms"] for node in found["nodes"] if node["op"] == name) for name in counts}

    def row(cells: list[str], ms: float) -> Row:
        return Row([*cells, _milliseconds(ms), f"{ms / total:.1%}"], bar=ms / total)

    rows = [row([name, f"{counts[name]:,}"], ms) for name, ms in sorted(by_op.items(), key=lambda item: -item[1])]
    lines = ["Of the graph that ONNX Runtime runs, after its own fusions"] if rows else []
    yield Section("Time by operator", lines, ["Operator", ">Nodes", ">Time", ">Share"], rows)
    rows = [row([node["node"], node["op"]], node["ms"]) for node in found["nodes"][:_SLOWEST_SHOWN]]
    yield Section("Slowest nodes", columns=["Node", "Operator", ">Time", ">Share"], rows=rows)


def _milliseconds(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"
