"""Qualcomm's compiler and emulator. `running/worker.py` runs this script, so it imports nothing of onnx-hone."""

import functools
from collections.abc import Sequence
from typing import Any

_VERBOSE, _ERRORS = 0, 3


@functools.cache
def _devices() -> list[Any]:
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    return [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]


class Session:
    """A model on the HTP, which is emulated on x86 Linux. With `context`, the precompiled model is written there."""

    def __init__(
        self,
        model: str | bytes,
        soc_model: int,
        architecture: int | None,
        libraries: Sequence[str] = (),
        context: str | None = None,
    ) -> None:
        import onnxruntime as ort
        import onnxruntime_qnn as qnn

        options = ort.SessionOptions()
        options.log_severity_level = _VERBOSE if context else _ERRORS  # Only that log tells of the memory traffic.
        ort.set_default_logger_severity(options.log_severity_level)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if context:
            options.add_session_config_entry("ep.context_enable", "1")
            options.add_session_config_entry("ep.context_file_path", context)
            options.add_session_config_entry("ep.context_embed_mode", "1")
        for library in libraries:
            options.register_custom_ops_library(library)
        provider = {
            "backend_path": qnn.get_qnn_htp_path(),
            "offload_graph_io_quantization": "0",
            "soc_model": str(soc_model),
            **({"htp_arch": str(architecture)} if architecture else {}),
        }
        options.add_provider_for_devices(_devices(), provider)
        self._session = ort.InferenceSession(model, options, enable_fallback=0)

    def parts(self) -> list[tuple[bool, list[tuple[str, str]]]]:
        """For each part of the graph: whether it is on the NPU, and the names and operators of its nodes."""
        return [
            (part.ep_name != "CPUExecutionProvider", [(node.name, node.op_type) for node in part.get_nodes()])
            for part in self._session.get_provider_graph_assignment_info()
        ]

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, inputs), strict=True))
