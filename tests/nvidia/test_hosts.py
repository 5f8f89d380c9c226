"""Hosts that keep the driver elsewhere, and those whose GPU only a CDI file gives."""

import platform
import shutil

import pytest

from ociwrap.doctor.devices import check_driver, check_drivers
from ociwrap.host.machine import Machine
from ociwrap.nvidia import installation
from tests.support import cdi_files, specs, stand_in_host
from tests.support.findings import everything, ids
from tests.support.programs import compile_c
from tests.support.stand_in_driver import (
    BY_VARIABLE,
    MULTIARCH,
    VERSION,
    StandInDriver,
    compile_library,
)

pytestmark = pytest.mark.usefixtures("rootfs")


def sources(judge, policy):
    decision = judge(specs.with_gpu_marker(specs.plain(), "0"), policy)
    assert [found.message for found in decision.found.violations + decision.found.warnings] == []
    return {mount["source"] for mount in decision.spec["mounts"]}, decision.plan.loader.links


@pytest.fixture
def roots_below(monkeypatch, tmp_path):
    """Moves the usual roots into the test's directory. Returns the policy that leaves them be."""
    roots = tuple(f"{tmp_path}/host{root}".rstrip("/") for root in installation.ROOTS)
    monkeypatch.setattr(installation, "ROOTS", roots)
    return f'nvidia.proc-root = "{tmp_path}/host"\nnvidia.dev-root = "{tmp_path}/host"\n'


@pytest.mark.parametrize(
    ("libraries", "programs"),
    [
        ("home/kubernetes/bin/nvidia/lib64", "home/kubernetes/bin/nvidia/bin"),
        ("var/lib/nvidia/lib64", "var/lib/nvidia/bin"),
        ("usr/lib/nvidia/tesla", "usr/libexec/nvidia/tesla/bin"),
        ("usr/local/lib", "usr/local/bin"),
        ("usr/local/glibc/usr/lib", "usr/local/bin"),
        (f"{MULTIARCH}/nvidia/current", "usr/lib/nvidia/current"),
    ],
    ids=["GKE", "COS", "Bottlerocket", "Talos", "older-Talos", "Debian-without-alternatives"],
)
def test_a_layout_is_found_with_no_setting(judge, tmp_path, roots_below, libraries, programs):
    root = StandInDriver(tmp_path / "host", libraries, programs).root
    found, _ = sources(judge, roots_below)
    assert {f"{root}/{libraries}/libcuda.so.{VERSION}", f"{root}/{programs}/nvidia-smi"} < found


def test_gkes_root_is_not_taken_from_a_directory_that_others_can_write(
    judge, tmp_path, roots_below
):
    root = StandInDriver(tmp_path / "host", "home/kubernetes/bin/nvidia/lib64").root
    (root / "home/kubernetes").chmod(0o777)
    assert everything(judge(specs.with_gpu_marker(specs.plain(), "0"), roots_below)) == [
        "nvidia.no-driver"
    ]


def test_nixos_whose_files_are_links_into_the_store(judge, tmp_path, roots_below):
    store, loader = "/nix/store/a-nvidia-x11", "/nix/store/b-glibc/lib/ld-linux-x86-64.so.2"
    driver = StandInDriver(tmp_path / "host", f"{store[1:]}/lib", f"{store[1:]}/bin")
    package = driver.root / store[1:]
    driver.add_library("libGLX_nvidia", "libGLX_nvidia.so.0", "int unused;")
    driver.write(f"{store[1:]}/share/vulkan/icd.d/nvidia_icd.x86_64.json", "stand-in")
    compile_c("int main(void) { return 0; }", package / "bin/nvidia-smi", f"-Wl,-I,{loader}")
    for file in [path for path in package.rglob("*") if not path.is_dir()]:
        farm = "current-system/sw" if file.parent.name == "bin" else "opengl-driver"
        link = driver.root / "run" / farm / file.relative_to(package)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(f"{store}/{file.relative_to(package)}")
    found, links = sources(judge, roots_below)
    assert {f"{package}/lib/libcuda.so.{VERSION}", f"{package}/bin/nvidia-smi"} < found
    assert {f"{store}/lib/libGLX_nvidia.so.0", "/etc/vulkan/icd.d/nvidia_icd.x86_64.json"} < {
        *links
    }
    assert links[loader] == "/lib64/ld-linux-x86-64.so.2"


@pytest.fixture(params=["WSL2", "Jetson"])
def special(request, tmp_path, monkeypatch):
    """Returns the platform's name, its policy, and the file that NVIDIA's generator would write."""
    root = tmp_path / "host"
    if request.param == "WSL2":
        node, folder = "/dev/dxg", "/usr/lib/wsl/drivers/nv_dispi.inf_amd64_1"
        root.mkdir()
    else:
        node, folder = "/dev/nvmap", f"/usr/lib/{platform.machine()}-linux-gnu/nvidia"
        shutil.rmtree(StandInDriver(root).libraries)  # it has a kernel module, for its display
    monkeypatch.setitem(stand_in_host.NODES, node, ("c", 10, 125, 0o666))
    library = compile_library("int unused;", root / folder[1:] / "libcuda.so.1.1", "libcuda.so.1")
    mount = {"hostPath": str(library), "containerPath": f"{folder}/{library.name}"}
    common = {
        "mounts": [mount],
        "hooks": [cdi_files.nvidia_hook("update-ldcache", "--folder", folder)],
    }
    edits = {"deviceNodes": [{"path": node}]}
    document = cdi_files.document(edits, "all", kind="nvidia.com/gpu", containerEdits=common)
    policy = f'nvidia.proc-root = "{root}"\nnvidia.driver-root = "{root}"\n{BY_VARIABLE}'
    return request.param, f'{policy}cdi.spec-dirs = "{tmp_path}/cdi"\n', document


def test_a_bare_id_is_served_by_the_file(judge, special, tmp_path):
    _, policy, document = special
    cdi_files.write(tmp_path / "cdi/nvidia.yaml", document)
    decision = judge(specs.asking_for("all"), policy)
    assert everything(decision) == ["cdi.device", "nvidia.loader"]
    assert "libcuda.so.1" in decision.plan.loader.libraries
    assert everything(judge(specs.asking_for("none"), policy)) == []
    assert everything(judge(specs.asking_for("7"), policy)) == ["cdi.unknown-device"]


def test_the_messages_name_the_platform(judge, load, stand_in_host, special, tmp_path):
    name, policy, document = special

    def cause(more=""):
        return judge(specs.asking_for("all"), policy + more).found.violations[0].message

    def diagnosis():
        [found] = check_driver(load(policy), stand_in_host())
        return found.status, name in found.message

    assert f"a {name} host" in cause() and "nvidia-ctk cdi generate" in cause()
    assert diagnosis() == ("warning", True)
    cdi_files.write(tmp_path / "cdi/nvidia.yaml", document)
    assert diagnosis() == ("ok", True)
    assert f"limits GPUs, but on {name}" in cause("nvidia.max-gpus = 1")
    document["containerEdits"]["mounts"][0]["hostPath"] = "/gone"
    cdi_files.write(tmp_path / "cdi/nvidia.yaml", document)
    assert f"a {name} host needs it" in cause() and "delete" not in cause()


def test_a_file_serves_its_own_names_and_every_id_once_the_policy_says(judge, driver, tmp_path):
    document = cdi_files.nvidia_document(driver)
    document["devices"][2]["name"] = "gpu2"
    cdi_files.write(tmp_path / "cdi/nvidia.yaml", document)
    policy = f'{driver.policy}{BY_VARIABLE}cdi.spec-dirs = "{tmp_path}/cdi"\n'

    def by_file(name, more=""):
        return "cdi.device" in ids(judge(specs.asking_for(name), policy + more).found.edits)

    assert [by_file("gpu2"), by_file("0")] == [True, False]
    assert by_file("0", 'nvidia.cdi-kind = "nvidia.com/gpu"')
    assert everything(judge(specs.asking_for("gpu9"), policy)) == ["nvidia.unknown-device"]


def test_doctor_looks_where_each_handlers_policy_does(load, driver, tmp_path):
    policies = [load(driver.policy), load(f'nvidia.proc-root = "{tmp_path}"'), load(driver.policy)]
    found = [one.message for one in check_drivers(policies, Machine("/"))]
    assert sorted("no NVIDIA driver is loaded" in message for message in found) == [False, True]
