"""Where the driver's files go when the bundle has mounts of its own, and what is then reported."""

import pytest

from tests.support import specs
from tests.support.findings import ids
from tests.support.stand_in_driver import MULTIARCH, VERSION

STAGE = "/usr/lib/.host-nvidia"
ICD = "/etc/vulkan/icd.d/nvidia_icd.json"
pytestmark = pytest.mark.usefixtures("rootfs")


@pytest.fixture
def spec():
    return specs.with_gpu_marker(specs.pod(), "0")


@pytest.fixture
def volume(tmp_path):
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.mark.parametrize("directory", ["/opt", f"/{MULTIARCH}", "/lib"])
def test_one_library_bound_by_hand_is_used_and_the_rest_is_added(judge, driver, spec, directory):
    theirs = f"{directory}/libcuda.so.{VERSION}"
    specs.with_bind(spec, driver.libraries / f"libcuda.so.{VERSION}", theirs)
    decision = judge(spec, driver.policy)
    mounted, links = specs.destinations(decision.spec), decision.plan.loader.links
    assert {f"{STAGE}/libnvidia-ml.so.{VERSION}", f"{STAGE}/usr/bin/nvidia-smi"} < set(mounted)
    assert [path for path in mounted if "libcuda" in path] == [theirs]
    assert links["/usr/lib/libcuda.so.1"] == theirs
    assert f"/usr/lib/libcuda.so.{VERSION}" not in links


def test_another_file_under_a_librarys_name_is_not_taken_for_it(judge, driver, spec):
    specs.with_bind(spec, "/etc/passwd", f"/opt/libcuda.so.{VERSION}")
    assert f"{STAGE}/libcuda.so.{VERSION}" in specs.destinations(judge(spec, driver.policy).spec)


@pytest.mark.parametrize(
    ("covered", "bound"),
    [
        ("/usr/bin", "/usr/bin/nvidia-smi"),
        ("/bin", "/usr/bin/nvidia-smi"),
        ("/usr", "/usr/lib/host-nvidia/libcuda.so.1"),
    ],
)
def test_a_file_is_bound_where_a_mount_would_hide_a_link(
    judge, driver, spec, volume, covered, bound
):
    by_policy = judge(spec, f'{driver.policy}defaults.tmpfs = "{covered}"')
    by_bundle = judge(specs.with_bind(spec, volume, covered, "rbind", "rw"), driver.policy)
    for decision in (by_policy, by_bundle):
        assert bound in specs.destinations(decision.spec) and not decision.found.warnings


@pytest.mark.parametrize(
    ("covered", "stage"),
    [([], STAGE), (["/usr/lib"], "/usr/.host-nvidia"), (["/usr"], "/etc/.host-nvidia")],
)
def test_the_tmpfs_is_never_on_a_volume(judge, own_driver, spec, volume, covered, stage):
    own_driver.add_graphics()
    for path in covered:
        specs.with_bind(spec, volume, path, "rbind", "ro")
    decision = judge(spec, own_driver.policy)
    mounted = specs.destinations(decision.spec)
    assert [path for path in mounted if path.endswith("/.host-nvidia")] == [stage]
    assert decision.plan.loader.links[ICD] == stage + ICD


def test_without_room_for_the_tmpfs_each_file_is_bound_at_its_path(judge, own_driver, spec, volume):
    own_driver.add_graphics()
    for path in ("/usr", "/etc"):
        specs.with_bind(spec, volume, path, "rbind", "rw")
    mounted = specs.destinations(judge(spec, own_driver.policy).spec)
    assert {ICD, f"/lib/firmware/nvidia/{VERSION}/gsp_ga10x.bin"} < set(mounted)
    assert not any(".host-nvidia" in path for path in mounted)


def test_what_a_read_only_volume_has_no_room_for_is_reported(judge, driver, spec, volume):
    decision = judge(specs.with_bind(spec, volume, "/usr/bin", "rbind", "ro"), driver.policy)
    [warning] = decision.found.warnings
    assert warning.rule_id == "nvidia.incomplete" and "/usr/bin/nvidia-smi" in warning.message


def test_what_the_host_lacks_is_reported_to_those_who_would_get_it(judge, own_driver, spec):
    (own_driver.root / "usr/bin/nvidia-smi").unlink()
    [warning] = judge(spec, own_driver.policy).found.warnings
    assert warning.rule_id == "nvidia.incomplete" and "has no nvidia-smi;" in warning.message
    only_compute = 'nvidia.supported-driver-capabilities = "compute"'
    assert ids(judge(spec, own_driver.policy + only_compute).found.warnings) == []


@pytest.mark.parametrize("access", ["rw", "ro"])
def test_the_egl_profile_under_a_volume_is_mounted_or_reported(
    judge, own_driver, spec, volume, access
):
    own_driver.add_graphics()
    decision = judge(
        specs.with_bind(spec, volume, "/etc/nvidia", "rbind", access), own_driver.policy
    )
    is_mounted = any("10-container.conf" in path for path in specs.destinations(decision.spec))
    assert (is_mounted, not decision.found.warnings) == (access == "rw", access == "rw")
