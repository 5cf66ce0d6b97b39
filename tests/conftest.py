import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--corpus", metavar="FOLDER", help="also check every .onnx model in this folder")
    parser.addoption("--graphs", type=int, metavar="N", help="how many random graphs each fuzzer builds")
    parser.addoption("--first-seed", type=int, default=0, metavar="N", help="where the fuzzers start")
    parser.addoption("--real", action="store_true", help="also run the slow checks on real models and back ends")


def pytest_configure(config):
    config.addinivalue_line("markers", "real: needs downloads, a back end or gigabytes; runs with --real")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--real"):
        items[:] = [item for item in items if not item.get_closest_marker("real")]
