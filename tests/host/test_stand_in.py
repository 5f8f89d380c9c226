"""A test of a step must give the same result on any machine."""

import os
import sys

import pytest

from ociwrap.host.machine import Machine


@pytest.mark.parametrize(
    "real", [sys.executable, "/dev/urandom", "/proc/self/status", "/sys/module"]
)
def test_the_stand_in_does_not_fall_through_to_this_machine(stand_in_host, tmp_path, real):
    (tmp_path / "link").symlink_to(real)
    host, climbing = stand_in_host(), f"{tmp_path}/{os.path.relpath(real, tmp_path)}"
    for path in (real, f"{tmp_path}/link", climbing):
        assert Machine("/").stat(path)
        assert (host.stat(path), host.real_path(path), host.read_bytes(path)) == (None, None, None)
        assert (host.list_directory(path), host.filesystem_size(path)) == ([], None)


def test_the_tests_own_files_are_real_and_may_link_to_a_stand_in(stand_in_host, tmp_path):
    (tmp_path / "file").write_text("text")
    (tmp_path / "link").symlink_to("/dev/vdq")
    assert stand_in_host().read_text(f"{tmp_path}/file") == "text"
    assert stand_in_host().device(f"{tmp_path}/link").numbers == "b 254:32"
