"""`policy import`, and the stand-in for Docker's hook."""

import json
import os
import subprocess

import pytest

from tests.support.programs import OCIWRAP
from tests.support.wrapper import refusal

MOUNTS = "nvidia.visible-devices-as-volume-mounts"
VARIABLE = "nvidia.visible-devices-envvar-when-unprivileged"
CONFIG = """
accept-nvidia-visible-devices-as-volume-mounts = true
accept-nvidia-visible-devices-envvar-when-unprivileged = false
supported-driver-capabilities = "compute,utility"
swarm-resource = "DOCKER_RESOURCE_GPU"
disable-require = false
[nvidia-container-cli]
root = "/run/nvidia/driver"
environment = []
ldconfig = "@/sbin/ldconfig"
[nvidia-container-runtime]
mode = "legacy"
runtimes = ["docker-runc", "crun"]
modes.cdi = { spec-dirs = ["/opt/cdi"], annotation-prefixes = [], default-kind = "a.org/b" }
modes.legacy.cuda-compat-mode = "disabled"
[features]
ignore-imex-channel-requests = true
"""


@pytest.fixture
def convert(wrapper):
    def convert(text):
        (wrapper.directory / "in").write_text(text)
        return wrapper("policy", "import", "in")

    return convert


def changes(load, result):
    stock, imported = load('extends = "nvidia"')["settings"], load(result.stdout)["settings"]
    return {key: value for key, value in imported.items() if value != stock[key]}


def test_a_config_is_carried_over_and_the_rest_is_listed(convert, load):
    result = convert(CONFIG)
    assert changes(load, result) == {
        MOUNTS: True,
        VARIABLE: False,
        "runtime": "crun",
        "nvidia.swarm-resources": ["DOCKER_RESOURCE_GPU"],
        "nvidia.supported-driver-capabilities": ["compute", "utility"],
        "nvidia.honour-driver-capabilities": True,
        "nvidia.enforce-requirements": True,
        "nvidia.cuda-compat": False,
        "nvidia.allow-imex-channels": [],
        "nvidia.driver-root": "/run/nvidia/driver",
        "cdi.spec-dirs": ["/opt/cdi"],
        "cdi.annotations": False,
        "cdi.annotation-prefixes": [],
    }
    left = [
        line.split()[1] for line in result.stdout.partition("Not carried over:\n")[2].splitlines()
    ]
    assert left == [
        "nvidia-container-cli.ldconfig",
        "nvidia-container-runtime.modes.cdi.default-kind",
    ]
    assert result.returncode == 0 and "2 settings could not be carried" in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "[settings.kubernetes]\ncluster-name = 'a'\n"
        "[settings.kubernetes.nvidia.container-runtime]\n"
        "visible-devices-envvar-when-unprivileged = true",
        json.dumps({"settings": {"nvidia-container-runtime": {VARIABLE[7:]: True}}}),
    ],
)
def test_bottlerockets_settings_start_from_its_own_defaults(convert, load, text):
    result = convert(text)
    assert (changes(load, result), result.stderr) == ({MOUNTS: True, "cdi.annotations": False}, "")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[plugins]\na = 1", "has no setting of nvidia-container-runtime"),
        (
            "[nvidia-container-cli]\nroot = 'x'",
            'nvidia-container-cli.root: "x" must be an absolute',
        ),
        ("a = ", "in:1: not valid TOML"),
    ],
)
def test_what_cannot_be_imported(convert, text, cause):
    assert cause in refusal(convert(text), status=2)


@pytest.mark.skipif(
    os.path.exists("/usr/bin/nvidia-container-runtime-hook"), reason="it hands over"
)
def test_the_hooks_stand_in_fails_clearly():
    hook = OCIWRAP.with_name("nvidia-container-runtime-hook")
    result = subprocess.run([hook, "prestart"], capture_output=True, text=True)
    assert result.returncode == 1 and "--runtime=ociwrap" in result.stderr


def test_a_mode_that_reads_no_annotations_keeps_them_off(convert, load):
    result = convert(
        'nvidia-container-runtime = { mode = "jit-cdi", runtimes = ["/a/crun", "runc"] }'
    )
    assert changes(load, result) == {"cdi.annotations": False, "runtime": "/a/crun"}
    assert "#   nvidia-container-runtime.runtimes = " in result.stdout


@pytest.mark.parametrize("value", [None, [None]])
def test_a_null_that_is_not_carried_is_listed(wrapper, value):
    own = {"visible-devices-as-volume-mounts": True, "later": value}
    path = wrapper.directory / "settings.json"
    path.write_text(json.dumps({"settings": {"nvidia-container-runtime": own}}))
    result = wrapper("policy", "import", path)
    assert result.returncode == 0 and "nvidia-container-runtime.later = " in result.stdout


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ('mode = "cdi"', "nvidia.com/gpu"),
        ('mode = "cdi"\nmodes.cdi.default-kind = "a.org/b"', "a.org/b"),
        ('mode = "csv"', "nvidia.com/gpu"),
    ],
)
def test_a_mode_in_which_files_decide_is_carried_over(convert, load, settings, kind):
    result = convert(f"[nvidia-container-runtime]\n{settings}")
    assert changes(load, result) == {"nvidia.cdi-kind": kind}
    assert "could not be carried" not in result.stderr
    assert ("--mode=csv" in result.stderr) == ("csv" in settings)
