"""The launcher covers the driver's params file, and makes the links in /dev."""

import pytest

from integration.lab.components import SYSTEM_PATH
from integration.lab.container import UNUSED_MAJOR
from tests.support import specs
from tests.support.stand_in_driver import GPUS

PARAMS = "/proc/driver/nvidia/params"
BY_PATH = f"/dev/dri/by-path/pci-{GPUS[0].address}-render"
# With no kernel module here, a hook puts a stand-in into the container's /proc.
_STAND_IN = """
pid=$(sed 's/.*"pid": *\\([0-9]*\\).*/\\1/')
exec nsenter --mount --target $pid sh -ec "
    cd $0 2>/dev/null || cd /
    mount -n -t tmpfs stand-in proc/driver
    mkdir proc/driver/nvidia
    printf 'Mobile: 1\\nModifyDeviceFiles: 1\\nDeviceFileUID: 0\\n' >proc/driver/nvidia/params"
"""


@pytest.fixture
def gpu_container(container, own_driver):
    own_driver.write(PARAMS[1:], "ModifyDeviceFiles: 1\n")
    own_driver.write(f"sys/bus/pci/devices/{GPUS[0].address}/drm/renderD128/dev", "")
    (own_driver.root / "dev/dri").mkdir(parents=True)
    container.lab.output("mknod", own_driver.root / "dev/dri/renderD128", "c", UNUSED_MAJOR, 128)
    arguments = ["sh", "-c", _STAND_IN, str(container.rootfs)]
    hook = {"path": "/bin/sh", "args": arguments, "env": [f"PATH={SYSTEM_PATH}"]}
    container.spec["hooks"] = {"createRuntime": [hook]}
    specs.with_gpu_marker(container.spec, GPUS[0].uuid)
    container.set_policy(f'{own_driver.policy}gates.allow-hooks = "/bin/sh"')
    return container


@pytest.fixture(params=["run", "create"])
def words(request, gpu_container):
    """`run` is finished by a hook, and `create` at `start`."""

    def after_start(script):
        gpu_container.start()
        return gpu_container.exec(script)

    return gpu_container.words if request.param == "run" else after_start


def test_the_driver_is_told_to_make_no_nodes(gpu_container, words):
    gpu_container.spec["process"]["user"] = {"uid": 1000, "gid": 1000}
    covered = "Mobile: 1 ModifyDeviceFiles: 0 DeviceFileUID: 0"
    assert " ".join(words(f"cat {PARAMS}")) == covered


def test_a_name_by_path_is_a_link(words):
    script = f"readlink {BY_PATH}; probe open r {BY_PATH}"
    assert words(script) == ["../renderD128", "ENXIO"]


def test_in_a_user_namespace(gpu_container, words):
    specs.with_user_namespace(gpu_container.spec)
    gpu_container.lab.output("chown", "-hR", "100000:100000", gpu_container.rootfs)
    script = f"grep Modify {PARAMS}; test -c {BY_PATH}"
    assert words(script) == ["ModifyDeviceFiles:", "0"]


def test_no_link_is_made_on_a_volume(gpu_container, words):
    volume = gpu_container.bundle / "volume"
    volume.mkdir()
    specs.with_bind(gpu_container.spec, volume, "/dev/dri/by-path", "rbind", "rw")
    assert words(f"grep Modify {PARAMS}") == ["ModifyDeviceFiles:", "0"]
    assert list(volume.iterdir()) == []
