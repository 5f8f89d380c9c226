"""The search for an image's own libraries, at its edges. integration/ compares it with ldconfig."""

import platform

import pytest

from ociwrap.host.ld_cache import entries_of, refreshed, with_libraries
from tests.support import specs
from tests.support.stand_in_driver import compile_library

MACHINE = platform.machine()


@pytest.fixture
def search(judge, driver, rootfs):
    def search(conf, spec=None):
        (rootfs / "etc").mkdir(exist_ok=True)
        (rootfs / "etc/ld.so.conf").write_bytes(conf)
        decision = judge(specs.with_gpu_marker(spec or specs.pod(), "0"), driver.policy)
        assert decision.found.violations == []
        return decision.plan.loader

    return search


def add(directory, name="libown.so.1"):
    return compile_library("int unused;", directory / name, "libown.so.1")


@pytest.mark.parametrize(
    "line",
    [
        b"include /etc/ld.so.conf ld.so.c*",
        b"include /*/*/*/*/*/*",
        b"include",
        b"/a\0b",
        b"/\xff\xfe",
        b"/" + b"x" * 5000,
        b"/etc/ld.so.conf",
        b"relative",
    ],
    ids=lambda line: ascii(line[:20]),
)
def test_an_odd_line_does_not_hide_the_next(search, rootfs, line):
    add(rootfs / "opt")
    assert search(line + b"\n\t/opt/ # ours\n").own_libraries == {"libown.so.1": "/opt/libown.so.1"}


@pytest.mark.parametrize("link", ["opt", "opt/libown.so.1"])
@pytest.mark.parametrize("climb", ["", "../" * 30])
def test_no_link_leads_to_a_library_of_the_host(search, rootfs, tmp_path, link, climb):
    outside = add(tmp_path / "outside")
    (rootfs / link).parent.mkdir(exist_ok=True)
    (rootfs / link).symlink_to(f"{climb}{outside if '.so' in link else outside.parent}")
    assert search(b"/opt").own_libraries == {}


def test_another_architectures_library_is_passed_over(search, rootfs):
    foreign = add(rootfs / "cross")
    data = foreign.read_bytes()
    foreign.write_bytes(data[:18] + (243).to_bytes(2, "little") + data[20:])  # RISC-V
    add(rootfs / "opt")
    assert search(b"/cross\n/opt").own_libraries == {"libown.so.1": "/opt/libown.so.1"}


def test_a_library_and_a_list_that_are_mounted_singly(search, tmp_path):
    (tmp_path / "own.conf").write_text("/opt\n")
    spec = specs.with_bind(specs.pod(), tmp_path / "own.conf", "/etc/ld.so.conf.d/own.conf")
    specs.with_bind(spec, add(tmp_path / "host", "libown.so.1.2"), "/opt/libown.so.1.2")
    plan = search(b"include ld.so.conf.d/*.conf", spec)
    assert plan.own_libraries == {"libown.so.1": "/opt/libown.so.1"}
    assert plan.own_links == {"/opt/libown.so.1": "libown.so.1.2"}


@pytest.mark.parametrize(("other", "is_newer"), [("1.10", True), ("1.1", False)])
def test_a_cached_link_moves_only_to_a_newer_file(search, rootfs, other, is_newer):
    add(rootfs / "opt", "libown.so.1.2")
    add(rootfs / "opt", f"libown.so.{other}")
    (rootfs / "etc").mkdir(exist_ok=True)
    cache = with_libraries(b"", {"libown.so.1": "/opt/libown.so.1"}, MACHINE)
    (rootfs / "etc/ld.so.cache").write_bytes(cache)
    plan = search(b"/opt")
    assert (plan.own_libraries, plan.vanished) == ({}, [])
    assert plan.own_links == ({"/opt/libown.so.1": "libown.so.1.10"} if is_newer else {})


def test_a_link_that_reaches_the_file_another_way_is_left(search, rootfs):
    compile_library("int unused;", rootfs / "opt/libown7.so.1.0", "libown7.so.1")
    add(rootfs / "opt", "libown7.so.1.0").with_name("libown.so.1").unlink()
    (rootfs / "opt/libown.so.1").symlink_to("libown7.so.1")
    assert search(b"/opt").own_links == {}


@pytest.mark.parametrize(("options", "is_found"), [([], False), (["tmpcopyup"], True)])
def test_a_tmpfs_hides_a_library_unless_it_copies_it(search, rootfs, options, is_found):
    add(rootfs / "opt")
    spec = specs.pod()
    tmpfs = {"destination": "/opt", "type": "tmpfs", "source": "tmpfs", "options": options}
    spec["mounts"].append(tmpfs)
    assert ("libown.so.1" in search(b"/opt", spec).own_libraries) == is_found


def test_a_cache_does_not_grow_as_a_volume_comes_and_goes():
    first = with_libraries(b"", {"libown.so.1": "/opt/libown.so.1"}, MACHINE)
    added = {"libown.so.1": "/volume/libown.so.1"}
    with_volume = refreshed(first, added, [], MACHINE)
    without = refreshed(with_volume, {}, [*added.values()], MACHINE)
    assert entries_of(without, MACHINE) == entries_of(first, MACHINE)
    assert refreshed(without, added, [], MACHINE) == with_volume
