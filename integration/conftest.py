import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

import pytest

from integration.lab.cgroups import hierarchies
from integration.lab.cluster import Cluster
from integration.lab.components import BUILD, RUNTIMES, Missing, need, need_root
from integration.lab.container import Container
from integration.lab.containerd import Containerd
from integration.lab.guest import open_guest
from integration.lab.images import build_rootfs
from integration.lab.lab import open_lab
from integration.lab.node import Node
from tests.support.programs import PROJECT
from tests.support.stand_in_driver import StandInDriver

# Debian has runc 1.1 and crun 1.8. conda-forge and Debian's unstable have the current ones.
SETUPS = {
    "runc-1.1": ("debian-runc", "host"),
    "runc-new": ("conda-runc", "host"),
    "crun-1.8": ("debian-crun", "pure"),
    "runc-1.1-v2": ("debian-runc", "v2"),
}
HAS_V1 = any(hierarchy.type == "cgroup" for hierarchy in hierarchies())
if HAS_V1:
    SETUPS["crun-new"] = ("conda-crun", "pure")  # built without the v2 device program
V1_SETUPS = [name for name, (_, layout) in SETUPS.items() if layout != "v2" and HAS_V1]
# In the virtual machine, where a container takes seconds.
GUEST_SETUPS = {
    "runc-1.1-systemd": ("debian-runc", "guest", True),
    "crun-1.8-systemd": ("debian-crun", "guest", True),
    "crun-new-systemd": ("unstable-crun", "guest", True),
    "runc-new-guest": ("conda-runc", "guest", False),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one worker."""
    for item in items:
        shared = {
            "containerd",
            "crio",
            "full_cluster",
            "gpu_node",
            "docker",
            "podman",
            "sanitized",
            "checkout",
            "built",
        }.intersection(item.fixturenames)
        shared |= {"guest" for name in GUEST_SETUPS if name in item.name}
        if shared:
            item.add_marker(pytest.mark.xdist_group(min(shared)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing) and not os.environ.get("CI"):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, f"Skipped: {call.excinfo.value}")
    return report


@pytest.fixture(scope="session")
def labs():
    with ExitStack() as stack:
        yield cache(
            lambda name: stack.enter_context(open_guest() if name == "guest" else open_lab(name))
        )


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    return build_rootfs(tmp_path_factory.mktemp("image") / "rootfs")


@pytest.fixture(scope="session")
def driver(labs):
    return StandInDriver(labs("host").work / "driver")


@pytest.fixture
def own_driver(container):
    return StandInDriver(container.bundle / "driver")


def containers(name, setups):
    @pytest.fixture(name=name, params=setups)
    def fixture(request, labs, rootfs):
        runtime, machine, *systemd = (SETUPS | GUEST_SETUPS)[request.param]
        container = Container(labs(machine), need(RUNTIMES[runtime]), rootfs, *systemd)
        yield container
        container.call("delete", "--force", container.id)

    return fixture


container = containers("container", list(SETUPS))
v1_container = containers("v1_container", V1_SETUPS)
v2_container = containers("v2_container", list(GUEST_SETUPS))
# Wherever there are controllers, and anywhere at all.
limited_container = containers("limited_container", [*V1_SETUPS, *GUEST_SETUPS])
any_container = containers("any_container", [*SETUPS, *(n for n in GUEST_SETUPS if "systemd" in n)])


@pytest.fixture(scope="session")
def containerd(rootfs):
    with open_lab() as lab:
        yield Containerd(lab, rootfs)


@pytest.fixture(scope="session")
def cluster(containerd):
    return Cluster(containerd)


@pytest.fixture
def node_policy(containerd):
    """/etc/ociwrap/policy.toml, as containerd's lab sees it."""
    path = containerd.lab.etc / "policy.toml"
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def node(request):
    """With containerd 2, unless a test names another version."""
    with open_lab() as lab:
        yield Node(lab, getattr(request, "param", "2"))


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The archive and its image."""
    need_root()
    need(BUILD / "bundled")
    command = sys.executable, "-m", "release.archive", tmp_path_factory.mktemp("dist")
    return subprocess.check_output(command, cwd=PROJECT, text=True).split()[-2:]


@pytest.fixture(scope="session")
def released():
    """The last release."""
    if (BUILD / "released/no-history").exists():
        pytest.skip("this copy of the source lacks the last release's commit")
    return need(BUILD / "released/venv/bin/ociwrap")
