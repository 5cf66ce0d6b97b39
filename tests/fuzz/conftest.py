from tests.fuzz.campaign import Tally


def pytest_terminal_summary(terminalreporter):
    """Add up the batches, which may have run in several processes."""
    tally = Tally()
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        graphs, fired = dict(getattr(report, "user_properties", ())).get("fuzzed", (0, {}))
        tally.graphs += graphs
        tally.fired.update(fired)
    if tally.graphs:
        terminalreporter.write_line(f"Fuzzed {tally}")
