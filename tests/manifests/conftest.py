import pytest

from ociwrap.cli.checking import Checker


@pytest.fixture
def check(load, tmp_path):
    """Judges a manifest's text, and returns the reports of all its workloads and faults."""

    def check(text, policy="", name="pods.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        groups = Checker(load(policy)).check(str(tmp_path / name))
        return [report for reports in groups for report in reports]

    return check
