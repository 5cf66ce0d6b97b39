"""Ask Qualcomm's compiler where it puts each node, and have it write precompiled models."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import re
from pathlib import Path

from onnx_ir import Node

from onnx_hone.errors import HoneError
from onnx_hone.graph.nodes import DQ, Q, op
from onnx_hone.io.load import load
from onnx_hone.options import Options
from onnx_hone.running.runner import Backend, Runner, library_paths
from onnx_hone.targets.placement import CpuNode, Placement, place
from onnx_hone.targets.precompiled import MemoryTraffic
from onnx_hone.targets.qnn_htp.chips import chip_of
from onnx_hone.targets.qnn_htp.refusals import refusal

SCRIPT = Path(__file__).with_name("session.py")
TIME_LIMIT_SECONDS = 1800
_ANSWER_SECONDS = 1
_SLOWNESS = 100
_TRAFFIC = ("read_total_bytes", "write_total_bytes", "spill_bytes", "fill_bytes")
_NO_REASON = "the compiler refuses it"


def compile_model(runner: Runner, path: Path, options: Options) -> Placement:
    parts = runner.call(path, "parts", seconds=_ANSWER_SECONDS)
    partitions = tuple(_operators(nodes) for on_npu, nodes in parts if on_npu)
    on_cpu = [(name, op_type) for on_npu, nodes in parts if not on_npu for name, op_type in nodes]
    on_cpu = [(name, op_type) for name, op_type in on_cpu if op_type not in (Q, DQ)] or on_cpu
    segments = (*((True, len(labels)) for labels in partitions), *[(False, len(on_cpu))] * bool(on_cpu))
    if not on_cpu:
        return Placement("compiler", partitions, (), segments)
    traced = _retrace(path, options, set(on_cpu))
    by_name, by_op = ({getattr(node, key): node for node in traced.cpu_nodes} for key in ("label", "op"))
    cpu_nodes = tuple(
        (by_name.get(name) if name else by_op.get(op_type)) or CpuNode(name or op_type, op_type, _NO_REASON)
        for name, op_type in on_cpu
    )
    agrees = (len(traced.partitions), len(traced.cpu_nodes)) == (len(partitions), len(cpu_nodes))
    return Placement("compiler", partitions, cpu_nodes, traced.segments if agrees else segments)


def _operators(nodes: list[tuple[str, str]]) -> tuple[str, ...]:
    return tuple(name or op_type for name, op_type in nodes if op_type not in (Q, DQ))


def _retrace(path: Path, options: Options, on_cpu: set[tuple[str, str]]) -> Placement:
    """The compiler gives neither reasons nor an order, so both come from the model."""

    def why(node: Node) -> str | None:
        if (node.name or "", node.op_type) not in on_cpu:
            return None
        return refusal(node, options) or (_NO_REASON if node.name and op(node) not in (Q, DQ) else None)

    return place(load(path).model, why)


def htp_backend(options: Options) -> Backend:
    if importlib.util.find_spec("onnxruntime_qnn") is None:
        raise HoneError('Qualcomm\'s compiler and emulator are not installed: pip install "onnx-hone[qnn]"')
    chip, libraries = chip_of(options), library_paths(options.custom_ops)
    settings = {"soc_model": chip.soc_model, "architecture": chip.architecture, "libraries": libraries}
    return Backend("Qualcomm's HTP back end", SCRIPT, settings, TIME_LIMIT_SECONDS, _SLOWNESS)


def precompile(backend: Backend, path: Path, out: Path) -> MemoryTraffic | None:
    """The compiler logs a "DDR bandwidth summary" for each partition."""
    writing = dataclasses.replace(backend, settings={**backend.settings, "context": str(out.absolute())})
    with contextlib.closing(Runner(writing)) as runner:
        runner.call(path, "parts", seconds=_ANSWER_SECONDS)
        log = runner.log()
    counts = [re.findall(rf"\b{key}=(\d+)", log) for key in _TRAFFIC]
    return MemoryTraffic(*(sum(map(int, found)) for found in counts)) if all(counts) else None
