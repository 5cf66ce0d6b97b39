def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--graphs") or 25
        metafunc.parametrize("seed", range(first, first + count))
