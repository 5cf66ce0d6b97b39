import contextlib

import pytest

from onnx_hone.options import Options
from onnx_hone.running.runner import Runner
from onnx_hone.targets.webgpu.browser import browser_backend


@pytest.fixture(scope="module")
def browser():
    with contextlib.closing(Runner(browser_backend(Options()))) as runner:
        yield runner
