"""Load a model in Qualcomm's compiler. It is run as a script, because the compiler can take its process down.

python worker.py MODEL ANSWER SOC_MODEL ARCHITECTURE [CUSTOM_OPS ...]
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


@functools.cache
def _devices() -> list[Any]:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


def htp_session(model: str | bytes, soc_model: int, architecture: int, custom_ops: Sequence[str] = ()) -> Any:
    """A session on the HTP, which is emulated on x86 Linux."""
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for library in custom_ops:
        options.register_custom_ops_library(library)
    provider = {
        "backend_path": qnn.get_qnn_htp_path(),
        "offload_graph_io_quantization": "0",
        "soc_model": str(soc_model),
        "htp_arch": str(architecture),
    }
    options.add_provider_for_devices(_devices(), provider)
    return ort.InferenceSession(model, options, enable_fallback=0)


def parts(session: Any) -> list[tuple[bool, list[tuple[str, str]]]]:
    """For each part of the graph: whether it is on the NPU, and the names and operators of its nodes."""
    return [
        (part.ep_name != "CPUExecutionProvider", [(node.name, node.op_type) for node in part.get_nodes()])
        for part in session.get_provider_graph_assignment_info()
    ]


def main(model: str, answer: str, soc_model: str, architecture: str, *custom_ops: str) -> None:
    result: dict[str, Any]
    try:
        result = {"parts": parts(htp_session(model, int(soc_model), int(architecture), custom_ops))}
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        result = {"error": str(error)}
    Path(answer).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
