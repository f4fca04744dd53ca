from crossgemm.backends.startup import start_triton

start_triton()


def pytest_ignore_collect(collection_path, config):
    """On a GPU the suite takes many minutes, so a plain `pytest` leaves it out."""
    return None if config.getoption("benchmark_only") else True
