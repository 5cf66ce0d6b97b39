"""`pytest --every-rule` fails unless each rule of the catalog has fired in some test, or in the fuzzer."""

import pytest

from onnx_hone.pipeline.catalog import all_rules
from onnx_hone.rewrite.journal import Journal


class RuleCoverage:
    """The names travel in each test's report, so this works across the processes of `-n auto`."""

    def __init__(self):
        self._fired = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        journals, initialize = [], Journal.__init__

        def collecting(journal, *arguments, **keywords):
            initialize(journal, *arguments, **keywords)
            journals.append(journal)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Journal, "__init__", collecting)
            result = yield
        item.user_properties.append(("fired", sorted({step.author.name for j in journals for step in j.steps})))
        return result

    def pytest_runtest_logreport(self, report):
        properties = dict(report.user_properties)
        self._fired.update(properties.get("fired", ()), properties.get("fuzzed", (0, ()))[1])

    def pytest_sessionfinish(self, session):
        if self._idle() and not hasattr(session.config, "workerinput"):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        idle = self._idle()
        line = f"Rules that fired in no test: {', '.join(idle)}" if idle else f"All {len(all_rules())} rules fired."
        terminalreporter.write_line(line, red=bool(idle))

    def _idle(self):
        return [rule.name for rule in all_rules() if rule.name not in self._fired]
