import pytest

from onnx_hone.running.runner import Runner


@pytest.fixture(scope="module")
def one_worker():
    """Starting ONNX Runtime takes longer than any of these tests, so the runners of a module share one process."""
    idle, close, start = [], Runner.close, Runner._start

    def hand_on(runner):
        if runner._process is None or runner._process.poll() is not None or not runner.backend.unloads:
            return close(runner)
        runner.unload()
        idle.append((runner._process, runner._folder))
        runner._process = None
        return None

    def take_over(runner):
        if not idle or not runner.backend.unloads:
            return start(runner)
        process, runner._folder = idle.pop()
        return process

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "close", hand_on)
        patch.setattr(Runner, "_start", take_over)
        yield
    for process, folder in idle:
        process.kill()
        process.communicate()
        folder.cleanup()
