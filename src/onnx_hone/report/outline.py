"""Lay a report out as sections of sentences and tables, which the terminal and the page both show."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx_hone.report import Report
from onnx_hone.report.words import decibels, file_size, plural, shape_text

_MEASURES = {
    "units": "Node units",
    "outside_units": "Operators outside units",
    "float_between_quantized": "Float operators between quantized ones",
    "quantize_nodes": "Q nodes",
    "dequantize_nodes": "DQ nodes",
    "transposes": "Transposes",
    "transposed_elements": "Elements transposed",
}
_MENDED = {True: "yes", False: "no", None: ""}


@dataclass
class Row:
    cells: list[str]
    nodes: list[str] = field(default_factory=list)  # Where it applies, for a view that has the room.
    note: str = ""


@dataclass
class Section:
    title: str
    lines: list[str] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)  # One that starts with ">" holds numbers.
    rows: list[Row] = field(default_factory=list)
    # For each picture: its caption, and the stretches of nodes on the NPU and on the CPU.
    strips: list[tuple[str, list[Report]]] = field(default_factory=list)


def outline(report: Report) -> list[Section]:
    names = {"input": "Before" if "output" in report else "", "output": "After", "first": "First", "second": "Second"}
    models = {title: report[key] for key, title in names.items() if key in report}
    sections = [
        *(_interface(report["input"]) if report["command"] == "inspect" else ()),
        _operators(models),
        _totals(models),
        _rules(report.get("rules", [])),
        *map(_why, report.get("why", [])),
        _pairs(report.get("pairs", [])),
        *_placement(report),
        Section("Changes", report["changes"]),
        Section("Hints", report["hints"]),
        *(_verification(report["verification"]) if "verification" in report else ()),
    ]
    return [section for section in sections if section.lines or section.rows]


def headline(report: Report) -> str:
    if report["command"] == "inspect":
        return f"{report['input']['path'] or 'The model'}: {plural(report['input']['nodes'], 'node')}"
    status = {"passed": "verified", "failed": "the results differ", "skipped": "verification skipped"}
    checked = status.get(report["verification"]["status"], "not verified")
    if report["command"] == "verify":
        return "The results are equal" if report["ok"] else checked.capitalize()
    before, after = report["input"], report["output"]
    outcome = "Not written" if not report["ok"] else f"Wrote {after['path']}" if after["path"] else "Optimized"
    sizes = f"{file_size(before['bytes'])} -> {file_size(after['bytes'])}"
    return f"{outcome}: {before['nodes']:,} -> {plural(after['nodes'], 'node')}, {sizes}, {checked}"


def _interface(model: Report) -> Iterator[Section]:
    for title, ends in (("Inputs", model["inputs"]), ("Outputs", model["outputs"])):
        rows = [Row([end["name"], end["type"], shape_text(end["shape"])]) for end in ends if not end["has_default"]]
        yield Section(title, columns=["Name", "Type", "Shape"], rows=rows)
    rows = [Row([kind, file_size(size)]) for kind, size in model["weight_bytes"].items()]
    yield Section("Weights", columns=["Type", ">Size"], rows=rows)


def _operators(models: dict[str, Report]) -> Section:
    counts: list[Counter[str]] = [Counter(model["operators"]) for model in models.values()]
    rows = [Row([name, *(f"{count[name]:,}" for count in counts)]) for name, _ in sum(counts, Counter()).most_common()]
    return Section("Operators", columns=["Operator", *(f">{title or 'Count'}" for title in models)], rows=rows)


def _totals(models: dict[str, Report]) -> Section:
    each = models.values()
    rows = [
        Row(["Nodes", *(f"{model['nodes']:,}" for model in each)]),
        Row(["File size", *(file_size(model["bytes"]) for model in each)]),
        Row(["Opset", *(str(model["opsets"].get("", "none")) for model in each)]),
    ]
    is_quantized = any(model["quantize_nodes"] or model["dequantize_nodes"] for model in each)
    for key, title in _MEASURES.items():
        if any(model[key] for model in each) or (is_quantized and not key.startswith("transpose")):
            rows.append(Row([title, *(f"{model[key]:,}" for model in each)]))
    return Section("Totals", columns=["", *(f">{title}" for title in models)], rows=rows)


def _rules(rules: list[Report]) -> Section:
    width = 4 if any(rule["cost_db"] is not None for rule in rules) else 3
    rows = [
        Row([r["name"], r["class"], f"{r['count']:,}", decibels(r["cost_db"])][:width], r["nodes"], r["summary"])
        for r in rules
    ]
    return Section("Rules", columns=["Rule", "Class", ">Fired", ">Cost"][:width], rows=rows)


def _why(asked: Report) -> Section:
    groups: dict[tuple[str, str], list[str]] = {}
    for decline in asked["declined"]:
        groups.setdefault((decline["op"], decline["reason"]), []).append(decline["node"])
    if asked["idle"]:
        line = f"It did not run: {asked['idle']}."
    elif groups or asked["fired"]:
        line = f"It fired {plural(asked['fired'], 'time')}, and left {plural(len(asked['declined']), 'node')}."
    else:
        line = f"It was never tried: no {' or '.join(asked['operators']) or 'suitable'} node was there in its turn."
    rows = [Row([name, f"{len(nodes):,}", nodes[0], reason], nodes) for (name, reason), nodes in groups.items()]
    return Section(f"Why {asked['rule']}", [line], ["Operator", ">Nodes", "Such as", "Reason"], rows)


def _pairs(pairs: list[Report]) -> Section:
    groups: dict[tuple[int, bool, str], list[str]] = {}
    for pair in pairs:
        groups.setdefault((pair["rule"], pair["kept"], pair["reason"]), []).append(
            f"{pair['tensor']} -> {pair['reader']}"
        )
    rows = [
        Row([f"{rule}. {reason}", "kept" if kept else "removed", f"{len(places):,}"], places)
        for (rule, kept, reason), places in sorted(groups.items())
    ]
    return Section("Q/DQ pairs", columns=["Rule", "Pairs", ">Count"], rows=rows)


def _placement(report: Report) -> Iterator[Section]:
    placed = report.get("placement", {})
    inspecting = report["command"] == "inspect"
    captions = {
        "before": "As it is, predicted" if inspecting else "Before, predicted",
        "after": "After optimize, predicted" if inspecting else "After, predicted",
        "compiled": "As it is, from the compiler" if inspecting else "After, from the compiler",
    }
    section = Section(f"Placement on {report.get('target')}")
    for when, caption in captions.items():
        if placement := placed.get(when):
            counts = plural(len(placement["partitions"]), "NPU partition"), plural(len(placement["cpu_nodes"]), "node")
            section.lines.append(f"{caption}: {counts[0]}, {counts[1]} on the CPU")
            section.strips.append((section.lines[-1], placement["segments"]))
    yield section
    shown = "compiled" if placed.get("compiled") else "before" if inspecting else "after"
    groups: dict[tuple[str, str, bool | None], list[str]] = {}
    for node in (placed.get(shown) or {}).get("cpu_nodes", []):
        groups.setdefault((node["op"], node["reason"], node.get("mended")), []).append(node["label"])
    width = 5 if inspecting else 4
    rows = [
        Row([name, f"{len(nodes):,}", nodes[0], reason, _MENDED[mended]][:width], nodes)
        for (name, reason, mended), nodes in groups.items()
    ]
    columns = ["Operator", ">Nodes", "Such as", "Reason", "Optimize mends it"][:width]
    yield Section(f"On the CPU ({captions[shown].lower()})", columns=columns, rows=rows)


def _verification(found: Report) -> Iterator[Section]:
    if found["status"] in ("skipped", "not verified"):
        yield Section("Verification", [f"Not verified: {found['reason'] or '--no-verify was passed'}"])
        return
    lines = [
        f"{found['status'].capitalize()} on {plural(len(found['runs']), 'input')}, tolerance: {found['tolerance']}"
    ]
    runs = ([f"{name} {shape_text(sizes)}" for name, sizes in run.items()] for run in found["runs"])
    lines += dict.fromkeys(f"  {', '.join(shapes[:3])}{', ...' if len(shapes) > 3 else ''}" for shapes in runs)
    if found["steps"]:
        lines.append(f"The model amplifies rounding, so it was compared step by step: {found['steps']:,} tensors agree")
    if reference := found["reference"]:
        before, after = decibels(reference["before_db"]), decibels(reference["after_db"])
        lines.append(f"Against the reference: {before} before, {after} after")
    if first := found.get("first_difference"):
        lines.append("The models first part at tensor '{name}', made by node '{node}' ({op})".format_map(first))
    worst_first = sorted(found["outputs"], key=lambda output: (output["equal"], output["db"]))
    rows = [Row([o["name"], f"{o['largest_error']:.3g}", decibels(o["db"]), _judgement(o)]) for o in worst_first]
    yield Section("Verification", lines, ["Output", ">Largest error", ">Signal to noise", "Result"], rows)
    rows = [Row([loss["name"], loss["op"], decibels(loss["db"])]) for loss in found.get("largest_losses", [])]
    yield Section("Tensors that lose the most", columns=["Tensor", "Operator", ">Signal to noise"], rows=rows)


def _judgement(output: Report) -> str:
    return "ok" if output["equal"] else output["mismatch"] or "differs"
