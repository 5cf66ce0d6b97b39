"""Write bytes and tensors to a file, with few of them in memory at a time."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeGuard

import numpy as np
from onnx_ir import TensorProtocol

from onnx_hone.graph.tensors import ComputedTensor, FileTensor
from onnx_hone.io.framing import Part

_MOST_AHEAD = 3
_LARGEST_AHEAD = 12 << 20


def write_parts(parts: Sequence[Part], path: Path) -> Path:
    """While this thread waits for the file, a second one computes the next weights."""
    with path.open("wb") as file, ThreadPoolExecutor(1) as worker:
        jobs = (worker.submit(_contents, part) for part in parts if _is_computed_ahead(part))
        ahead = deque(itertools.islice(jobs, _MOST_AHEAD))
        for part in parts:
            if isinstance(part, bytes):
                file.write(part)
            elif isinstance(part, FileTensor):
                part.tofile(file)
            elif _is_computed_ahead(part):
                file.write(ahead.popleft().result())
                ahead.extend(itertools.islice(jobs, 1))
            else:
                file.write(_contents(part))
    return path


def _is_computed_ahead(part: Part) -> TypeGuard[ComputedTensor]:
    return isinstance(part, ComputedTensor) and part.nbytes <= _LARGEST_AHEAD


def _contents(tensor: TensorProtocol) -> bytes | memoryview:
    return tensor.tobytes() if tensor.dtype.bitwidth % 8 else np.ascontiguousarray(tensor.numpy()).view(np.uint8).data
