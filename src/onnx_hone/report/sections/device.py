"""What the target's own compiler and emulator made of the model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, cast

from onnx_hone.graph.nodes import label
from onnx_hone.report.layout import Row, Section
from onnx_hone.report.schema import CompileFailure, ContextFile, EmulatedRun, PrecompiledModel, Report, Traffic
from onnx_hone.report.sections.verification import difference_section
from onnx_hone.report.words import decibels, file_size
from onnx_hone.targets.precompiled import MemoryTraffic, Precompiled
from onnx_hone.wording import plural

if TYPE_CHECKING:
    from onnx_hone.verification.emulation import Emulation


def emulation_section(found: Emulation) -> EmulatedRun:
    return {
        "backend": found.backend,
        "status": "failed" if found.parted or found.error else "passed",
        "reason": found.error,
        "caveat": found.caveat,
        "runs": found.runs,
        "outputs": [{**difference_section(one), "equal": one not in found.parted} for one in found.outputs],
        "first_difference": {"node": label(found.node), "op": found.node.op_type} if found.node else None,
    }


def emulation_failures(section: EmulatedRun) -> list[str]:
    if section["status"] == "passed":
        return []
    first = section["first_difference"]
    place = f"at node '{first['node']}' ({first['op']})" if first else ""
    if section["reason"]:
        return [f"--emulate: {section['reason']}{place and f'. It first fails {place}'}"]
    worst = min((output for output in section["outputs"] if not output["equal"]), key=lambda output: output["db"])
    distance = worst["mismatch"] or f"it has {worst['db']:.1f} dB"
    return [
        f"--emulate: {section['backend']} and ONNX Runtime's CPU disagree on output '{worst['name']}': {distance}"
        + (place and f". They first part {place}")
    ]


def compile_failure_sentence(failure: CompileFailure) -> str:
    if failure["node"] is None:
        return f"{failure['message']}. Try a part of the model, with --outputs"
    cause = f": {failure['cause']}" if failure["cause"] else ", for no cause that we can see"
    return (
        f"The compiler fails from node '{failure['node']}' ({failure['op']}) on{cause}. Unless `optimize` mends it, "
        f"leave that node out when you quantize, or end the model before it with --outputs. {failure['message']}"
    )


def context_section(path: str, size: int, traffic: MemoryTraffic | None) -> ContextFile:
    return {"path": path, "bytes": size, "memory_traffic": cast(Traffic, asdict(traffic)) if traffic else None}


def precompiled_section(found: Precompiled) -> PrecompiledModel:
    return {
        "provider": found.provider,
        "sdk_version": found.sdk_version,
        "partitions": found.partitions,
        "compatibility": found.compatibility,
    }


def show(report: Report) -> Iterator[Section]:
    if known := report.get("precompiled"):
        version = f" {known['sdk_version']}" if known["sdk_version"] else ""
        lines = [f"{plural(known['partitions'], 'partition')}, compiled by {known['provider']}{version}"]
        lines += [f"Compatibility: {known['compatibility']}"] if known["compatibility"] else []
        yield Section("A precompiled model", [*lines, "Only that provider runs it, and its operators cannot be seen."])
    if run := report.get("emulation"):
        line = f"{run['status'].capitalize()} on {plural(run['runs'], 'input')}, against ONNX Runtime's CPU"
        rows = [
            Row([output["name"], decibels(output["db"]), "ok" if output["equal"] else output["mismatch"] or "differs"])
            for output in sorted(run["outputs"], key=lambda output: (output["equal"], output["db"]))
        ]
        lines = [line, *filter(None, [run.get("caveat")])]
        yield Section(f"On {run['backend']}", lines, ["Output", ">Signal to noise", "Result"], rows)
    if context := report.get("context"):
        outcome = "Wrote" if report["ok"] else "Not written:"
        yield Section("Precompiled", [f"{outcome} {context['path']}, {file_size(context['bytes'])}. It loads again."])
        if traffic := context["memory_traffic"]:
            sizes = {
                "Read from main memory": traffic["read_bytes"],
                "Written to main memory": traffic["written_bytes"],
                "Spilled for lack of room on the NPU": traffic["spilled_bytes"],
                "Fetched back": traffic["refilled_bytes"],
            }
            rows = [Row([title, file_size(size)]) for title, size in sizes.items()]
            yield Section("Memory traffic in one run, by the compiler's count", columns=["", ">"], rows=rows)
