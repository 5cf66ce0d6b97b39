"""What the models are made of, side by side. `report/census.py` counts it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import Census, Report
from onnx_hone.report.words import file_size, shape_text

_MEASURES = {
    "units": "Node units",
    "outside_units": "Operators outside units",
    "float_between_quantized": "Float operators between quantized ones",
    "quantize_nodes": "Q nodes",
    "dequantize_nodes": "DQ nodes",
    "transposes": "Transposes",
    "transposed_elements": "Elements transposed",
}


def models_in(report: Report) -> dict[str, Census]:
    """By the title of their column."""
    models = {
        "Before" if "output" in report else "": report.get("input"),
        "After": report.get("output"),
        "First": report.get("first"),
        "Second": report.get("second"),
    }
    return {title: model for title, model in models.items() if model is not None}


def node_count(model: Census) -> int:
    """The nodes that do work, as the benchmarks count them. A back end loads a Constant and absorbs a Q or a DQ."""
    idle = model["operators"].get("Constant", 0) + model["quantize_nodes"] + model["dequantize_nodes"]
    return model["nodes"] - idle


def show(report: Report) -> Iterator[Section]:
    if report["command"] == "inspect":
        yield from _interface(report["input"])
    yield _operators(models_in(report))
    yield _totals(models_in(report))


def _interface(model: Census) -> Iterator[Section]:
    for title, ends in (("Inputs", model["inputs"]), ("Outputs", model["outputs"])):
        rows = [
            Row([str(end["name"]), end["type"], shape_text(end["shape"])]) for end in ends if not end["has_default"]
        ]
        yield Section(title, columns=["Name", "Type", "Shape"], rows=rows)
    rows = [Row([kind, file_size(size)]) for kind, size in model["weight_bytes"].items()]
    yield Section("Weights", columns=["Type", ">Size"], rows=rows)


def _operators(models: dict[str, Census]) -> Section:
    counts: list[Counter[str]] = [Counter(model["operators"]) for model in models.values()]
    rows = [Row([name, *(f"{count[name]:,}" for count in counts)]) for name, _ in sum(counts, Counter()).most_common()]
    return Section("Operators", columns=["Operator", *(f">{title or 'Count'}" for title in models)], rows=rows)


def _totals(models: Mapping[str, Census]) -> Section:
    each: list[Mapping[str, Any]] = [*models.values()]  # A Census cannot be indexed by a variable.
    rows = [
        Row(["Nodes, without Constant, Q and DQ", *(f"{node_count(model):,}" for model in models.values())]),
        Row(["File size", *(file_size(model["bytes"]) for model in each)]),
        Row(["Opset", *(str(model["opsets"].get("", "none")) for model in each)]),
    ]
    is_quantized = any(model["quantize_nodes"] or model["dequantize_nodes"] for model in each)
    for key, title in _MEASURES.items():
        if any(model[key] for model in each) or (is_quantized and not key.startswith("transpose")):
            rows.append(Row([title, *(f"{model[key]:,}" for model in each)]))
    return Section("Totals", columns=["", *(f">{title}" for title in models)], rows=rows)
