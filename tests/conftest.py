import gc

import pytest

from onnx_hone.rewrite.journal import Journal
from tests.rule_coverage import RuleCoverage

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--corpus", metavar="FOLDER", help="also check every .onnx model in this folder")
    parser.addoption("--graphs", type=int, metavar="N", help="how many random graphs each fuzzer builds")
    parser.addoption("--first-seed", type=int, default=0, metavar="N", help="where the fuzzers start")
    parser.addoption("--every-rule", action="store_true", help="fail unless each rule fires in some test")
    parser.addoption("--real", action="store_true", help="also run the slow checks on real models and back ends")


def pytest_configure(config):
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
