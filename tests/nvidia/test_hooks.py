"""The work of NVIDIA's hooks is done for each argument that they take, or else reported."""

import pytest

from tests.support import specs
from tests.support.findings import ids
from tests.support.stand_in_driver import VERSION

pytestmark = pytest.mark.usefixtures("rootfs")


def with_hook(command, spec=None):
    words = command.split()
    hook = {"path": f"/usr/bin/{words[0]}", "args": words}
    return (spec or specs.pod()) | {"hooks": {"createContainer": [hook]}}


@pytest.mark.parametrize(
    ("command", "links"),
    [
        (
            "nvidia-cdi-hook --debug create-symlinks -link a::/x --link=b::/y",
            {"/x": "a", "/y": "b"},
        ),
        ("nvidia-cdi-hook create-symlinks --link a::/x,b::/y", {"/x": "a", "/y": "b"}),
        ("nvidia-ctk --quiet hook create-symlinks --link a::/x,y", {"/x,y": "a"}),
        ("nvidia-cdi-hook chmod --mode 755 --path /dev/dri", {}),
        ("nvidia-cdi-hook noop", {}),
    ],
)
def test_each_form_of_a_command(judge, command, links):
    decision = judge(with_hook(command))
    assert (decision.plan.loader.links, decision.found.warnings) == (links, [])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("future", 'hook "future"'),
        ("update-ldcache --deep", 'flag "deep"'),
        ("create-symlinks --link a:/x", 'link "a:/x"'),
        ("create-symlinks --link a::/dev/../sys/x", "hides the link /sys/x"),
    ],
)
def test_what_is_left_out_is_named(judge, arguments, cause):
    [warning] = judge(with_hook(f"nvidia-cdi-hook {arguments}")).found.warnings
    assert cause in warning.message


def test_a_folder_that_is_bound_whole(judge, driver):
    spec = specs.with_bind(specs.pod(), driver.libraries.parent, "/opt/n", "rbind", "ro")
    folder = f"/opt/n/{driver.libraries.name}"
    decision = judge(with_hook(f"nvidia-cdi-hook update-ldcache --folder {folder}", spec))
    assert decision.plan.loader.libraries["libcuda.so.1"] == f"{folder}/libcuda.so.1"
    assert f"libnvidia-gpucomp.so.{VERSION}" in decision.plan.loader.libraries
    assert (decision.plan.loader.links, ids(decision.found.warnings)) == ({}, [])


@pytest.mark.parametrize("access", ["rw", "ro"])
def test_a_link_on_a_volume_is_a_mount_or_is_reported(judge, driver, tmp_path, access):
    name = f"libcuda.so.{VERSION}"
    (tmp_path / "volume").mkdir()
    spec = specs.with_bind(specs.pod(), tmp_path / "volume", "/opt/n", "rbind", access)
    specs.with_bind(spec, driver.libraries / name, f"/opt/n/{name}", "rbind", "ro")
    links = f"--link {name}::/opt/n/libcuda.so.1 --link libcuda.so.1::/opt/n/libcuda.so"
    decision = judge(with_hook(f"nvidia-cdi-hook create-symlinks {links}", spec))
    sources = {mount["destination"]: mount["source"] for mount in decision.spec["mounts"]}
    if access == "rw":
        assert sources["/opt/n/libcuda.so"] == str(driver.libraries / name)
        assert decision.found.warnings == []
    else:
        assert "/opt/n/libcuda.so" not in sources
        assert ids(decision.found.warnings) == ["nvidia.incomplete"]


@pytest.mark.parametrize(
    ("setting", "volume_at", "is_added"),
    [(1, None, True), (0, None, False), (1, "/dev", False), (1, "/proc/driver", False)],
)
def test_params_is_covered_only_where_that_is_needed_and_stays_in_the_container(
    judge, own_driver, tmp_path, setting, volume_at, is_added
):
    own_driver.write("proc/driver/nvidia/params", f"ModifyDeviceFiles: {setting}\n")
    spec = with_hook("nvidia-cdi-hook disable-device-node-modification")
    if volume_at:
        (tmp_path / "volume").mkdir()
        specs.with_bind(spec, tmp_path / "volume", volume_at, "rbind", "rw")
    created = judge(spec, own_driver.policy)
    assert created.plan.finished_at_start == (["params"] if is_added else [])
    assert not any(created.spec["hooks"].values())
