"""What `--precision` made of the model, how accurate that is, and which places cost the most."""

from __future__ import annotations

from collections.abc import Iterator

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import CostlyPlace, Precision, Report
from onnx_hone.report.words import decibels
from onnx_hone.wording import plural


def goal_failures(found: Precision | None) -> list[str]:
    if found is None or found["goal_db"] is None:
        return []
    goal, measured = found["goal_db"], [(o["db"], o["name"]) for o in found["outputs"] if o["db"] is not None]
    if not measured:
        return ["--min-db is not met: no output is a float tensor other than 0, so none has decibels"]
    best, name = min(measured)
    if best >= goal:
        return []
    limit = "the rounding of float arithmetic"
    if found["costliest"]:
        limit = "the {kind} of node '{node}' ({op}), at {level}".format_map(found["costliest"][0])
    return [f"--min-db {goal:g} is not met: the best is {decibels(best)}, on '{name}'. What limits it most is {limit}"]


def summary(found: Precision) -> str:
    """For the last line."""
    if not found["calibration_samples"]:
        return f"{found['name']}, accuracy not measured"
    figure = "no output has decibels" if found["db"] is None else decibels(found["db"])
    return f"{found['name']}, {figure} on {_measured_on(found)}"


def _measured_on(found: Precision) -> str:
    real = "held-out sample" if found["held_out_samples"] else "calibration sample"
    count = found["held_out_samples"] or found["calibration_samples"]
    return plural(count, "made-up input" if found["made_up"] else real)


def show(report: Report) -> Iterator[Section]:
    if "precision" in report:
        found = report["precision"]
        yield from (_levels(found), _in_float(found), _accuracy(found))
        yield _costliest(found["costliest"], found["weights_share"])
    if "blame" in report:
        section = _costliest(report["blame"]["costliest"], report["blame"]["weights_share"])
        if unmatched := report["blame"]["unmatched"]:
            section.lines.append(
                f"Not counted, for lack of a counterpart in the float model: {plural(unmatched, 'place')}"
            )
        yield section


def _levels(found: Precision) -> Section:
    rows = [
        Row(
            [level["name"], f"{level['operators']:,}", f"{level['work']:.0%}", f"{level['weights']:.0%}"],
            bar=level["work"],
        )
        for level in found["levels"]
    ]
    inputs = plural(found["calibration_samples"], "made-up input" if found["made_up"] else "sample")
    is_calibrated = found["calibration_samples"] and not (found["name"] == "int4" and found["made_up"])
    line = f"{found['name']}, calibrated on {inputs}" if is_calibrated else f"{found['name']}, from the weights alone"
    return Section("Precision", [line], ["Precision", ">Operators", ">Multiply-adds", ">Weights"], rows)


def _in_float(found: Precision) -> Section:
    groups: dict[tuple[str, str], list[str]] = {}
    for node in found["in_float"]:
        groups.setdefault((node["op"], node["reason"]), []).append(node["node"])
    rows = [Row([name, f"{len(nodes):,}", nodes[0], reason], nodes) for (name, reason), nodes in groups.items()]
    return Section("Left in float", columns=["Operator", ">Nodes", "Such as", "Reason"], rows=rows)


def _accuracy(found: Precision) -> Section:
    lines = [f"Against the float model on {_measured_on(found)}, on the CPU"] if found["calibration_samples"] else []
    if found["padding_input"]:
        lines.append(f"The tokens that '{found['padding_input']}' marks as padding are left out")
    rows = [
        Row([o["name"], decibels(o["db"]), _spelled(o["cosine"], ".5f"), _spelled(o["agreement"], ".1%")])
        for o in found["outputs"]
    ]
    return Section("Accuracy", lines, ["Output", ">Signal to noise", ">Cosine", ">Same top choice"], rows)


def _spelled(number: float | None, form: str) -> str:
    return "" if number is None else format(number, form)


def _costliest(places: list[CostlyPlace], weights_share: float) -> Section:
    lines = [f"Weights make {weights_share:.0%} of the estimated noise, and activations the rest"] if places else []
    rows = [
        Row(
            [p["node"], p["op"], f"{p['kind']}, {p['level']}", f"{p['share']:.1%}", _gain(p["gain_db"])], bar=p["share"]
        )
        for p in places
    ]
    columns = ["Node", "Operator", "What", ">Share of the noise", ">Restoring it gains"]
    return Section("Places that cost the most", lines, columns, rows)


def _gain(value: float) -> str:
    return decibels(value).replace("identical", "all")
