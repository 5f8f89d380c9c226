"""Device nodes of the stand-in driver and of CDI files, in real containers."""

import stat

import pytest

from integration.lab.container import UNUSED_MAJOR
from tests.support import cdi_files, specs
from tests.support.stand_in_driver import (
    CAPS_MAJOR,
    CUDA_VERSION,
    GPUS,
    MAJOR,
    MIGS,
    StandInDriver,
    capability_minors,
)
from tests.support.wrapper import refusal


def test_a_mig_device_opens_and_its_sibling_does_not(container, own_driver):
    own_driver.split_last_gpu()
    specs.with_gpu_marker(container.spec, MIGS[0][0])
    container.set_policy(own_driver.policy)
    script = f"""
        mknod /dev/sibling c {CAPS_MAJOR} {capability_minors(MIGS[1][1])[1]}
        probe open r /dev/nvidia{GPUS[2].minor} /dev/nvidia-caps/* /dev/sibling
    """
    assert container.words(script) == ["ENXIO", "ENXIO", "ENXIO", "EPERM"]


def test_missing_host_nodes_are_made_which_a_user_namespace_needs(container, own_driver):
    dev_root = f"/run/{container.id}"
    container.lab.output("mkdir", dev_root)
    specs.with_user_namespace(specs.with_gpu_marker(container.spec, "0"))
    container.lab.output("chown", "-hR", "100000:100000", container.rootfs)
    container.set_policy(
        own_driver.policy.replace(f'dev-root = "{own_driver.root}"', f'dev-root = "{dev_root}"')
    )
    script = "probe open rw /dev/nvidia3 /dev/nvidia-uvm; probe cuda; stat -c %u /etc/ld.so.cache"
    assert container.words(script)[::2] == ["ENXIO", "libcuda.so.1", "version", "0"]
    node = container.lab.output("stat", "-Lc", "%f %Hr:%Lr", f"{dev_root}/dev/char/{MAJOR}:3")
    assert node.split() == [f"{stat.S_IFCHR | 0o666:x}", f"{MAJOR}:3"]


def test_extras_and_graphics_files(container, own_driver):
    own_driver.add_graphics()
    (own_driver.root / "dev").mkdir()
    container.lab.output("mknod", own_driver.root / "dev/gdrdrv", "c", UNUSED_MAJOR, 0)
    specs.with_env(specs.with_gpu_marker(container.spec, "0"), "NVIDIA_GDRCOPY=enabled")
    script = "probe open rw /dev/gdrdrv; cat /etc/vulkan/icd.d/*.json /run/nvidia-persistenced/*"
    container.set_policy(own_driver.policy)
    assert container.words(script) == ["ENOENT", "stand-in", "stand-in"]
    container.set_policy(own_driver.policy + 'nvidia.allow-extras = "gdrcopy"')
    assert container.words(script) == ["ENXIO", "stand-in", "stand-in"]


def test_a_namespaces_gpus_are_free_again_once_its_container_has_exited(container, driver):
    container.spec["annotations"] = specs.pod(namespace=container.id)["annotations"]
    container.set_policy(driver.policy + "nvidia.max-gpus-per-namespace = 1")
    specs.with_gpu_marker(container.spec, "0")
    container.start()
    container.spec["mounts"].pop()
    specs.with_gpu_marker(container.spec, "1")
    first, container.id = container.id, f"{container.id}-second"
    container.spec["linux"]["cgroupsPath"] += "-second"
    assert "[nvidia.too-many]" in refusal(container.run("true"))
    container.call("kill", first, "KILL").check_returncode()
    container.lab.wait_for("its end", lambda: '"stopped"' in container.call("state", first).stdout)
    assert container.words("ls /dev/nvidia?") == ["/dev/nvidia0"]
    container.call("delete", first).check_returncode()


def test_another_vendors_cdi_device(container):
    (container.bundle / "note").write_text("mounted")
    hook = {
        "hookName": "createRuntime",
        "path": "/bin/sh",
        "args": ["sh", "-c", "env >$0", f"{container.bundle}/env"],
    }
    node = {
        "path": "/dev/card",
        "hostPath": str(container.host_node("card", 0)),
        "permissions": "r",
    }
    mount = {"hostPath": f"{container.bundle}/note", "containerPath": "/note", "options": ["bind"]}
    edits = {
        "env": ["CARD=1"],
        "deviceNodes": [node],
        "mounts": [mount],
        "hooks": [hook],
        "additionalGids": [44],
    }
    cdi_files.write(container.bundle / "cdi/card.yaml", cdi_files.document(edits))
    specs.with_env(container.spec, "SECRET=image")
    container.spec["process"]["user"] = {"uid": 1000, "gid": 1000}
    container.set_policy(
        f'cdi.spec-dirs = "{container.bundle}/cdi"\ndevices.add = "{cdi_files.KIND}=a"'
    )
    container.start()
    script = "probe open r /dev/card; probe open w /dev/card; echo $CARD; id -G; cat /note"
    assert container.exec_as_containerd(script) == ["ENXIO", "EPERM", "1", "1000", "44", "mounted"]
    assert "SECRET" not in (container.bundle / "env").read_text()


def test_gpus_and_added_devices_survive_a_daemon_reload(v2_container):
    container = v2_container
    driver = StandInDriver(container.bundle / "driver")
    added = container.host_node("added", 7)
    specs.with_gpu_marker(container.spec, GPUS[0].uuid)
    container.set_policy(f'{driver.policy}devices.add = "{added}:/dev/added"')
    container.start()
    container.lab.output("systemctl", "daemon-reload")
    script = f"""
        mknod /dev/other c {MAJOR} 0
        probe open rw /dev/nvidia3 /dev/nvidiactl /dev/added /dev/other
        probe cuda
    """
    opened = container.exec(script)
    assert (opened[:4], opened[-1]) == (["ENXIO", "ENXIO", "ENXIO", "EPERM"], str(CUDA_VERSION))


@pytest.mark.parametrize("v2_container", ["runc-1.1-systemd"], indirect=True)
def test_the_control_without_a_link_runc_loses_the_device(v2_container):
    container = v2_container
    specs.with_device(container.spec, "/dev/x", "c", UNUSED_MAJOR, 99)
    container.set_policy('mode = "off"')
    container.start()
    container.lab.output("systemctl", "daemon-reload")
    assert container.exec("probe open rw /dev/x") == ["EPERM"]
