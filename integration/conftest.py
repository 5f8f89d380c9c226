import fcntl
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

import pytest

from integration.groups import Shared, group_of, place_in_queue
from integration.lab.cluster import Cluster
from integration.lab.components import BUILD, RUNTIMES, Missing, need, need_root
from integration.lab.container import Container
from integration.lab.containerd import Containerd
from integration.lab.guest import open_guest
from integration.lab.images import build_rootfs
from integration.lab.lab import open_lab
from integration.lab.node import Node
from integration.setups import GUEST_SETUPS, SETUPS, V1_SETUPS
from tests.support.programs import PROJECT
from tests.support.stand_in_driver import StandInDriver

SHARED = Shared()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """xdist reads the marks in its own hook, and pytest's hook changes the order."""
    for item in items:
        if group := group_of(item):
            item.add_marker(pytest.mark.xdist_group(group))
    yield
    items.sort(key=place_in_queue)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        if not nextitem or group_of(nextitem) != group_of(item):
            SHARED.close()


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    """After an interrupt."""
    SHARED.close()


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
        yield cache(lambda layout: stack.enter_context(open_lab(layout)))


@pytest.fixture(scope="session")
def rootfs(tmp_path_factory):
    return build_rootfs(tmp_path_factory.mktemp("image") / "rootfs")


@pytest.fixture(scope="session")
def driver(labs):
    return StandInDriver(labs("host").work / "driver")


@pytest.fixture
def own_driver(container):
    return StandInDriver(container.bundle / "driver")


def parameter(setup):
    """Unless a test names its own, `make test` runs one of the guest's set-ups."""
    if setup in GUEST_SETUPS and setup != "runc-1.1-systemd":
        return pytest.param(setup, marks=pytest.mark.release)
    return setup


def containers(name, setups):
    @pytest.fixture(name=name, params=[parameter(setup) for setup in setups])
    def fixture(request, labs, rootfs):
        runtime, machine, *systemd = (SETUPS | GUEST_SETUPS)[request.param]
        if machine == "guest":
            lab = SHARED.get("guest", lambda stack: stack.enter_context(open_guest()))
        else:
            lab = labs(machine)
        container = Container(lab, need(RUNTIMES[runtime]), rootfs, *systemd)
        yield container
        container.call("delete", "--force", container.id)

    return fixture


container = containers("container", list(SETUPS))
v1_container = containers("v1_container", V1_SETUPS)
v2_container = containers("v2_container", list(GUEST_SETUPS))
# Wherever there are controllers, and anywhere at all.
limited_container = containers("limited_container", [*V1_SETUPS, *GUEST_SETUPS])
any_container = containers("any_container", [*SETUPS, *(n for n in GUEST_SETUPS if "systemd" in n)])


@pytest.fixture
def containerd(rootfs):
    return SHARED.get(
        "containerd", lambda stack: Containerd(stack.enter_context(open_lab()), rootfs)
    )


@pytest.fixture
def cluster(containerd):
    return SHARED.get("cluster", lambda _: Cluster(containerd))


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
    """The archive and its image. The first worker that needs them builds them for all."""
    need_root()
    need(BUILD / "bundled")
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        directory = directory.parent
    with (directory / "built").open("a+") as paths:
        fcntl.flock(paths, fcntl.LOCK_EX)
        if not os.path.getsize(paths.name):
            command = sys.executable, "-m", "release.archive", directory / "dist"
            paths.write(subprocess.check_output(command, cwd=PROJECT, text=True))
        paths.seek(0)
        return paths.read().split()[-2:]


@pytest.fixture(scope="session")
def released():
    """The last release."""
    if (BUILD / "released/no-history").exists():
        pytest.skip("this copy of the source lacks the last release's commit")
    return need(BUILD / "released/venv/bin/ociwrap")
