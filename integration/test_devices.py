"""What a real container can open. Each hole is first shown to be open under the bare runtime."""

import os

import pytest

from integration.lab.components import Missing
from integration.lab.container import UNUSED_MAJOR
from tests.support import specs
from tests.support.wrapper import refusal

DEFAULTS = "/dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/ptmx"


def test_a_stripped_device_is_gone_and_cannot_be_made_again(any_container):
    container = any_container
    specs.with_device(container.spec, "/dev/x", "c", UNUSED_MAJOR, 0)
    script = f"mknod /dev/y c {UNUSED_MAJOR} 0; probe open rw /dev/x /dev/y"
    assert container.words_unwrapped(script) == ["ENXIO", "ENXIO"]
    assert container.words(script) == ["ENOENT", "EPERM"]


def test_allow_all_is_narrowed_to_the_defaults_and_the_allowed(any_container):
    container = any_container
    specs.rules(container.spec)[:] = [specs.ALLOW_ALL]
    for minor in (0, 1):
        specs.with_device(container.spec, f"/dev/x{minor}", "c", UNUSED_MAJOR, minor)
    container.set_policy(f'devices.allow = "c {UNUSED_MAJOR}:1 r"')
    script = f"probe open r /dev/x0 /dev/x1; probe open w /dev/x1 {DEFAULTS}"
    assert container.words(script) == ["ENOENT", "ENXIO", "EPERM", *["ok"] * 6]


def test_refuse_starts_nothing(container):
    specs.with_device(container.spec, "/dev/x", "c", UNUSED_MAJOR, 0)
    container.set_policy('devices.on-violation = "refuse"')
    assert f'devices.allow = ["c {UNUSED_MAJOR}:0"]' in refusal(container.run("echo ran"))
    assert container.status is None


def test_a_bind_of_a_node_is_removed(container):
    (container.bundle / "link").symlink_to(container.host_node("x", 0))
    specs.with_bind(container.spec, container.bundle / "link", "/dev/x")
    specs.rules(container.spec).append(specs.rule("c", UNUSED_MAJOR, None))
    assert container.words_unwrapped("probe open rw /dev/x") == ["ENXIO"]
    assert container.words("probe open rw /dev/x") == ["ENOENT"]


def test_a_bind_of_the_hosts_dev_gives_way_to_the_containers_own(container):
    spec = container.spec
    spec["mounts"] = [
        mount for mount in spec["mounts"] if not mount["destination"].startswith("/dev")
    ]
    specs.with_bind(spec, "/dev", "/dev")
    script = f"stat -c %d /dev; probe open rw {DEFAULTS}"
    filesystem, *opened = container.words(script)
    assert int(filesystem) != os.stat("/dev").st_dev and opened == ["ok"] * 6


def test_a_bind_of_the_hosts_root_shows_none_of_its_terminals(container):
    container.need_rro()
    container.set_policy('gates.allow-system-binds = "/:ro"')
    specs.with_bind(container.spec, "/", "/host", "rbind", "rprivate", "ro")
    terminal = os.openpty()
    script = f"probe open r /host/etc/passwd /host{os.ttyname(terminal[1])}"
    try:
        assert container.words_unwrapped(script) == ["ok", "ok"]
        assert container.words(script) == ["ok", "ENOENT"]
    finally:
        for fd in terminal:
            os.close(fd)


@pytest.mark.parametrize("uid", [0, 1000])
def test_allow_bind_makes_fuse_usable_without_privilege(container, uid):
    if not os.path.exists("/dev/fuse"):
        raise Missing("this kernel has no /dev/fuse")
    specs.with_bind(container.spec, "/dev/fuse", "/dev/fuse")
    container.spec["process"]["user"] = {"uid": uid, "gid": uid}
    container.spec["process"]["capabilities"] = {}
    container.set_policy('devices.allow-bind = "/dev/fuse"')
    assert container.words_unwrapped("probe open rw /dev/fuse") in (["EPERM"], ["EACCES"])
    assert container.words("probe open rw /dev/fuse") == ["ok"]


def test_add_gives_a_device_to_a_user_with_just_that_access(container):
    container.spec["process"]["user"] = {"uid": 1000, "gid": 1000}
    container.set_policy(f'devices.add = "{container.host_node("x", 0)}:/dev/x:r"')
    assert container.words("probe open r /dev/x; probe open w /dev/x") in (
        ["ENXIO", "EPERM"],
        ["ENXIO", "EACCES"],
    )


def test_add_works_in_a_user_namespace(container):
    specs.with_user_namespace(container.spec)
    container.lab.output("chown", "-hR", "100000:100000", container.rootfs)
    container.set_policy(f'devices.add = "{container.host_node("x", 0, 0o666)}:/dev/x"')
    assert container.words("probe open rw /dev/x") == ["ENXIO"]
