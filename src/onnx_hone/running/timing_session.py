"""ONNX Runtime on the CPU as users run it, with a clock. `worker.py` runs this script, so it stands alone."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime as ort

_KERNEL = "_kernel_time"
_HOLD_OTHER_NODES = ("If", "Loop", "Scan")


class Session:
    def __init__(self, path: str, libraries: Sequence[str], threads: int, is_profiled: bool) -> None:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.enable_profiling = is_profiled
        # Threads that went on spinning after a run would slow the other model's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for library in libraries:
            options.register_custom_ops_library(library)
        self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=0)
        self._inputs: dict[str, Any] = {}

    def warm_up(self, inputs: dict[str, Any]) -> None:
        self._inputs = inputs
        self.seconds(1)

    def seconds(self, runs: int) -> float:
        """For one run, in the mean."""
        start = time.perf_counter()
        for _ in range(runs):
            self._session.run(None, self._inputs)
        return (time.perf_counter() - start) / runs

    def seconds_by_node(self) -> dict[tuple[str, str], float]:
        """For each node's name and operator, in the mean over the runs after the first."""
        events = json.loads(Path(self._session.end_profiling()).read_bytes().decode(errors="replace"), strict=False)
        first, *runs = (event for event in events if event["name"] == "model_run")
        totals: Counter[tuple[str, str]] = Counter()
        for event in events:
            is_timed = event["name"].endswith(_KERNEL) and event["ts"] >= first["ts"] + first["dur"]
            if is_timed and event["args"]["op_name"] not in _HOLD_OTHER_NODES:
                totals[event["name"].removesuffix(_KERNEL), event["args"]["op_name"]] += event["dur"]
        return {node: microseconds / 1e6 / len(runs) for node, microseconds in totals.items()}
