"""What this machine has installed does not show in a lab or a guest."""

import subprocess
import sys

import pytest

from integration.lab.components import need_root
from tests.support.programs import PROJECT

LIST_IN_EACH_LAB = """
from integration.lab.lab import open_lab
for shows_software in (False, True):
    with open_lab(shows_software=shows_software) as lab:
        print(*lab.output("ls", "/usr/local/sbin").split())
"""


def test_a_lab_hides_an_engine_and_does_not_remove_it():
    need_root()
    install = "mount -t tmpfs tmpfs /usr/local/sbin; (cd /usr/local/sbin; touch containerd other)"
    command = "unshare", "--mount", "sh", "-ec", f'{install}; exec "$@"', "-"
    listed = subprocess.check_output(
        [*command, sys.executable, "-c", LIST_IN_EACH_LAB], cwd=PROJECT, text=True
    )
    assert listed.splitlines() == ["other", "containerd other"]


@pytest.mark.parametrize("v2_container", ["runc-1.1-systemd"], indirect=True)
def test_the_guest_has_no_unit_of_the_hosts(v2_container):
    units = v2_container.lab.output("ls", "/lib/systemd/system").split()
    assert "basic.target" in units
    assert "apt-daily.timer" not in units  # every Debian has it
