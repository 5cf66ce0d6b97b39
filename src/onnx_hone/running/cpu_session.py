"""ONNX Runtime on the CPU. `worker.py` runs this script, so it imports nothing of onnx-hone or onnx."""

from collections.abc import Sequence
from typing import Any

import onnxruntime as ort


class Session:
    def __init__(
        self,
        path: str,
        libraries: Sequence[str] = (),
        optimized: bool = False,
        packs: bool = False,
        arena: bool = False,
    ) -> None:
        options = ort.SessionOptions()
        if not optimized:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # In the order of the file. Else the nodes that watch tensors could all run last, and keep them in memory.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        options.log_severity_level = 4
        # Packed weights cost memory, and packing sums in another order when a weight becomes a constant.
        options.add_session_config_entry("session.disable_prepacking", "0" if packs else "1")
        options.enable_cpu_mem_arena = arena
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Build machines share their cores.
        for library in libraries:
            options.register_custom_ops_library(library)
        self._session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=0)

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, inputs), strict=True))
