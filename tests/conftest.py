import functools
import gc
import os
from collections import defaultdict

import pytest

from onnx_hone.rewrite.journal import Journal
from onnx_hone.running.runner import Runner
from tests.rule_coverage import RuleCoverage

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--corpus", metavar="FOLDER", help="also check every .onnx model in this folder")
    parser.addoption("--graphs", type=int, metavar="N", help="how many random graphs each fuzzer builds")
    parser.addoption("--first-seed", type=int, default=0, metavar="N", help="where the fuzzers start")
    parser.addoption("--every-rule", action="store_true", help="fail unless each rule fires in some test")
    parser.addoption("--real", action="store_true", help="also run the slow checks on real models and back ends")


def pytest_configure(config):
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # For the processes that start from here on. They fill the cores.
    config.addinivalue_line("markers", "real: needs downloads, a back end or gigabytes; runs with --real")
    if config.getoption("--every-rule"):
        config.pluginmanager.register(RuleCoverage())


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real"):
        items[:] = [item for item in items if not item.get_closest_marker("real")]


def pytest_collection_finish():
    """A search for a goal collects garbage after each trial, and would walk all the suite's modules and cases."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def rule_errors():
    """What built-in rules have raised. A user gets only a warning for that, which a test could overlook."""
    errors, note_failure = [], Journal.note_failure

    def noting(journal, rule, node, error):
        if rule.function.__module__.startswith("onnx_hone."):
            errors.append(error)
        note_failure(journal, rule, node, error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "note_failure", noting)
        yield errors


@pytest.fixture(autouse=True)
def no_built_in_rule_raises(rule_errors):
    yield
    errors, rule_errors[:] = rule_errors[:], []
    if errors:
        raise AssertionError("a built-in rule raised an exception") from errors[0]


@pytest.fixture(scope="session", autouse=True)
def shared_workers():
    """Starting ONNX Runtime takes longer than most tests, so a runner hands its process on to the next of its kind."""
    idle, close, start = defaultdict(list), Runner.close, Runner._start

    @functools.wraps(close)
    def hand_on(runner):
        if runner._process is None or runner._process.poll() is not None or not runner.backend.unloads:
            return close(runner)
        runner.unload()
        if runner._process is not None:
            idle[runner.backend.script].append((runner._process, runner._folder))
        runner._process = None
        return None

    def take_over(runner):
        if not idle[runner.backend.script]:
            return start(runner)
        process, runner._folder = idle[runner.backend.script].pop()
        return process

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "close", hand_on)
        patch.setattr(Runner, "_start", take_over)
        yield
    for process, folder in (worker for workers in idle.values() for worker in workers):
        process.kill()
        process.communicate()
        folder.cleanup()
