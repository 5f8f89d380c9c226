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
