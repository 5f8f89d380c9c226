import pytest

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    config.addinivalue_line("markers", "release: too slow for `make test`; see `make test-release`")
