"""Defaults, forced values and GPUs, as a real container sees them."""

import pytest

from tests.support import specs
from tests.support.stand_in_driver import GPUS, MAJOR, VERSION


def test_env_rlimits_mounts_and_tmpfs(container):
    (container.bundle / "shared").mkdir()
    (container.bundle / "shared" / "note").write_text("from-the-host")
    specs.with_env(container.spec, "KEPT=bundle", "FORCED=bundle")
    container.spec["root"]["readonly"] = True
    container.set_policy(f"""
        [defaults]
        env = {{ KEPT = "policy", TZ = "UTC" }}
        rlimits = {{ nofile = 99, nproc = "500:600" }}
        mounts = ["{container.bundle}/shared:/shared:ro"]
        tmpfs = ["/tmp"]
        [force]
        env = {{ FORCED = "policy" }}
    """)
    script = """
        echo $KEPT $TZ $FORCED; ulimit -n; ulimit -Su; ulimit -Hu
        cp /shared/note /tmp; cat /tmp/note; echo; probe open w /shared/note
    """
    expected = "bundle UTC policy 1024 500 600 from-the-host EROFS"
    assert container.words(script) == expected.split()


@pytest.mark.parametrize(("name", "minors"), [("0", [3]), (GPUS[2].uuid, [1]), ("all", [0, 1, 3])])
def test_the_requested_gpus_open_and_no_other(container, driver, name, minors):
    specs.with_gpu_marker(container.spec, name)
    container.set_policy(driver.policy)
    script = f"""
        ls /dev/nvidia[0-9]; probe open rw /dev/nvidiactl /dev/nvidia-uvm
        for minor in 0 1 3; do
            mknod /dev/own$minor c {MAJOR} $minor && probe open rw /dev/own$minor
        done
    """
    assert container.words(script) == [
        *(f"/dev/nvidia{minor}" for minor in minors),
        *("ENXIO", "ENXIO"),
        *("ENXIO" if minor in minors else "EPERM" for minor in (0, 1, 3)),
    ]


def test_nvidia_smi_runs(container, driver):
    specs.with_gpu_marker(container.spec, "1")
    container.set_policy(driver.policy)
    assert container.run("nvidia-smi").stdout == f"stand-in nvidia-smi, driver {VERSION}\n"
