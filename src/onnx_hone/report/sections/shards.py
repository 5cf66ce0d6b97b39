"""The files into which `--shard-size` cut the weights, and how a browser loads them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx_hone.report.layout import Section
from onnx_hone.report.schema import Report, Shard
from onnx_hone.report.words import file_size
from onnx_hone.wording import plural


def shards_section(files: Sequence[Path]) -> list[Shard]:
    return [{"name": file.name, "bytes": file.stat().st_size} for file in files]


def show(report: Report) -> Iterator[Section]:
    if shards := report.get("shards"):
        names, largest = json.dumps([shard["name"] for shard in shards]), max(shard["bytes"] for shard in shards)
        lines = [
            f"The weights are in {plural(len(shards), 'file')} of up to {file_size(largest)} beside the model.",
            "In a browser, name them among the session's options:",
            f"externalData: {names}.map((path) => ({{ path, data: new URL(path, modelUrl).href }}))",
        ]
        yield Section("Shards", lines)
