"""The child process that runs ONNX Runtime. It is started by its path, and imports nothing of onnx-hone or onnx."""

import os
import pickle
from typing import Any


def _load(path: str, libraries: list[str]) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    # Packed weights and an arena cost memory, and packing sums in another order when a weight becomes a constant.
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Build machines share their cores.
    for library in libraries:
        options.register_custom_ops_library(library)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=0)


def main() -> None:
    """Answer pickled requests from standard input with (error, result) until it closes."""
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What native code prints must not end up among the answers.
    session: Any = None
    while requests.peek(1):
        verb, *arguments = pickle.load(requests)
        answer: tuple[str | None, Any] = (None, None)
        try:
            if verb == "load":
                session = None
                session = _load(*arguments)
            else:
                names = [output.name for output in session.get_outputs()]
                answer = (None, dict(zip(names, session.run(None, *arguments), strict=True)))
        except Exception as error:
            answer = (str(error) or type(error).__name__, None)
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


if __name__ == "__main__":
    main()
