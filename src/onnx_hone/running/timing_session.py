"""ONNX Runtime on the CPU as users run it, with a clock. `worker.py` runs this script, so it stands alone."""

import bisect
import json
import statistics
import time
from collections import defaultdict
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
        """For each node's name and operator, the median of the runs after the first, since one may be interrupted."""
        events = json.loads(Path(self._session.end_profiling()).read_bytes().decode(errors="replace"), strict=False)
        starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
        totals: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * len(starts))
        for event in events:
            if event["name"].endswith(_KERNEL) and event["args"]["op_name"] not in _HOLD_OTHER_NODES:
                run = bisect.bisect(starts, event["ts"]) - 1
                totals[event["name"].removesuffix(_KERNEL), event["args"]["op_name"]][run] += event["dur"]
        return {node: statistics.median(microseconds[1:]) / 1e6 for node, microseconds in totals.items()}
